//! Compact JWE and the JWS inside it. The input is laid over one decoded part of a good JWE, or is itself the
//! plaintext of a JWE that says it holds a JWS; so no seeds are needed.

#![no_main]

use std::sync::LazyLock;
use std::time::SystemTime;

use libfuzzer_sys::fuzz_target;
use sealane::internal::base64;
use sealane::internal::jwe::{Alg, Coverage, Dialect, Enc, Layout, Recipient};
use sealane::{Identity, KeyFile, Peers, Policy};

const BODY: &[u8] = b"{\"amount\":10.10}";

static OWN: LazyLock<Identity> = LazyLock::new(|| {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../crates/sealane/tests/fixtures/file-format-1");
    let load = |name| KeyFile::parse(&std::fs::read(format!("{folder}/{name}.key")).unwrap()).unwrap().identity();
    ["p256", "x25519", "rsa"].map(|name| load(name).unwrap()).iter().flat_map(Identity::keys).cloned().collect()
});

fn layout(dialect: Dialect) -> Layout {
    Layout { dialect, member: None, coverage: Coverage::Whole }
}

fn seal(dialect: Dialect, alg: Alg, enc: Enc, body: &[u8]) -> String {
    let to = Recipient::new(dialect, &OWN.public(), Some("k"), (Some(alg), Some(enc))).unwrap();
    String::from_utf8(layout(dialect).seal((body, None), &to, None, &OWN, SystemTime::now()).unwrap().body).unwrap()
}

static GOOD: LazyLock<Vec<String>> = LazyLock::new(|| {
    Alg::ALL.iter().flat_map(|alg| Enc::ALL.iter().map(|enc| seal(Dialect::Standard, *alg, *enc, BODY))).collect()
});

fuzz_target!(|input: &[u8]| {
    let [which, part, at, cut, patch @ ..] = input else { return };
    let mut parts: Vec<String> = GOOD[usize::from(*which) % GOOD.len()].split('.').map(Into::into).collect();
    let text = match usize::from(part % 8) {
        5 => patch.to_vec(),
        // This dialect writes `cty: JWT` over any plaintext.
        6 => seal(Dialect::Cybersource, Alg::EcdhEs, Enc::A128Gcm, patch).into(),
        7 => {
            let jws = format!("{}.e30.AAAA", base64::encode_url(patch));
            seal(Dialect::Cybersource, Alg::EcdhEs, Enc::A128Gcm, jws.as_bytes()).into()
        }
        index => {
            let mut bytes = base64::decode_url(&parts[index]).unwrap();
            let at = usize::from(*at).min(bytes.len());
            bytes.splice(at..(at + usize::from(*cut)).min(bytes.len()), patch.iter().copied());
            parts[index] = base64::encode_url(bytes);
            parts.join(".").into()
        }
    };
    let dialect = if part & 8 == 0 || part % 8 > 5 { Dialect::Standard } else { Dialect::Mastercard };
    let mut peers = Peers::default();
    peers.add("shop", &OWN.public()).unwrap();
    let opened = layout(dialect).open((&text, None), &OWN, Ok(()), |nested| {
        nested.verify_request(("POST", "/"), (&peers, &["shop".into()]), &Policy::default(), SystemTime::now())
    });
    assert!(opened.ok().is_none_or(|opened| opened.body == BODY && opened.signed.is_none()));
});
