//! Strict base64: each byte string has one accepted spelling.

use base64_simd::{STANDARD, URL_SAFE_NO_PAD};

/// Standard alphabet, padded.
pub fn encode(bytes: impl AsRef<[u8]>) -> String {
    STANDARD.encode_to_string(bytes)
}

/// Standard alphabet, padded.
pub fn decode(text: impl AsRef<[u8]>) -> Option<Vec<u8>> {
    STANDARD.decode_to_vec(text).ok()
}

/// As [`encode`], onto the end of `text`.
pub fn append(bytes: &[u8], text: &mut String) {
    STANDARD.encode_append(bytes, text);
}

/// As [`encode_url`], onto the end of `text`.
pub fn append_url(bytes: &[u8], text: &mut String) {
    URL_SAFE_NO_PAD.encode_append(bytes, text);
}

/// URL alphabet, not padded.
pub fn encode_url(bytes: impl AsRef<[u8]>) -> String {
    URL_SAFE_NO_PAD.encode_to_string(bytes)
}

/// URL alphabet, not padded.
pub fn decode_url(text: impl AsRef<[u8]>) -> Option<Vec<u8>> {
    URL_SAFE_NO_PAD.decode_to_vec(text).ok()
}

/// Either alphabet, with or without padding and white space: for text that people or lax libraries wrote.
pub fn decode_lenient(text: impl AsRef<[u8]>) -> Option<Vec<u8>> {
    let text = text.as_ref();
    let mut standard = zeroize::Zeroizing::new(Vec::with_capacity(text.len()));
    standard.extend(text.iter().map(|byte| match byte {
        b'-' => b'+',
        b'_' => b'/',
        other => *other,
    }));
    base64_simd::forgiving_decode_inplace(&mut standard).ok().map(|bytes| bytes.to_vec())
}
