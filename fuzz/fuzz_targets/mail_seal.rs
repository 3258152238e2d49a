//! The MIME rewriter: whatever is sealed opens with a good signature.

#![no_main]

mod mail_store;

use sealane_mail::{Draft, Input, OpenOptions, Protection, SealOptions, Signature};

libfuzzer_sys::fuzz_target!(|rest: &[u8]| {
    let message = [b"From: bob@b.example\nTo: bob@b.example\n", rest].concat();
    let Ok(draft) = Draft::read(&message[..]) else { return };
    let Ok(copies) = draft.plan(&mail_store::STORE, &SealOptions::default()) else { return };
    let mut sealed = Vec::new();
    copies[0].write(draft, &mut sealed).expect("no body is an error");

    // What says that it is S/MIME already has layers of its own, which need not be sound.
    let has_layers = rest.to_ascii_lowercase().windows(3).any(|three| three == b"cs7" || three == b"p7m");
    if copies[0].protection() == Protection::Encrypted && !has_layers {
        let input = Input::from_bytes(&sealed);
        let opened = sealane_mail::open(&mail_store::STORE, &input, &OpenOptions::default()).unwrap();
        assert_eq!(opened.report().signature, Signature::Good, "{:?}", opened.report());
    }
});
