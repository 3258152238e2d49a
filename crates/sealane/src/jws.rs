//! Compact JWS (RFC 7515): the form of tokens and of the key document.

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use crate::crypto::base64;
use crate::key::jwk::Jwk;
use crate::{KeyError, KeyId, KeyKind, PrivateKey, PublicKey};

#[derive(Serialize, Deserialize)]
pub(crate) struct Header {
    pub alg: String,
    pub typ: Option<String>,
    pub kid: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jwk: Option<Jwk>,
    #[serde(skip_serializing)]
    crit: Option<IgnoredAny>,
}

impl Header {
    pub(crate) fn new(typ: &str, key: &PublicKey) -> Self {
        let alg = key.jws_algorithm().unwrap_or_default().into();
        Self { alg, typ: Some(typ.into()), kid: Some(key.id().to_string()), jwk: None, crit: None }
    }

    pub(crate) fn key_id(&self) -> Option<KeyId> {
        self.kid.as_deref()?.parse().ok()
    }
}

pub(crate) fn encode_json(value: &impl Serialize) -> String {
    base64::encode_url(serde_json::to_vec(value).expect("plain structs are JSON"))
}

/// serde would also read a struct from an array.
pub(crate) fn decode_json<T: DeserializeOwned>(segment: &str) -> Option<T> {
    let json = base64::decode_url(segment).filter(|json| json.trim_ascii_start().starts_with(b"{"))?;
    serde_json::from_slice(&json).ok()
}

pub(crate) fn sign(header: &Header, claims: &impl Serialize, key: &dyn PrivateKey) -> Result<String, KeyError> {
    let signed = format!("{}.{}", encode_json(header), encode_json(claims));
    let signature = base64::encode_url(key.sign(signed.as_bytes())?);
    Ok(format!("{signed}.{signature}"))
}

/// A parsed JWS whose payload can be had only by verifying it.
pub(crate) struct Jws<'a> {
    pub header: Header,
    signed: &'a str,
    payload: &'a str,
    signature: Vec<u8>,
}

impl<'a> Jws<'a> {
    /// Errors are causes for a log.
    pub(crate) fn parse(text: &'a str, typ: &str) -> Result<Self, &'static str> {
        const NOT_JWS: &str = "it is not a compact JWS";
        let (signed, signature) = text.rsplit_once('.').ok_or(NOT_JWS)?;
        let (header, payload) = signed.split_once('.').ok_or(NOT_JWS)?;
        let header: Header = decode_json(header).ok_or(NOT_JWS)?;
        if header.typ.as_deref() != Some(typ) {
            return Err("its `typ` is wrong");
        }
        if header.crit.is_some() {
            return Err("it has `crit`, and no extension is known");
        }
        Ok(Self { header, signed, payload, signature: base64::decode_url(signature).ok_or(NOT_JWS)? })
    }

    pub(crate) fn verify<T: DeserializeOwned>(&self, key: &PublicKey) -> Result<T, &'static str> {
        let alg = self.header.alg.as_str();
        if key.jws_algorithm() != Some(alg) && (key.kind(), alg) != (KeyKind::Ed25519, "Ed25519") {
            return Err("its `alg` is not that of the key");
        }
        if !key.verify(self.signed.as_bytes(), &self.signature) {
            return Err("its signature is wrong");
        }
        decode_json(self.payload).ok_or("a claim is missing, repeated or of the wrong type")
    }
}
