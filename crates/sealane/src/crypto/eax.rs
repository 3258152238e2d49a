//! AES-256-EAX, with no associated data.

use aes::Aes256;
use eax::{AeadInOut, Eax, KeyInit};

/// Encrypts `data` in place and returns the tag. The caller must never seal twice with one `nonce`.
pub fn seal(key: &[u8; 32], nonce: &[u8; 16], data: &mut [u8]) -> [u8; 16] {
    let tag = Eax::<Aes256>::new(key.into()).encrypt_inout_detached(nonce.into(), &[], data.into());
    tag.expect("the data is under the crate's 64 GiB limit").into()
}

/// Decrypts `data` in place if `tag` is right.
pub fn open(key: &[u8; 32], nonce: &[u8; 16], data: &mut [u8], tag: &[u8; 16]) -> Option<()> {
    Eax::<Aes256>::new(key.into()).decrypt_inout_detached(nonce.into(), &[], data.into(), tag.into()).ok()
}
