//! AES-256-SIV (RFC 5297), with a nonce as the one component of associated data.

use aes_siv::KeyInit;
use aes_siv::siv::Aes256Siv;

/// Encrypts `data` in place and returns the synthetic IV, which is the tag.
pub fn seal(key: &[u8; 64], nonce: &[u8], data: &mut [u8]) -> [u8; 16] {
    Aes256Siv::new(key.into()).encrypt_inout_detached([nonce], data.into()).expect("one component is allowed").into()
}

/// Decrypts `data` in place if `tag` is right.
pub fn open(key: &[u8; 64], nonce: &[u8], data: &mut [u8], tag: &[u8; 16]) -> Option<()> {
    Aes256Siv::new(key.into()).decrypt_inout_detached([nonce], data.into(), tag.into()).ok()
}
