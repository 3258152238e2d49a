//! JSON Web Keys (RFC 7517, 7518, 8037) and their thumbprints (RFC 7638).

use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::{KeyEntry, KeyError, KeyId, KeyKind, KeyUse, PublicKey, SecretKey, asn1};
use crate::crypto::{base64, hash::sha256};

const HYBRID: &str = "MLKEM768-X25519";

type Member = Option<Zeroizing<String>>;

/// The members are in lexicographic order, which is what a thumbprint needs.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Jwk {
    #[serde(skip_serializing_if = "Option::is_none")]
    alg: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    crv: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    d: Member,
    #[serde(skip_serializing_if = "Option::is_none")]
    dp: Member,
    #[serde(skip_serializing_if = "Option::is_none")]
    dq: Member,
    #[serde(skip_serializing_if = "Option::is_none")]
    e: Member,
    #[serde(skip_serializing)]
    key_ops: Vec<String>,
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    kid: Option<String>,
    kty: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    n: Member,
    #[serde(skip_serializing_if = "Option::is_none")]
    p: Member,
    #[serde(rename = "priv", skip_serializing_if = "Option::is_none")]
    private: Member,
    #[serde(rename = "pub", skip_serializing_if = "Option::is_none")]
    public: Member,
    #[serde(skip_serializing_if = "Option::is_none")]
    q: Member,
    #[serde(skip_serializing_if = "Option::is_none")]
    qi: Member,
    #[serde(rename = "use", skip_serializing_if = "Option::is_none")]
    usage: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    x: Member,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    x5c: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    y: Member,
}

fn encode(bytes: &[u8]) -> Member {
    Some(Zeroizing::new(base64::encode_url(bytes)))
}

fn decode(name: &str, member: &Member) -> Result<Zeroizing<Vec<u8>>, KeyError> {
    let text = member.as_ref().ok_or_else(|| KeyError::invalid(format!("its JWK lacks the member `{name}`")))?;
    base64::decode_lenient(text.as_bytes())
        .map(Zeroizing::new)
        .ok_or_else(|| KeyError::invalid(format!("its JWK's member `{name}` is not base64url")))
}

/// Some libraries drop a coordinate's leading zeros, and some add one.
fn decode_field_element(name: &str, member: &Member, kind: KeyKind) -> Result<Zeroizing<Vec<u8>>, KeyError> {
    let size = if kind == KeyKind::P384 { 48 } else { 32 };
    let bytes = decode(name, member)?;
    let number = asn1::trim_zeros(&bytes);
    let mut padded = Zeroizing::new(vec![0; size.max(number.len())]);
    let start = padded.len() - number.len();
    padded[start..].copy_from_slice(number);
    if padded.len() == size { Ok(padded) } else { Err(KeyError::invalid(format!("its JWK's `{name}` is too long"))) }
}

pub(super) fn thumbprint(kind: KeyKind, public: &[u8]) -> KeyId {
    sha256(&[&serde_json::to_vec(&Jwk::required_members(kind, public)).expect("a JWK is JSON")]).into()
}

impl Jwk {
    /// Only what identifies the key.
    pub(crate) fn required_members(kind: KeyKind, public: &[u8]) -> Self {
        let on_curve = |kty: &str| Self { kty: kty.into(), crv: Some(kind.to_string()), ..Self::default() };
        match kind {
            KeyKind::MlKem768X25519 => {
                Self { kty: "AKP".into(), alg: Some(HYBRID.into()), public: encode(public), ..Self::default() }
            }
            KeyKind::X25519 | KeyKind::Ed25519 => Self { x: encode(public), ..on_curve("OKP") },
            KeyKind::P256 | KeyKind::P384 => {
                let (x, y) = public[1..].split_at(public.len() / 2);
                Self { x: encode(x), y: encode(y), ..on_curve("EC") }
            }
            KeyKind::Rsa => {
                let numbers = asn1::integers(public).expect("the key was validated");
                Self { kty: "RSA".into(), n: encode(numbers[0]), e: encode(numbers[1]), ..Self::default() }
            }
        }
    }

    pub(crate) fn from_public(key: &PublicKey) -> Self {
        let usage = key.declared_use().map(|usage| if usage == KeyUse::Sign { "sig" } else { "enc" }.into());
        let x5c = key.certificate().map(base64::encode).into_iter().collect();
        Self { usage, x5c, kid: Some(key.id().to_string()), ..Self::required_members(key.kind(), key.bytes()) }
    }

    pub(super) fn from_secret(key: &SecretKey) -> Self {
        let public = Self::from_public(&key.public);
        match key.public.kind() {
            KeyKind::MlKem768X25519 => Self { private: encode(key.bytes()), ..public },
            KeyKind::Rsa => {
                let numbers = asn1::integers(key.bytes()).expect("the key was validated");
                let [d, p, q, dp, dq, qi] = [3, 4, 5, 6, 7, 8].map(|index| encode(numbers[index]));
                Self { d, p, q, dp, dq, qi, ..public }
            }
            _ => Self { d: encode(key.bytes()), ..public },
        }
    }

    fn kind(&self) -> Result<KeyKind, KeyError> {
        match (self.kty.as_str(), self.crv.as_deref().unwrap_or_default()) {
            ("AKP", _) if self.alg.as_deref() == Some(HYBRID) => Ok(KeyKind::MlKem768X25519),
            ("OKP", "X25519") => Ok(KeyKind::X25519),
            ("OKP", "Ed25519") => Ok(KeyKind::Ed25519),
            ("EC", "P-256") => Ok(KeyKind::P256),
            ("EC", "P-384") => Ok(KeyKind::P384),
            ("RSA", _) => Ok(KeyKind::Rsa),
            ("", _) => Err(KeyError::invalid("it is JSON, but not a JWK (no `kty`) or a JWK Set (no `keys`)")),
            ("oct", _) => Err(KeyError::unsupported_type("a symmetric JWK")),
            ("EC" | "OKP", curve) => Err(KeyError::unsupported_type(&format!("a JWK on the curve {curve:.20?}"))),
            (kty, _) => Err(KeyError::unsupported_type(&format!("a JWK of the type {kty:.20?}"))),
        }
    }

    fn usage(&self) -> Result<Option<KeyUse>, KeyError> {
        let is_signing = |operation: &String| operation == "sign" || operation == "verify";
        match self.usage.as_deref() {
            Some("sig") => Ok(Some(KeyUse::Sign)),
            Some("enc") => Ok(Some(KeyUse::Encrypt)),
            Some(_) => Err(KeyError::Unsupported("it is a JWK whose `use` is neither `sig` nor `enc`".into())),
            None => Ok(match (self.key_ops.iter().any(is_signing), self.key_ops.iter().any(|op| !is_signing(op))) {
                (true, false) => Some(KeyUse::Sign),
                (false, true) => Some(KeyUse::Encrypt),
                _ => None,
            }),
        }
    }

    /// The public key alone: private members are not looked at.
    pub(crate) fn to_public(&self) -> Result<PublicKey, KeyError> {
        let kind = self.kind()?;
        let bytes = match kind {
            KeyKind::MlKem768X25519 => decode("pub", &self.public)?,
            KeyKind::X25519 | KeyKind::Ed25519 => decode("x", &self.x)?,
            KeyKind::P256 | KeyKind::P384 => {
                let (x, y) = (decode_field_element("x", &self.x, kind)?, decode_field_element("y", &self.y, kind)?);
                Zeroizing::new([&[4], &x[..], &y[..]].concat())
            }
            KeyKind::Rsa => asn1::encode_integers(&[&decode("n", &self.n)?, &decode("e", &self.e)?]),
        };
        PublicKey::new(kind, &bytes, self.usage()?)
    }

    pub(super) fn certificates(&self) -> impl Iterator<Item = Vec<u8>> {
        self.x5c.iter().filter_map(base64::decode_lenient)
    }

    pub(super) fn to_entry(&self) -> Result<KeyEntry, KeyError> {
        let public = self.to_public()?;
        if self.d.is_none() && self.private.is_none() {
            return Ok(public.into());
        }
        let kind = public.kind();
        let bytes = match kind {
            KeyKind::MlKem768X25519 => decode("priv", &self.private)?,
            KeyKind::X25519 | KeyKind::Ed25519 => decode("d", &self.d)?,
            KeyKind::P256 | KeyKind::P384 => decode_field_element("d", &self.d, kind)?,
            KeyKind::Rsa => {
                let Self { n, e, d, p, q, dp, dq, qi, .. } = self;
                let members = [("n", n), ("e", e), ("d", d), ("p", p), ("q", q), ("dp", dp), ("dq", dq), ("qi", qi)];
                let numbers = members.iter().map(|(name, value)| decode(name, value)).collect::<Result<Vec<_>, _>>()?;
                let version: &[u8] = &[];
                asn1::encode_integers(&[version].into_iter().chain(numbers.iter().map(|n| &n[..])).collect::<Vec<_>>())
            }
        };
        let secret = SecretKey::new(kind, &bytes, public.declared_use())?;
        if secret.public.id() != public.id() {
            return Err(KeyError::invalid(format!("the private and public parts of its {kind} JWK do not match")));
        }
        Ok(secret.into())
    }
}
