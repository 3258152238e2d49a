//! The symmetric algorithms of RFC 7518, in each of their key sizes.

use aes::{Aes128, Aes192, Aes256};
use aes_gcm::aead::consts::U16;
use aes_gcm::{AeadInOut, AesGcm, KeyInit};
use aes_kw::AesKw;
use aws_lc_rs::aead::{self, Aad, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::{hmac, kdf};
use zeroize::Zeroizing;

/// Runs `$body` with `$aes` as the AES that fits the key.
macro_rules! with_aes {
    ($key:expr, $aes:ident => $body:expr) => {
        match $key.len() {
            16 => {
                type $aes = Aes128;
                $body
            }
            24 => {
                type $aes = Aes192;
                $body
            }
            _ => {
                type $aes = Aes256;
                $body
            }
        }
    };
}

fn gcm_key(key: &[u8]) -> Option<LessSafeKey> {
    let algorithm = match key.len() {
        16 => &aead::AES_128_GCM,
        24 => &aead::AES_192_GCM,
        _ => &aead::AES_256_GCM,
    };
    UnboundKey::new(algorithm, key).ok().map(LessSafeKey::new)
}

/// Encrypts `data` in place and returns the tag. The key must be used for this message alone.
pub fn gcm_seal(key: &[u8], iv: [u8; 12], aad: &[u8], data: &mut [u8]) -> Option<Vec<u8>> {
    let tag = gcm_key(key)?.seal_in_place_separate_tag(Nonce::assume_unique_for_key(iv), Aad::from(aad), data);
    Some(tag.ok()?.as_ref().to_vec())
}

/// Decrypts `data` in place if `tag` is whole and right. `iv` has 12 or 16 bytes.
pub fn gcm_open(key: &[u8], iv: &[u8], aad: &[u8], data: &mut Vec<u8>, tag: &[u8]) -> Option<()> {
    let tag: &[u8; 16] = tag.try_into().ok()?;
    if let Ok(iv) = <&[u8; 16]>::try_from(iv) {
        return with_aes!(key, Aes => {
            let cipher = AesGcm::<Aes, U16>::new_from_slice(key).ok()?;
            cipher.decrypt_inout_detached(iv.into(), aad, (&mut data[..]).into(), tag.into()).ok()
        });
    }
    data.reserve_exact(tag.len());
    data.extend(tag);
    let nonce = Nonce::try_assume_unique_for_key(iv).ok()?;
    let length = gcm_key(key)?.open_in_place(nonce, Aad::from(aad), data).ok()?.len();
    data.truncate(length);
    Some(())
}

/// The tag of AES-CBC-HMAC-SHA2: as long as `key`, which is the first half of the content key.
pub fn cbc_tag(key: &[u8], aad: &[u8], iv: &[u8], ciphertext: &[u8]) -> Vec<u8> {
    let algorithm = match key.len() {
        16 => hmac::HMAC_SHA256,
        24 => hmac::HMAC_SHA384,
        _ => hmac::HMAC_SHA512,
    };
    let mut context = hmac::Context::with_key(&hmac::Key::new(algorithm, key));
    [aad, iv, ciphertext, &(aad.len() as u64 * 8).to_be_bytes()].iter().for_each(|part| context.update(part));
    context.sign().as_ref()[..key.len()].to_vec()
}

/// AES key wrap (RFC 3394).
pub fn wrap(wrapping_key: &[u8], key: &[u8]) -> Option<Vec<u8>> {
    let mut wrapped = vec![0; key.len() + 8];
    with_aes!(wrapping_key, Aes => AesKw::<Aes>::new_from_slice(wrapping_key).ok()?.wrap_key(key, &mut wrapped).ok()?);
    Some(wrapped)
}

/// Undoes [`wrap`] for a key of `length` bytes.
pub fn unwrap(wrapping_key: &[u8], wrapped: &[u8], length: usize) -> Option<Zeroizing<Vec<u8>>> {
    let mut key = (wrapped.len() == length + 8).then(|| Zeroizing::new(vec![0; length]))?;
    with_aes!(wrapping_key, Aes => AesKw::<Aes>::new_from_slice(wrapping_key).ok()?.unwrap_key(wrapped, &mut key).ok()?);
    Some(key)
}

/// The Concat KDF, with SHA-256.
pub fn concat_kdf(agreed: &[u8], info: &[u8], length: usize) -> Option<Zeroizing<Vec<u8>>> {
    let mut key = Zeroizing::new(vec![0; length]);
    kdf::sskdf_digest(kdf::get_sskdf_digest_algorithm(kdf::SskdfDigestAlgorithmId::Sha256)?, agreed, info, &mut key)
        .ok()?;
    Some(key)
}
