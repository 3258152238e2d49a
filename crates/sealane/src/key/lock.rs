//! Passphrase protection for Sealane's own private key files: Argon2id, then AES-256-GCM.

use argon2::{Algorithm, Argon2, Params, Version};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::KeyError;
use crate::crypto::gcm::{GcmKey, TAG_LEN};
use crate::crypto::{base64, random};

const KDF: &str = "argon2id";
const AAD: &[u8] = b"sealane/1 locked keys";
/// A fresh salt gives each key a single use.
const IV: [u8; 12] = [0; 12];
/// So that a hostile file cannot take the machine's memory or hours of its time.
const MAX_MEMORY_KIB: u32 = 1 << 20;
const MAX_PASSES: u32 = 16;

#[derive(Serialize, Deserialize)]
pub(super) struct Locked {
    kdf: String,
    memory_kib: u32,
    passes: u32,
    lanes: u32,
    salt: String,
    ciphertext: String,
}

impl Locked {
    pub(super) fn new(plaintext: &[u8], passphrase: &str) -> Self {
        // The second recommended setting of RFC 9106.
        let (memory_kib, passes, lanes) = (64 * 1024, 3, 4);
        let salt = base64::encode_url(random::<16>());
        let settings = Self { kdf: KDF.into(), memory_kib, passes, lanes, salt, ciphertext: String::new() };
        let mut sealed = Vec::with_capacity(plaintext.len() + TAG_LEN);
        sealed.extend_from_slice(plaintext);
        let tag = settings.key(passphrase).expect("the built-in settings are valid").seal(IV, AAD, &mut sealed);
        sealed.extend(tag);
        Self { ciphertext: base64::encode_url(sealed), ..settings }
    }

    pub(super) fn open(&self, passphrase: &str) -> Result<Zeroizing<Vec<u8>>, KeyError> {
        let damaged = || KeyError::invalid("its `locked` member is damaged, or asks for more work than is allowed");
        let mut bytes = Zeroizing::new(base64::decode_url(&self.ciphertext).ok_or_else(damaged)?);
        let key = self.key(passphrase).ok_or_else(damaged)?;
        let length = key.open(IV, AAD, &mut bytes).ok_or(KeyError::WrongPassphrase)?.len();
        bytes.truncate(length);
        Ok(bytes)
    }

    fn key(&self, passphrase: &str) -> Option<GcmKey> {
        if self.kdf != KDF || self.memory_kib > MAX_MEMORY_KIB || self.passes > MAX_PASSES || self.lanes > 64 {
            return None;
        }
        let params = Params::new(self.memory_kib, self.passes, self.lanes, Some(32)).ok()?;
        let mut memory = Zeroizing::new(vec![argon2::Block::default(); params.block_count()]);
        let (mut key, salt) = (Zeroizing::new([0; 32]), base64::decode_url(&self.salt)?);
        Argon2::new(Algorithm::Argon2id, Version::V0x13, params)
            .hash_password_into_with_memory(passphrase.as_bytes(), &salt, &mut *key, &mut *memory)
            .ok()?;
        Some(GcmKey::new(&key))
    }
}
