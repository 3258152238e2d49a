//! Tokens and key documents: as they come, and with any header and claims under a right signature.
#![no_main]

#[path = "common/lane.rs"]
mod common;

use common::{ENDS, now};
use sealane::Policy;
use sealane::internal::{KeyDocument, base64};
use sealane::lane::Token;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut policy = Policy::default();
    policy.allow_anonymous = true;
    let check = |text: &str| {
        let _ = Token::verify(text, &ENDS.peers, &policy, now()).and_then(|token| token.accept(&ENDS.gateway, &policy));
        let _ = KeyDocument::accept(text, &ENDS.sender.public(), None, &policy, now());
    };
    match data.iter().position(|byte| *byte == b'\n') {
        Some(at) => {
            let signed = format!("{}.{}", base64::encode_url(&data[..at]), base64::encode_url(&data[at + 1..]));
            let signature = ENDS.sender.signing_key().unwrap().sign(signed.as_bytes()).unwrap();
            check(&format!("{signed}.{}", base64::encode_url(signature)));
        }
        None => check(&String::from_utf8_lossy(data)),
    }
});
