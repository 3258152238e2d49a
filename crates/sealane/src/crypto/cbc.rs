//! CBC with PKCS#7 padding. It authenticates nothing: check a MAC before decrypting what an attacker can send.

use aws_lc_rs::cipher::{
    self, Algorithm, DecryptionContext, EncryptionContext, PaddedBlockDecryptingKey, PaddedBlockEncryptingKey,
    UnboundCipherKey,
};
use aws_lc_rs::iv::FixedLength;

fn aes_key(key: &[u8]) -> Option<UnboundCipherKey> {
    let algorithm: &'static Algorithm = match key.len() {
        16 => &cipher::AES_128,
        24 => &cipher::AES_192,
        _ => &cipher::AES_256,
    };
    UnboundCipherKey::new(algorithm, key).ok()
}

/// Pads and encrypts `data` in place.
///
/// # Panics
/// Unless `key` has 16, 24 or 32 bytes.
pub fn aes_encrypt(key: &[u8], iv: &[u8; 16], data: &mut Vec<u8>) {
    PaddedBlockEncryptingKey::cbc_pkcs7(aes_key(key).expect("the key has an AES length"))
        .and_then(|key| key.less_safe_encrypt(data, EncryptionContext::Iv128(FixedLength::from(iv))))
        .expect("CBC takes any length once padded");
}

/// Decrypts `data` in place and cuts off the padding.
pub fn aes_decrypt(key: &[u8], iv: &[u8; 16], data: &mut Vec<u8>) -> Option<()> {
    decrypt(aes_key(key)?, DecryptionContext::Iv128(FixedLength::from(iv)), data)
}

/// As [`aes_decrypt`], for what old tools locked with three-key triple DES.
#[allow(deprecated, reason = "only ever used to read")]
pub fn triple_des_decrypt(key: &[u8], iv: &[u8; 8], data: &mut Vec<u8>) -> Option<()> {
    let key = UnboundCipherKey::new(&cipher::DES_EDE3_FOR_LEGACY_USE_ONLY, key).ok()?;
    decrypt(key, DecryptionContext::Iv64(FixedLength::from(iv)), data)
}

fn decrypt(key: UnboundCipherKey, iv: DecryptionContext, data: &mut Vec<u8>) -> Option<()> {
    let length = PaddedBlockDecryptingKey::cbc_pkcs7(key).ok()?.decrypt(data, iv).ok()?.len();
    data.truncate(length);
    Some(())
}
