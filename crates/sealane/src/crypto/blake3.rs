//! BLAKE3, for bulk data: it is more than twice as fast as SHA-256, even where that has its own instructions.

/// The 32-byte hash of `bytes`.
pub fn hash(bytes: &[u8]) -> [u8; 32] {
    blake3::hash(bytes).into()
}
