//! The BER, base64 and MIME readers alone. The streaming BER reader has to agree with the one that works in memory.

#![no_main]

use sealane::internal::ber_to_der;
use sealane_mail::internal::readers;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match bytes.first() {
        Some(0x30) => {
            if let Ok(der) = readers::sequence(bytes, 3) {
                assert_eq!(ber_to_der(bytes).as_deref(), Some(&der));
                assert_eq!(readers::sequence(&der, 4096).unwrap(), der);
            }
        }
        Some(0x04 | 0x24) => {
            if let Ok(content) = readers::string(bytes, 3) {
                assert!(ber_to_der(bytes).unwrap().ends_with(&content));
            }
        }
        Some(b'Q') => assert_eq!(readers::base64(bytes, 5).ok(), readers::base64(bytes, 4096).ok()),
        _ => {
            let safe = readers::entity(bytes).expect("no entity is an error");
            assert!(safe.windows(2).all(|pair| pair[1] != b'\n' || pair[0] == b'\r'), "a bare LF");
        }
    }
});
