//! From a lane's secret to the key of each message.

use zeroize::Zeroizing;

use crate::crypto::hash::{Expander, sha256};
use crate::crypto::length_prefix;

/// A request's nonce, time and salt.
pub(super) type Head = [u8; 40];
pub(super) type Salt = [u8; 16];

pub(super) fn hpke_info(service: &str) -> Vec<u8> {
    [b"sealane/1 lane", &length_prefix(service.as_bytes())[..], service.as_bytes()].concat()
}

/// Binds the secret to the token, so that signing someone else's `enc` gains nothing.
pub(super) fn export_context(token: &str) -> [u8; 32] {
    sha256(&[token.as_bytes()])
}

pub(super) struct LaneSecret(Expander);

impl LaneSecret {
    pub(super) fn new(secret: &[u8; 32]) -> Self {
        Self(Expander::new(secret))
    }

    pub(super) fn request_key(&self, head: &Head) -> Zeroizing<[u8; 32]> {
        self.0.expand(&[b"sealane/1 request", head])
    }

    pub(super) fn response_key(&self, head: &Head, salt: &Salt) -> Zeroizing<[u8; 32]> {
        self.0.expand(&[b"sealane/1 response", head, salt])
    }
}
