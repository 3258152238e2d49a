//! AES-GCM, from `ring`: on AVX2 it is about twice as fast as the other vetted crates.

use ring::aead::{AES_128_GCM, AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};

/// The length of a tag.
pub const TAG_LEN: usize = 16;

/// An expanded key. The caller must never seal twice with one `iv`.
// Boxed, since each move of a key schedule takes time and leaves a copy that is not wiped.
pub struct GcmKey(Box<LessSafeKey>);

impl GcmKey {
    /// AES-256-GCM.
    pub fn new(key: &[u8; 32]) -> Self {
        Self(Box::new(LessSafeKey::new(UnboundKey::new(&AES_256_GCM, key).expect("32 bytes are an AES-256 key"))))
    }

    /// Encrypts `data` in place and returns the tag.
    pub fn seal(&self, iv: [u8; 12], aad: &[u8], data: &mut [u8]) -> [u8; TAG_LEN] {
        let tag = self.0.seal_in_place_separate_tag(Nonce::assume_unique_for_key(iv), Aad::from(aad), data);
        tag.expect("the data is under GCM's 64 GiB limit").as_ref().try_into().expect("a tag has 16 bytes")
    }

    /// Decrypts ciphertext followed by its tag in place, and returns the plaintext part.
    pub fn open<'a>(&self, iv: [u8; 12], aad: &[u8], sealed: &'a mut [u8]) -> Option<&'a mut [u8]> {
        self.0.open_in_place(Nonce::assume_unique_for_key(iv), Aad::from(aad), sealed).ok()
    }
}

impl Drop for GcmKey {
    fn drop(&mut self) {
        // `ring` does not wipe its key schedule, so a worthless one is written over it.
        static BLANK: std::sync::LazyLock<LessSafeKey> = std::sync::LazyLock::new(|| {
            LessSafeKey::new(UnboundKey::new(&AES_128_GCM, &[0; 16]).expect("16 bytes are an AES-128 key"))
        });
        *self.0 = BLANK.clone();
        std::hint::black_box(&*self.0);
    }
}
