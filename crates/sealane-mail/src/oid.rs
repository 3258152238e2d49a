//! Object identifiers.

pub(crate) use der::asn1::ObjectIdentifier as Oid;

// Content types
pub(crate) const DATA: Oid = Oid::new_unwrap("1.2.840.113549.1.7.1");
pub(crate) const SIGNED_DATA: Oid = Oid::new_unwrap("1.2.840.113549.1.7.2");
pub(crate) const ENVELOPED_DATA: Oid = Oid::new_unwrap("1.2.840.113549.1.7.3");
pub(crate) const AUTH_ENVELOPED_DATA: Oid = Oid::new_unwrap("1.2.840.113549.1.9.16.1.23");

// Attributes
pub(crate) const CONTENT_TYPE: Oid = Oid::new_unwrap("1.2.840.113549.1.9.3");
pub(crate) const MESSAGE_DIGEST: Oid = Oid::new_unwrap("1.2.840.113549.1.9.4");
pub(crate) const SIGNING_TIME: Oid = Oid::new_unwrap("1.2.840.113549.1.9.5");
pub(crate) const CAPABILITIES: Oid = Oid::new_unwrap("1.2.840.113549.1.9.15");
pub(crate) const KEY_PREFERENCE: Oid = Oid::new_unwrap("1.2.840.113549.1.9.16.2.11");
pub(crate) const MICROSOFT_KEY_PREFERENCE: Oid = Oid::new_unwrap("1.3.6.1.4.1.311.16.4");

// Digests
pub(crate) const SHA1: Oid = Oid::new_unwrap("1.3.14.3.2.26");
pub(crate) const SHA224: Oid = Oid::new_unwrap("2.16.840.1.101.3.4.2.4");
pub(crate) const SHA256: Oid = Oid::new_unwrap("2.16.840.1.101.3.4.2.1");
pub(crate) const SHA384: Oid = Oid::new_unwrap("2.16.840.1.101.3.4.2.2");
pub(crate) const SHA512: Oid = Oid::new_unwrap("2.16.840.1.101.3.4.2.3");

// Keys
pub(crate) const RSA: Oid = Oid::new_unwrap("1.2.840.113549.1.1.1");
pub(crate) const DSA: Oid = Oid::new_unwrap("1.2.840.10040.4.1");
pub(crate) const EC: Oid = Oid::new_unwrap("1.2.840.10045.2.1");
pub(crate) const P256: Oid = Oid::new_unwrap("1.2.840.10045.3.1.7");
pub(crate) const P384: Oid = Oid::new_unwrap("1.3.132.0.34");
pub(crate) const P521: Oid = Oid::new_unwrap("1.3.132.0.35");
pub(crate) const X25519: Oid = Oid::new_unwrap("1.3.101.110");
pub(crate) const ED25519: Oid = Oid::new_unwrap("1.3.101.112");

// Signatures
pub(crate) const RSA_SHA1: Oid = Oid::new_unwrap("1.2.840.113549.1.1.5");
pub(crate) const RSA_SHA224: Oid = Oid::new_unwrap("1.2.840.113549.1.1.14");
pub(crate) const RSA_SHA256: Oid = Oid::new_unwrap("1.2.840.113549.1.1.11");
pub(crate) const RSA_SHA384: Oid = Oid::new_unwrap("1.2.840.113549.1.1.12");
pub(crate) const RSA_SHA512: Oid = Oid::new_unwrap("1.2.840.113549.1.1.13");
pub(crate) const RSA_PSS: Oid = Oid::new_unwrap("1.2.840.113549.1.1.10");
pub(crate) const ECDSA_SHA1: Oid = Oid::new_unwrap("1.2.840.10045.4.1");
pub(crate) const ECDSA_SHA224: Oid = Oid::new_unwrap("1.2.840.10045.4.3.1");
pub(crate) const ECDSA_SHA256: Oid = Oid::new_unwrap("1.2.840.10045.4.3.2");
pub(crate) const ECDSA_SHA384: Oid = Oid::new_unwrap("1.2.840.10045.4.3.3");
pub(crate) const ECDSA_SHA512: Oid = Oid::new_unwrap("1.2.840.10045.4.3.4");
pub(crate) const DSA_SHA1: Oid = Oid::new_unwrap("1.2.840.10040.4.3");
pub(crate) const DSA_SHA256: Oid = Oid::new_unwrap("2.16.840.1.101.3.4.3.2");

// Key transport and agreement
pub(crate) const RSA_OAEP: Oid = Oid::new_unwrap("1.2.840.113549.1.1.7");
pub(crate) const MGF1: Oid = Oid::new_unwrap("1.2.840.113549.1.1.8");
pub(crate) const ECDH_SHA1: Oid = Oid::new_unwrap("1.3.133.16.840.63.0.2");
pub(crate) const ECDH_SHA224: Oid = Oid::new_unwrap("1.3.132.1.11.0");
pub(crate) const ECDH_SHA256: Oid = Oid::new_unwrap("1.3.132.1.11.1");
pub(crate) const ECDH_SHA384: Oid = Oid::new_unwrap("1.3.132.1.11.2");
pub(crate) const ECDH_SHA512: Oid = Oid::new_unwrap("1.3.132.1.11.3");
pub(crate) const ECDH_COFACTOR_SHA1: Oid = Oid::new_unwrap("1.3.133.16.840.63.0.3");
pub(crate) const ECDH_COFACTOR_SHA224: Oid = Oid::new_unwrap("1.3.132.1.14.0");
pub(crate) const ECDH_COFACTOR_SHA256: Oid = Oid::new_unwrap("1.3.132.1.14.1");
pub(crate) const ECDH_COFACTOR_SHA384: Oid = Oid::new_unwrap("1.3.132.1.14.2");
pub(crate) const ECDH_COFACTOR_SHA512: Oid = Oid::new_unwrap("1.3.132.1.14.3");
pub(crate) const ECDH_HKDF_SHA256: Oid = Oid::new_unwrap("1.2.840.113549.1.9.16.3.19");
pub(crate) const ECDH_HKDF_SHA384: Oid = Oid::new_unwrap("1.2.840.113549.1.9.16.3.20");
pub(crate) const ECDH_HKDF_SHA512: Oid = Oid::new_unwrap("1.2.840.113549.1.9.16.3.21");
pub(crate) const AES128_WRAP: Oid = Oid::new_unwrap("2.16.840.1.101.3.4.1.5");
pub(crate) const AES192_WRAP: Oid = Oid::new_unwrap("2.16.840.1.101.3.4.1.25");
pub(crate) const AES256_WRAP: Oid = Oid::new_unwrap("2.16.840.1.101.3.4.1.45");
pub(crate) const TRIPLE_DES_WRAP: Oid = Oid::new_unwrap("1.2.840.113549.1.9.16.3.6");

// Content ciphers
pub(crate) const AES128_CBC: Oid = Oid::new_unwrap("2.16.840.1.101.3.4.1.2");
pub(crate) const AES192_CBC: Oid = Oid::new_unwrap("2.16.840.1.101.3.4.1.22");
pub(crate) const AES256_CBC: Oid = Oid::new_unwrap("2.16.840.1.101.3.4.1.42");
pub(crate) const AES128_GCM: Oid = Oid::new_unwrap("2.16.840.1.101.3.4.1.6");
pub(crate) const AES192_GCM: Oid = Oid::new_unwrap("2.16.840.1.101.3.4.1.26");
pub(crate) const AES256_GCM: Oid = Oid::new_unwrap("2.16.840.1.101.3.4.1.46");
pub(crate) const TRIPLE_DES_CBC: Oid = Oid::new_unwrap("1.2.840.113549.3.7");
pub(crate) const RC2_CBC: Oid = Oid::new_unwrap("1.2.840.113549.3.2");
pub(crate) const DES_CBC: Oid = Oid::new_unwrap("1.3.14.3.2.7");
