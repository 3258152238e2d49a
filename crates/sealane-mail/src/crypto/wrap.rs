//! Gets a content key to and from one recipient: RSA key transport (RFC 3370, 3560) and ECDH (RFC 5753, 8418).

use aws_lc_rs::cipher::{self, DecryptingKey, DecryptionContext, UnboundCipherKey};
use aws_lc_rs::key_wrap::{AES_256, AesKek, KeyWrap};
use aws_lc_rs::{hkdf, rsa};
use sealane::internal::constant_time_eq;
use sealane::internal::hash::Prk;
use sealane::{PublicKey, RsaPadding};
use zeroize::Zeroizing;

use super::key::{Kind, PrivateKey};
use super::{Hash, evp, rsa_parameters};
use crate::asn1::{self, Node, context};
use crate::oid::{self, Oid};

type Secret = Zeroizing<Vec<u8>>;

/// RSA-OAEP with SHA-256, as an AlgorithmIdentifier and as a capability.
pub(crate) fn oaep_algorithm() -> Vec<u8> {
    let sha256 = asn1::algorithm(oid::SHA256, asn1::NULL);
    let mask = asn1::algorithm(oid::MGF1, &sha256);
    let parameters = asn1::sequence(&[&asn1::value(context(0), &[&sha256]), &asn1::value(context(1), &[&mask])]);
    asn1::algorithm(oid::RSA_OAEP, &parameters)
}

/// Returns the AlgorithmIdentifier and the encrypted key.
pub(crate) fn rsa_wrap(spki: &[u8], oaep: bool, content_key: &[u8]) -> Option<(Vec<u8>, Vec<u8>)> {
    if oaep {
        return Some((
            oaep_algorithm(),
            PublicKey::from_spki(spki).ok()?.wrap(RsaPadding::OaepSha256, content_key).ok()?,
        ));
    }
    let key = rsa::Pkcs1PublicEncryptingKey::new(rsa::PublicEncryptingKey::from_der(spki).ok()?).ok()?;
    let mut wrapped = vec![0; key.ciphertext_size()];
    key.encrypt(content_key, &mut wrapped).ok()?;
    Some((asn1::algorithm(oid::RSA, asn1::NULL), wrapped))
}

/// Always gives `length` bytes, unless the algorithm is unknown. If the padding or the length is wrong, they are a
/// decoy, so that the mail fails later just as it would with any wrong key (RFC 3218). The decoy depends only on the
/// private key and the input: sending the same mail twice does not tell the two cases apart.
pub(crate) fn rsa_unwrap(key: &PrivateKey, algorithm: Node<'_>, wrapped: &[u8], length: usize) -> Option<Secret> {
    let oaep = match algorithm.typed()? {
        (oid::RSA, _) => None,
        (oid::RSA_OAEP, parameters) => {
            let (hash, mask, source) = rsa_parameters(parameters)?;
            Some((hash, mask, source.and_then(|source| source.typed()?.1).map_or(&[][..], |label| label.content)))
        }
        _ => return None,
    };
    let decoy = Prk::extract(b"sealane mail decoy key", key.pkcs8()).expand::<32>(&[&[length as u8], wrapped]);
    let mut output = Zeroizing::new([0; 1024]);
    let found = evp::Key::from_pkcs8(key.pkcs8())?.decrypt(oaep, wrapped, &mut *output).unwrap_or(0);
    let keep = std::hint::black_box(0u8.wrapping_sub((found == length).into()));
    Some(Zeroizing::new(
        output.iter().zip(decoy.get(..length)?).map(|(real, fake)| real & keep | fake & !keep).collect(),
    ))
}

/// What the sender's side of ECDH puts into the mail.
pub(crate) struct Agreement {
    /// The content of an OriginatorPublicKey.
    pub originator: Vec<u8>,
    pub algorithm: Vec<u8>,
    pub wrapped: Vec<u8>,
}

pub(crate) fn ecdh_wrap(spki: &[u8], content_key: &[u8]) -> Option<Agreement> {
    let (key_type, scheme) = match Kind::of_spki(spki) {
        Kind::P256 => (oid::EC, oid::ECDH_SHA256),
        Kind::P384 => (oid::EC, oid::ECDH_SHA384),
        Kind::X25519 => (oid::X25519, oid::ECDH_HKDF_SHA256),
        _ => return None,
    };
    let (public, shared) = PublicKey::from_spki(spki).ok()?.agree_ephemeral().ok()?;
    let wrap = asn1::algorithm(oid::AES256_WRAP, &[]);
    let wrapping_key = derive(scheme, &shared, &wrap, None, 32)?;
    let mut wrapped = vec![0; content_key.len() + 8];
    AesKek::new(&AES_256, &wrapping_key).ok()?.wrap(content_key, &mut wrapped).ok()?;
    let originator = [asn1::algorithm(key_type, &[]), asn1::value(asn1::BIT_STRING, &[&[0], &public])].concat();
    Some(Agreement { originator, algorithm: asn1::algorithm(scheme, &wrap), wrapped })
}

pub(crate) fn ecdh_unwrap(
    key: &PrivateKey,
    originator: &[u8],
    salt: Option<&[u8]>,
    algorithm: Node<'_>,
    wrapped: &[u8],
) -> Option<Secret> {
    let (scheme, Some(wrap)) = algorithm.typed()? else { return None };
    let (cipher, _) = wrap.typed()?;
    let length = match cipher {
        oid::AES128_WRAP => 16,
        oid::AES192_WRAP | oid::TRIPLE_DES_WRAP => 24,
        oid::AES256_WRAP => 32,
        _ => return None,
    };
    let wrapping_key = derive(scheme, &key.agree(originator)?, wrap.raw, salt, length)?;
    match cipher {
        oid::TRIPLE_DES_WRAP => triple_des_unwrap(&wrapping_key, wrapped),
        _ => evp::aes_unwrap(&wrapping_key, wrapped),
    }
}

fn derive(scheme: Oid, shared: &[u8], wrap: &[u8], salt: Option<&[u8]>, length: usize) -> Option<Secret> {
    let explicit = |number, bytes: &[u8]| asn1::value(context(number), &[&asn1::octets(bytes)]);
    let bits = (length as u32 * 8).to_be_bytes();
    let info = asn1::sequence(&[wrap, &salt.map(|salt| explicit(0, salt)).unwrap_or_default(), &explicit(2, &bits)]);
    let hkdf = |algorithm| {
        let mut key = Zeroizing::new(vec![0; hkdf::KeyType::len(&algorithm)]);
        let extracted = hkdf::Salt::new(algorithm, salt.unwrap_or_default()).extract(shared);
        extracted.expand(&[&info], algorithm).ok()?.fill(&mut key).ok().map(|()| key)
    };
    // ANSI X9.63. Two rounds of the shortest digest cover the longest key.
    let x963 = |hash: Hash| {
        let rounds = [1u32, 2].map(|round| Zeroizing::new(hash.of(&[shared, &round.to_be_bytes(), &info])));
        Some(Zeroizing::new([&rounds[0][..], &rounds[1]].concat()))
    };
    // The NIST curves have a cofactor of 1, so both kinds of scheme are the same.
    let mut key = match scheme {
        oid::ECDH_SHA1 | oid::ECDH_COFACTOR_SHA1 => x963(Hash::Sha1),
        oid::ECDH_SHA224 | oid::ECDH_COFACTOR_SHA224 => x963(Hash::Sha224),
        oid::ECDH_SHA256 | oid::ECDH_COFACTOR_SHA256 => x963(Hash::Sha256),
        oid::ECDH_SHA384 | oid::ECDH_COFACTOR_SHA384 => x963(Hash::Sha384),
        oid::ECDH_SHA512 | oid::ECDH_COFACTOR_SHA512 => x963(Hash::Sha512),
        oid::ECDH_HKDF_SHA256 => hkdf(hkdf::HKDF_SHA256),
        oid::ECDH_HKDF_SHA384 => hkdf(hkdf::HKDF_SHA384),
        oid::ECDH_HKDF_SHA512 => hkdf(hkdf::HKDF_SHA512),
        _ => None,
    }?;
    key.truncate(length);
    Some(key)
}

/// RFC 3217 section 3.2: what OpenSSL 3.0 sends to an EC key unless it is told a cipher.
#[allow(deprecated, reason = "only ever used to read")]
fn triple_des_unwrap(key: &[u8], wrapped: &[u8]) -> Option<Secret> {
    const OUTER_IV: [u8; 8] = [0x4a, 0xdd, 0xa2, 0x2c, 0x79, 0xe8, 0x21, 0x05];
    let key = DecryptingKey::cbc(UnboundCipherKey::new(&cipher::DES_EDE3_FOR_LEGACY_USE_ONLY, key).ok()?).ok()?;
    let mut data = Zeroizing::new(<[u8; 40]>::try_from(wrapped).ok()?);
    key.decrypt(&mut *data, DecryptionContext::Iv64(OUTER_IV.into())).ok()?;
    data.reverse();
    let (iv, rest) = data.split_first_chunk_mut::<8>()?;
    let (content_key, checksum) = key.decrypt(rest, DecryptionContext::Iv64((*iv).into())).ok()?.split_at(24);
    constant_time_eq(&Hash::Sha1.of(&[content_key])[..8], checksum).then(|| Zeroizing::new(content_key.to_vec()))
}
