//! Any inner message, rightly sealed: how it is cut into chunks must not change the result.
#![no_main]

#[path = "common/lane.rs"]
mod common;

use common::{ENDS, chunk, drain, head, message_key, now, open_request};
use sealane::internal::gcm::GcmKey;
use sealane::lane::{Opener, Stamp};

fn seal(key: &GcmKey, preamble: &[u8], inner: &[u8], size: usize) -> Vec<u8> {
    let chunks = inner.chunks(size).enumerate().flat_map(|(index, piece)| chunk(key, index, false, piece));
    preamble.iter().copied().chain(chunks).chain(chunk(key, inner.len().div_ceil(size), true, b"")).collect()
}

fn as_request(inner: &[u8], size: usize) -> Option<Vec<u8>> {
    open_request(&seal(&message_key(&[b"sealane/1 request", &head()]), &head(), inner, size), size + 20).ok()
}

fn as_response(inner: &[u8], size: usize) -> Option<Vec<u8>> {
    let (mut sealer, opener) = ENDS.lane.seal(&Stamp::new(now()), &http::Request::new(()).into_parts().0).unwrap();
    let key = message_key(&[b"sealane/1 response", &sealer.flush()[..40], &[3; 16]]);
    drain(opener, Opener::<http::response::Parts>::head, seal(&key, &[3; 16], inner, size).chunks(size + 20)).ok()
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((size, inner)) = data.split_first() else { return };
    let open = if size & 0x80 == 0 { as_request } else { as_response };
    assert_eq!(open(inner, usize::from(size & 0x7f) + 1), open(inner, 65_536));
});
