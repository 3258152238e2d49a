//! Other people's certificates: learning them, pinning them, and choosing one to encrypt to.

use serde::{Deserialize, Serialize};

use super::{PEERS, Store, add_new, read, write};
use crate::Address;
use crate::error::{Error, Result};
use crate::x509::{Certificate, Purpose, Trust};

/// How many certificates of each kind are kept for one address.
const MAX_KEPT: usize = 16;

/// Why a certificate is believed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Standing {
    /// It led to a trusted root, and has to again each time it is used.
    Chained,
    /// The user imported or accepted it.
    Imported,
    /// It came with the first signed mail from this address.
    Pinned,
    /// It came later and differs, so it is not used.
    Offered,
}

/// What a correspondent's software says it reads, beyond what all do.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Capabilities {
    pub gcm: bool,
    pub oaep: bool,
}

/// The certificates that one mail, lookup or import brought.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Sighting {
    pub standing: Standing,
    /// When it was signed, looked up or imported. Replaying an old mail brings back no old key.
    pub time: i64,
    /// The one to encrypt to comes before others that could serve.
    pub certificates: Vec<Certificate>,
    pub issuers: Vec<Certificate>,
    pub reads: Capabilities,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Peer {
    pub address: Address,
    /// The newest is last.
    pub sightings: Vec<Sighting>,
}

/// Someone to encrypt to.
#[derive(Clone)]
pub(crate) struct Recipient {
    pub certificate: Certificate,
    pub reads: Capabilities,
    /// Nothing but first contact vouches for the certificate.
    pub is_pinned: bool,
}

impl Peer {
    fn believed(&self) -> impl DoubleEndedIterator<Item = &Sighting> {
        self.sightings.iter().filter(|sighting| sighting.standing != Standing::Offered)
    }

    /// Returns whether anything changed that is worth a write to disk.
    fn add(&mut self, new: Sighting) -> bool {
        let is_same = |known: &Sighting| known.standing == new.standing && known.certificates == new.certificates;
        let newest = self.sightings.last().filter(|last| is_same(last) && last.reads == new.reads);
        let is_stale = self.sightings.iter().any(|known| is_same(known) && known.time > new.time);
        if is_stale || newest.is_some_and(|newest| new.time - newest.time < crate::clock::DAY) {
            return false;
        }
        // A certificate that something vouches for ends the pin.
        let ends_pin = matches!(new.standing, Standing::Chained | Standing::Imported);
        self.sightings.retain(|known| !(is_same(known) || ends_pin && known.standing == Standing::Pinned));
        let alike = |known: &Sighting| known.standing == new.standing;
        if self.sightings.iter().filter(|known| alike(known)).count() >= MAX_KEPT {
            self.sightings.remove(self.sightings.iter().position(alike).unwrap_or(0));
        }
        self.sightings.insert(self.sightings.partition_point(|known| known.time <= new.time), new);
        true
    }
}

impl Store {
    pub(super) fn peer(&self, address: &Address) -> Result<Peer> {
        let known = read(&self.path_of(PEERS, address))?;
        Ok(known.unwrap_or_else(|| Peer { address: address.clone(), sightings: Vec::new() }))
    }

    pub(super) fn peers(&self) -> Result<Vec<Peer>> {
        self.all(PEERS)
    }

    /// The caller holds the lock.
    pub(super) fn record(&self, mut peer: Peer, sighting: Sighting) -> Result<()> {
        if peer.add(sighting) { write(&self.path_of(PEERS, &peer.address), &peer) } else { Ok(()) }
    }

    /// Keeps what a signed mail or a lookup brought, and returns the standing that it got. A sighting that asks to be
    /// pinned is only offered if other keys are known for the address.
    pub(crate) fn learn(&self, address: &Address, mut sighting: Sighting) -> Result<Standing> {
        let _lock = self.lock()?;
        let peer = self.peer(address)?;
        if sighting.standing == Standing::Pinned {
            let own = self.user(address)?.map(|user| user.credentials).unwrap_or_default();
            let is_first = own.is_empty() && peer.believed().next().is_none();
            // Whole certificates are compared, and none that needs its chain: a revoked key could otherwise come back
            // in a certificate of its own making.
            let unchained = peer.believed().filter(|known| known.standing != Standing::Chained);
            let known = unchained.flat_map(|known| &known.certificates).chain(own.iter().map(|own| &own.certificate));
            let known: Vec<_> = known.collect();
            if !is_first && !sighting.certificates.iter().all(|new| known.contains(&new)) {
                sighting.standing = Standing::Offered;
            }
        }
        let standing = sighting.standing;
        self.record(peer, sighting).map(|()| standing)
    }

    /// What is believed of a sender, for a signature that leaves certificates out.
    pub(crate) fn certificates_of(&self, address: Option<Address>) -> Result<Vec<Certificate>> {
        let Some(address) = address else { return Ok(Vec::new()) };
        let own = self.user(&address)?.into_iter().flat_map(|user| user.credentials).map(|own| own.certificate);
        Ok(own
            .chain(self.peer(&address)?.believed().flat_map(|known| [&known.certificates[..], &known.issuers].concat()))
            .collect())
    }

    /// The newest certificate that may be encrypted to today.
    pub(crate) fn recipient(&self, address: &Address, trust: &Trust) -> Result<Option<Recipient>> {
        let peer = self.peer(address)?;
        let reads = |certificate: &Certificate| {
            let mut told = peer.believed().rev().filter(|known| known.standing != Standing::Imported);
            told.find(|known| known.certificates.contains(certificate)).map(|known| known.reads).unwrap_or_default()
        };
        if let Some(user) = self.user(address)?
            && let Some(own) = user.current(Purpose::Encrypt, trust)?
        {
            return Ok(Some(Recipient {
                certificate: own.certificate.clone(),
                reads: reads(&own.certificate),
                is_pinned: false,
            }));
        }
        for Sighting { standing, certificates, issuers, .. } in peer.believed().rev() {
            for certificate in certificates.iter().filter(|certificate| certificate.kind.receives()) {
                let is_usable = match standing {
                    Standing::Chained => trust.flaw(certificate, Purpose::Encrypt, issuers)?.is_none(),
                    _ => trust.tolerates(certificate, Purpose::Encrypt, issuers)?,
                };
                if is_usable {
                    let is_imported = peer
                        .believed()
                        .any(|known| known.standing == Standing::Imported && known.certificates.contains(certificate));
                    let is_pinned = *standing == Standing::Pinned && !is_imported;
                    return Ok(Some(Recipient {
                        certificate: certificate.clone(),
                        reads: reads(certificate),
                        is_pinned,
                    }));
                }
            }
        }
        Ok(None)
    }

    /// Takes the changed keys that a mail from `address` offered, in place of all that were pinned or imported for it.
    /// `fingerprint` is at least 16 hex digits of the offered encryption certificate's SHA-256.
    pub fn accept(&self, address: &Address, fingerprint: &str) -> Result<()> {
        let fingerprint = fingerprint.replace([':', ' '], "").to_ascii_lowercase();
        if fingerprint.len() < 16 {
            return Err(Error::invalid("give at least the first 16 hex digits of the fingerprint"));
        }
        let _lock = self.lock()?;
        let mut peer = self.peer(address)?;
        // No signature covers the certificates in a mail, so it is the one to encrypt to that must have been compared.
        let is_meant = |offer: &&Sighting| {
            offer.standing == Standing::Offered
                && offer.certificates.first().is_some_and(|first| first.fingerprint().starts_with(&fingerprint))
        };
        let offer = peer.sightings.iter().rev().find(is_meant).cloned().ok_or_else(|| {
            Error::invalid(format!("{address} has offered no encryption certificate with this fingerprint; `sealane mail list` shows the offers"))
        })?;
        peer.sightings.retain(|known| known.standing == Standing::Chained);
        self.record(peer, Sighting { standing: Standing::Imported, time: crate::clock::now(), ..offer })
    }
}

impl Sighting {
    /// Keeps, of `pool`, just the issuers of `certificates`.
    pub fn new(standing: Standing, time: i64, certificates: Vec<Certificate>, pool: &[Certificate]) -> Self {
        let mut issuers = Vec::new();
        add_new(&mut issuers, certificates.iter().flat_map(|certificate| certificate.issuers_in(pool)));
        Self { standing, time, certificates, issuers, reads: Capabilities::default() }
    }
}
