//! The BER and MIME readers, through `open`. Input that starts as CMS does goes straight to the BER reader.
//!
//! To get past the envelope, seed the corpus with mail that is encrypted to the store's `bob@b.example`.

#![no_main]

mod mail_store;

use sealane_mail::{Input, OpenOptions};

libfuzzer_sys::fuzz_target!(|message: &[u8]| {
    let input = Input::from_bytes(message);
    let opened = sealane_mail::open(&mail_store::STORE, &input, &OpenOptions::default()).expect("no mail is an error");
    let mut output = Vec::new();
    opened.write(&mut output).unwrap();

    let lines = output.split(|byte| *byte == b'\n').take_while(|line| !matches!(line, [] | [b'\r']));
    let results = lines.filter(|line| line.to_ascii_lowercase().starts_with(b"sealane-result"));
    assert_eq!(results.count(), 1);
    let is_text = message.first().is_some_and(u8::is_ascii_alphabetic) && message.get(1) != Some(&0);
    if let Some(end) = message.windows(4).position(|four| four == b"\r\n\r\n")
        && is_text
        && opened.report().not_opened.is_some()
    {
        assert!(output.ends_with(&message[end + 4..]), "a mail that stays closed keeps its body");
    }
});
