//! The MLKEM768-X25519 KEM with its private key expanded once.
//!
//! The `hpke` crate expands the seed again for each decapsulation, which is over half of a new lane's cost at a
//! gateway. Only decapsulation is assembled here; senders use the crate's own KEM, and so does the test.

use std::sync::Arc;

use hpke::kem::{SharedSecret, XWing};
use hpke::rand_core::CryptoRng;
use hpke::{Deserializable, HpkeError, Kem, Serializable};
use ml_kem::{Decapsulate, FromSeed, MlKem768, ml_kem_768};
use sha3::{Digest, Sha3_256};
use shake::{ExtendableOutput, Shake256, Update, XofReader};
use subtle::{Choice, ConstantTimeEq};
use zeroize::Zeroizing;

use super::public_key::Agreer;
use crate::KeyKind;

const ML_KEM_CIPHERTEXT: usize = 1088;
const LABEL: &[u8] = br"\.//^\";

type Seed = <XWing as Kem>::PrivateKey;

pub(crate) struct PreparedHybrid;

#[derive(Clone)]
pub(crate) struct PreparedKey(Arc<Expanded>);

struct Expanded {
    seed: Seed,
    ml_kem: ml_kem_768::DecapsulationKey,
    x25519: Agreer,
    x25519_public: Vec<u8>,
}

impl Deserializable for PreparedKey {
    fn from_bytes(bytes: &[u8]) -> Result<Self, HpkeError> {
        let seed = Seed::from_bytes(bytes)?;
        let (mut ml_kem_seed, mut scalar) = (Zeroizing::new([0; 64]), Zeroizing::new([0; 32]));
        let mut stream = Shake256::default().chain(bytes).finalize_xof();
        stream.read(&mut *ml_kem_seed);
        stream.read(&mut *scalar);
        let x25519 = Agreer::new(KeyKind::X25519, &*scalar).ok_or(HpkeError::ValidationError)?;
        let x25519_public = x25519.public().ok_or(HpkeError::ValidationError)?;
        Ok(Self(Expanded { seed, ml_kem: MlKem768::from_seed((&*ml_kem_seed).into()).0, x25519, x25519_public }.into()))
    }
}

impl Serializable for PreparedKey {
    type OutputSize = <Seed as Serializable>::OutputSize;

    fn write_exact(&self, buffer: &mut [u8]) {
        self.0.seed.write_exact(buffer);
    }
}

impl ConstantTimeEq for PreparedKey {
    fn ct_eq(&self, other: &Self) -> Choice {
        self.0.seed.ct_eq(&other.0.seed)
    }
}

impl Kem for PreparedHybrid {
    type PublicKey = <XWing as Kem>::PublicKey;
    type PrivateKey = PreparedKey;
    type EncappedKey = <XWing as Kem>::EncappedKey;
    type NSecret = <XWing as Kem>::NSecret;

    const KEM_ID: u16 = XWing::KEM_ID;

    fn decap(
        PreparedKey(key): &PreparedKey,
        sender: Option<&Self::PublicKey>,
        enc: &Self::EncappedKey,
    ) -> Result<SharedSecret<Self>, HpkeError> {
        let enc = enc.to_bytes();
        let (ciphertext, ephemeral) = enc.split_first_chunk::<ML_KEM_CIPHERTEXT>().ok_or(HpkeError::DecapError)?;
        // This KEM has no authenticated mode.
        let classic = key.x25519.agree(ephemeral).filter(|_| sender.is_none()).ok_or(HpkeError::DecapError)?;
        let post_quantum = Zeroizing::new(<[u8; 32]>::from(key.ml_kem.decapsulate(ciphertext.into())));
        let parts = [&post_quantum[..], &classic, ephemeral, &key.x25519_public, LABEL];
        Ok(SharedSecret(parts.into_iter().fold(Sha3_256::new(), Digest::chain_update).finalize()))
    }

    fn sk_to_pk(key: &PreparedKey) -> Self::PublicKey {
        XWing::sk_to_pk(&key.0.seed)
    }

    fn derive_keypair(ikm: &[u8]) -> (PreparedKey, Self::PublicKey) {
        let (seed, public) = XWing::derive_keypair(ikm);
        (PreparedKey::from_bytes(&seed.to_bytes()).expect("every seed is a key"), public)
    }

    fn encap_with_rng(
        recipient: &Self::PublicKey,
        sender: Option<(&PreparedKey, &Self::PublicKey)>,
        random: &mut impl CryptoRng,
    ) -> Result<(SharedSecret<Self>, Self::EncappedKey), HpkeError> {
        let (secret, enc) =
            XWing::encap_with_rng(recipient, sender.map(|(key, public)| (&key.0.seed, public)), random)?;
        Ok((SharedSecret(secret.0), enc))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_the_hpke_crate_on_right_and_on_damaged_input() {
        for number in 0..24_usize {
            let (key, public) = PreparedHybrid::derive_keypair(&number.to_be_bytes());
            let (sent, enc) = XWing::encap(&public, None).unwrap();
            assert_eq!(PreparedHybrid::decap(&key, None, &enc).unwrap().0, sent.0);
            let mut bytes = enc.to_bytes();
            bytes[1119 - number * 48] ^= 0x81;
            let damaged = Deserializable::from_bytes(&bytes).unwrap();
            let rejected = PreparedHybrid::decap(&key, None, &damaged).unwrap().0;
            assert!(rejected == XWing::decap(&key.0.seed, None, &damaged).unwrap().0 && rejected != sent.0);
        }
    }
}
