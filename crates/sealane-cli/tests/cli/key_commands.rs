//! `keygen` and the `key` commands.

use crate::support::Sandbox;

/// Each key as (id, type).
fn keys(sandbox: &Sandbox, name: &str) -> Vec<(String, String)> {
    let shown: serde_json::Value =
        serde_json::from_str(&sandbox.ok(&format!("sealane key show --json {name}"))).unwrap();
    let text = |value: &serde_json::Value| value.as_str().unwrap().to_owned();
    shown["keys"].as_array().unwrap().iter().map(|key| (text(&key["id"]), text(&key["type"]))).collect()
}

#[test]
fn keygen_makes_a_private_file_and_overwrites_nothing() {
    let sandbox = Sandbox::new();
    sandbox.ok("umask 0; sealane keygen api.example; sealane key secret shop");
    assert_eq!(sandbox.ok("stat -c %a api.example.key api.example.pub shop.secret"), "600\n644\n600\n");
    let made = keys(&sandbox, "api.example.key");
    assert_eq!([&made[0].1, &made[1].1], ["Ed25519", "ML-KEM-768+X25519"]);
    assert_eq!(keys(&sandbox, "api.example.pub"), made);
    assert!(
        !sandbox.text("api.example.pub").contains("\"priv\"") && !sandbox.text("api.example.pub").contains("\"d\"")
    );

    sandbox.fails("sealane keygen api.example", 1, "never overwritten");
    sandbox.fails("sealane key secret shop", 1, "never overwritten");
    sandbox.fails("sealane key export api.example.pub -o api.example.key", 1, "never overwritten");
    sandbox.fails("ln -s nowhere link.key; sealane keygen link", 1, "never overwritten");
    assert_eq!(keys(&sandbox, "api.example.key"), made);
}

#[test]
fn exported_keys_come_back_the_same_and_openssl_reads_them() {
    let sandbox = Sandbox::new();
    sandbox.ok("sealane keygen all --kind pq --kind x25519,p256,rsa");
    let made = keys(&sandbox, "all.key");
    assert_eq!(made.len(), 5);
    for options in ["", "--private", "--format pem", "--format pem --private"] {
        assert_eq!(keys(&sandbox, &format!("<(sealane key export all.key {options})")), made, "{options}");
    }
    for (id, _) in made.iter().filter(|(_, kind)| !kind.starts_with("ML-KEM")) {
        let export = format!("sealane key export all.key --format pem --id {id}");
        assert_eq!(sandbox.ok(&format!("{export} --private | openssl pkey -pubout")), sandbox.ok(&export));
    }
    sandbox.fails("sealane key export all.pub --private", 2, "public keys only");
}

#[test]
fn rotation_keeps_old_keys_until_they_are_retired() {
    let sandbox = Sandbox::new();
    sandbox.ok("sealane keygen api --kind pq,p256");
    let before = keys(&sandbox, "api.key");
    sandbox.fails(&format!("sealane key retire api.key {}", before[1].0), 1, "preferred key");

    sandbox.ok("sealane key rotate api.key");
    let rotated = keys(&sandbox, "api.key");
    assert_eq!([&rotated[0], &rotated[2], &rotated[4]], [&before[0], &before[1], &before[2]]);
    assert_eq!([&rotated[1].1, &rotated[3].1], [&before[1].1, &before[2].1]);
    assert_eq!(keys(&sandbox, "api.pub"), rotated);

    sandbox.ok("sealane key retire api.key --old");
    assert_eq!(keys(&sandbox, "api.pub"), [0, 1, 3].map(|index| rotated[index].clone()));
    assert_eq!(keys(&sandbox, "api.retired-*.key"), [before[2].clone(), before[1].clone()]);

    sandbox.ok("sealane key rotate api.key --kind pq --stage");
    let staged = keys(&sandbox, "api.key");
    assert_eq!(staged[1], rotated[1]);
    sandbox.ok(&format!("sealane key promote api.key {}", staged[3].0));
    assert_eq!(keys(&sandbox, "api.key")[1], staged[3]);
    assert_eq!(sandbox.ok("stat -c %a api.key"), "600\n");
}

#[test]
fn a_locked_file_stays_locked_through_changes() {
    let sandbox = Sandbox::new();
    sandbox.ok("echo one > first; echo two > second; echo 'two ' > spaced; sealane keygen api --passphrase-file first");
    sandbox.ok("sealane key rotate api.key --passphrase-file <(echo one)");
    assert!(!sandbox.text("api.key").contains("\"priv\""));
    assert_eq!(sandbox.ok("sealane key show api.key").matches("locked").count(), 3);
    sandbox.ok("sealane key lock api.key --passphrase-file first --new-passphrase-file second");
    sandbox.fails("sealane key unlock api.key --passphrase-file first", 1, "passphrase is wrong");
    sandbox.ok("sealane key unlock api.key --passphrase-file spaced");
    assert_eq!(sandbox.text("api.key").matches("\"priv\"").count(), 2);
}
