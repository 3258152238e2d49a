//! Two sites, each with a real Exim and a relay, set up with the manual's two files.

use super::*;
use crate::support::servers::{Server, eventually, free_port};

const EXIM_CONF: &str = include_str!("../../../../../docs/mail-relay/exim.conf");
const RELAY_TOML: &str = include_str!("../../../../../docs/mail-relay/relay.toml");

struct Site {
    user: &'static str,
    domain: &'static str,
    /// In place of 25, 587, and 10025 to 10028.
    ports: [u16; 6],
}

impl Site {
    /// Changes only the macros at the top of the config: names, ports and folders.
    fn start(&self, sandbox: &Sandbox, other: &Self) -> [Server; 2] {
        let Self { user, domain, ports } = self;
        let folder = sandbox.path(domain).display().to_string();
        let is_root = sandbox.ok("id -u").trim() == "0";
        let account = if is_root { "nobody".into() } else { sandbox.ok("id -un").trim().to_owned() };
        let macros = [
            ("LOCAL_DOMAIN", domain.to_string()),
            ("PUBLIC_ADDRESSES", "127.0.0.1".into()),
            ("SMTP_PORT", ports[0].to_string()),
            ("SUBMISSION_PORT", ports[1].to_string()),
            ("TO_SEAL", ports[2].to_string()),
            ("SEALED", ports[3].to_string()),
            ("TO_OPEN", ports[4].to_string()),
            ("OPENED", ports[5].to_string()),
            ("PASSWORDS", format!("{folder}/passwords")),
            ("MAILBOXES", format!("{folder}/mail")),
            ("MAIL_USER", account.clone()),
            ("TLS_FILE", format!("{folder}/tls.pem")),
            ("SMARTHOST", format!("127.0.0.1::{}", other.ports[0])),
        ];
        let set = |line: &str| match macros
            .iter()
            .find(|(name, _)| line.trim_start_matches("# ").starts_with(&format!("{name} = ")))
        {
            Some((name, value)) => format!("{name} = {value}\n"),
            None => format!("{line}\n"),
        };
        // So that this Exim needs no privilege and touches nothing of the system's.
        let private = format!(
            "spool_directory = {folder}/spool\nlog_file_path = {folder}/%slog\npid_file_path = {folder}/pid\n\
             exim_user = {account}\nexim_group = {}\ndeliver_drop_privilege\nnotifier_socket =\n",
            sandbox.ok(&format!("id -g {account}")).trim()
        );
        let config = private + &EXIM_CONF.lines().map(set).collect::<String>();
        sandbox.write(
            &format!("{domain}/exim.conf"),
            config.replace("route_list = * SMARTHOST", "route_list = * SMARTHOST\n  self = send"),
        );
        sandbox.issue("tls", "", "", "");
        sandbox.ok(&format!(
            "cat tls.pem tls.key > {domain}/tls.pem && echo \"{user}@{domain}: $(openssl passwd -6 secret)\" > {domain}/passwords && \
             chmod 755 . && chown -R {account} {domain} && chown $(id -u) {domain}/exim.conf"
        ));
        let mut relay = RELAY_TOML.replace("example.org", domain).replace("/var/lib/sealane/mail", user);
        for (port, written) in ports[2..].iter().zip(10025..) {
            relay = relay.replace(&format!("127.0.0.1:{written}"), &format!("localhost:{port}"));
        }
        sandbox.write(&format!("{user}.toml"), relay);
        let drop_root = if is_root { "--reuid nobody --regid nogroup --clear-groups" } else { "" };
        [
            sandbox.start_on(ports[4], &format!("sealane mail relay --config {user}.toml")),
            sandbox.start_on(ports[5], &format!("{drop_root} \"$(cp \"$(command -v exim4)\" {folder}/exim && echo {folder}/exim)\" -C {folder}/exim.conf -bdf")),
        ]
    }

    fn submit(&self, sandbox: &Sandbox, file: &str, to: &str) -> String {
        let Self { user, domain, ports } = self;
        sandbox.ok(&format!("sed -i 's/\\r*$/\\r/' {file}"));
        format!(
            "curl -sS --ssl-reqd -k smtp://127.0.0.1:{}/client -u {user}@{domain}:secret --mail-rcpt {to} -T {file}",
            ports[1]
        )
    }

    /// Takes the one mail in the user's Maildir.
    fn receive(&self, sandbox: &Sandbox) -> String {
        let folder = sandbox.path(&format!("{}/mail/{}/new", self.domain, self.user));
        let file = eventually("mail in the Maildir", || Some(folder.read_dir().ok()?.next()?.ok()?.path()));
        let text = std::fs::read_to_string(&file).unwrap();
        std::fs::remove_file(file).unwrap();
        assert!(text.contains(BODY) && !text.contains("pkcs7"), "{text}");
        result_of(&text[text.find("Sealane-Result").expect(&text)..])
    }
}

#[test]
fn first_contact_and_an_encrypted_reply_pass_through_exim() {
    let sandbox = Sandbox::with_strangers("hybrid");
    let site = |user, domain| Site { user, domain, ports: std::array::from_fn(|_| free_port()) };
    let (a, b) = (site("ann", "a.example"), site("bob", "b.example"));
    let _servers = [a.start(&sandbox, &b), b.start(&sandbox, &a)];
    sandbox.ok("sealane mail import --trust bob-root.pem --home ann");

    sandbox.ok(&format!("{} --mail-from ann@a.example", a.submit(&sandbox, "letter.eml", "bob@b.example")));
    assert_eq!(b.receive(&sandbox), "encrypted=no; signature=first-seen; signer=ann@a.example");
    sandbox.ok(&format!("{} --mail-from bob@b.example", b.submit(&sandbox, "reply.eml", "ann@a.example")));
    assert_eq!(a.receive(&sandbox), "encrypted=yes; signature=good; signer=bob@b.example");
    sandbox.ok(&format!("{} --mail-from ann@a.example", a.submit(&sandbox, "letter.eml", "ann@a.example")));
    assert_eq!(a.receive(&sandbox), GOOD_FROM_ANN);

    // Nobody gets Ann's signature by saying that they are Ann, and nobody gets mail relayed.
    sandbox.fails(
        &format!("{} --mail-from cy@a.example", a.submit(&sandbox, "letter.eml", "bob@b.example")),
        55,
        "550",
    );
    let stranger = format!(
        "curl -sS smtp://127.0.0.1:{}/stranger --mail-from ann@a.example -T letter.eml --mail-rcpt",
        a.ports[0]
    );
    sandbox.fails(&format!("{stranger} bob@b.example"), 55, "550");
    sandbox.ok(&format!("{stranger} ann@a.example"));
    assert_eq!(a.receive(&sandbox), "encrypted=no; signature=none");
}
