//! The algorithms of S/MIME, all from AWS-LC.

pub(crate) mod content;
mod evp;
pub(crate) mod key;
pub(crate) mod signature;
pub(crate) mod wrap;

use aws_lc_rs::digest;

use crate::asn1::Node;
use crate::oid::{self, Oid};

/// A digest algorithm.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Hash {
    Sha1,
    Sha224,
    Sha256,
    Sha384,
    Sha512,
}

impl Hash {
    pub const ALL: [Self; 5] = [Self::Sha1, Self::Sha224, Self::Sha256, Self::Sha384, Self::Sha512];

    fn facts(self) -> (Oid, &'static str, &'static digest::Algorithm) {
        match self {
            Self::Sha1 => (oid::SHA1, "sha-1", &digest::SHA1_FOR_LEGACY_USE_ONLY),
            Self::Sha224 => (oid::SHA224, "sha-224", &digest::SHA224),
            Self::Sha256 => (oid::SHA256, "sha-256", &digest::SHA256),
            Self::Sha384 => (oid::SHA384, "sha-384", &digest::SHA384),
            Self::Sha512 => (oid::SHA512, "sha-512", &digest::SHA512),
        }
    }

    pub fn oid(self) -> Oid {
        self.facts().0
    }

    /// Its name in a `micalg` parameter.
    pub fn name(self) -> &'static str {
        self.facts().1
    }

    pub fn from_algorithm(identifier: Node<'_>) -> Option<Self> {
        let (oid, _) = identifier.typed()?;
        Self::ALL.into_iter().find(|hash| hash.oid() == oid)
    }

    /// Takes `sha-256` and the older `SHA256`.
    pub fn from_name(name: &str) -> Option<Self> {
        let name = name.trim().replace('-', "");
        Self::ALL.into_iter().find(|hash| hash.name().replace('-', "").eq_ignore_ascii_case(&name))
    }

    pub fn start(self) -> Hasher {
        Hasher(digest::Context::new(self.facts().2))
    }

    pub fn of(self, parts: &[&[u8]]) -> Vec<u8> {
        let mut hasher = self.start();
        parts.iter().for_each(|part| hasher.update(part));
        hasher.finish()
    }
}

/// A digest in progress.
pub(crate) struct Hasher(digest::Context);

impl Hasher {
    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn finish(self) -> Vec<u8> {
        self.0.finish().as_ref().to_vec()
    }
}

/// The first two fields of RSA's OAEP and PSS parameters, the digest and the mask's digest, and what follows them.
fn rsa_parameters(parameters: Option<Node<'_>>) -> Option<(Hash, Hash, Option<Node<'_>>)> {
    use crate::asn1::context;
    let Some(mut fields) = parameters.map(Node::members) else { return Some((Hash::Sha1, Hash::Sha1, None)) };
    let hash = fields.tagged(context(0)).map_or(Some(Hash::Sha1), |field| Hash::from_algorithm(field.first()?))?;
    let mask = fields.tagged(context(1)).map_or(Some(Hash::Sha1), |field| match field.first()?.typed()? {
        (oid::MGF1, Some(hash)) => Hash::from_algorithm(hash),
        _ => None,
    })?;
    Some((hash, mask, fields.tagged(context(2)).and_then(Node::first)))
}
