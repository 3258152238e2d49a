//! Hybrid encryption for REST messages and files: public-key cryptography for keys, AES for data.
//!
//! This crate does no I/O of its own: no sockets, no async, no clock and no logging. Time is passed in.
//! `sealane-http` puts it on the network.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod crypto;
pub mod file;
mod key;

pub use key::{
    Identity, KeyEntry, KeyError, KeyFile, KeyId, KeyKind, KeyUse, PrivateKey, PublicIdentity, PublicKey, RsaPadding,
    SecretKey,
};

/// Shared with Sealane's own crates, which pin this crate's exact version. No compatibility promise.
#[doc(hidden)]
pub mod internal {
    pub use crate::crypto::{base64, cbc, constant_time_eq, fill_random, gcm, hash, length_prefix, random};
    pub use crate::file::shared::*;
    pub use crate::key::decode_text;
}
