//! Other people's certificates: learning them, pinning them, and choosing one to encrypt to.

use serde::{Deserialize, Serialize};

use super::{PEERS, Store, add_new, read, write};
use crate::Address;
use crate::error::{Error, Result};
use crate::x509::{Certificate, Flaw, Purpose, Trust};

/// How many certificates of each kind are kept for one address.
const MAX_KEPT: usize = 16;
/// How many issuers are kept with them, over all the paths that have been seen.
const MAX_ISSUERS: usize = 16;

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
    /// It came again without a chain. That tells what its owner reads, and never which certificate to encrypt to.
    Repeated,
}

impl Standing {
    fn is_vouched_for(self) -> bool {
        matches!(self, Self::Chained | Self::Imported)
    }

    pub fn is_believed(self) -> bool {
        self.is_vouched_for() || self == Self::Pinned
    }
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
        self.sightings.iter().filter(|sighting| sighting.standing.is_believed())
    }

    fn vouched_for(&self) -> impl Iterator<Item = &Certificate> {
        self.sightings.iter().filter(|known| known.standing.is_vouched_for()).flat_map(|known| &known.certificates)
    }

    /// The certificates that count without a chain. One that needs its chain is not among them: a revoked key could
    /// otherwise come back in a certificate of its own making.
    fn unchained(&self) -> impl Iterator<Item = &Certificate> {
        let counts = |known: &&Sighting| match known.standing {
            // A pin outlives a better certificate that only signs, but its own signer then counts no more.
            Standing::Pinned => {
                self.vouched_for().next().is_none()
                    || self.vouched_for().any(|better| known.certificates.last() == Some(better))
            }
            standing => standing == Standing::Imported,
        };
        self.sightings.iter().filter(counts).flat_map(|known| &known.certificates)
    }

    /// Returns whether anything changed that is worth a write to disk.
    fn add(&mut self, mut new: Sighting) -> bool {
        if let Some(place) = self.sightings.iter().position(|known| known.is_same(&new)) {
            let is_newest = place + 1 == self.sightings.len();
            let known = &mut self.sightings[place];
            // A replay may bring another valid path, such as one that expires sooner, so it only adds to the known.
            let count = known.issuers.len();
            add_new(&mut known.issuers, std::mem::take(&mut new.issuers));
            let has_grown = known.issuers.len() > count;
            known.issuers.drain(..known.issuers.len().saturating_sub(MAX_ISSUERS));
            let is_recent = is_newest && known.reads == new.reads && new.time - known.time < crate::clock::DAY;
            if known.time > new.time || is_recent {
                return has_grown;
            }
            new = Sighting { time: new.time, reads: new.reads, ..self.sightings.remove(place) };
        }
        // Anyone can replay a mail without its encryption certificate, so what only signs displaces nothing that receives.
        if new.standing.is_vouched_for() {
            self.sightings.retain(|known| known.standing != Standing::Pinned || known.receives() && !new.receives());
        }
        let alike = |known: &Sighting| known.standing == new.standing && known.receives() == new.receives();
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

    /// The caller holds the lock.
    pub(super) fn record(&self, mut peer: Peer, sighting: Sighting) -> Result<()> {
        if peer.add(sighting) { write(&self.path_of(PEERS, &peer.address), &peer) } else { Ok(()) }
    }

    /// Keeps what a signed mail or a lookup brought, and returns the standing that it got. A sighting is pinned only if
    /// no keys are known for the address, with or without its tag.
    pub(crate) fn learn(&self, address: &Address, mut sighting: Sighting) -> Result<Standing> {
        let _lock = self.lock()?;
        let peer = self.peer(address)?;
        if sighting.standing == Standing::Pinned {
            let own = self.own_certificates(address)?;
            let untagged = address.without_tag().map(|untagged| self.peer(&untagged)).transpose()?;
            if !own.is_empty() || untagged.iter().chain([&peer]).any(|peer| peer.believed().next().is_some()) {
                let known: Vec<_> = peer.unchained().chain(&own).collect();
                let is_known = sighting.certificates.iter().all(|new| known.contains(&new));
                sighting.standing = if is_known { Standing::Repeated } else { Standing::Offered };
                sighting.issuers.clear();
            }
        }
        let standing = sighting.standing;
        self.record(peer, sighting).map(|()| standing)
    }

    fn own_certificates(&self, address: &Address) -> Result<Vec<Certificate>> {
        Ok(self.users_at(address)?.into_iter().flat_map(|user| user.credentials).map(|own| own.certificate).collect())
    }

    /// What is believed of a sender, for a signature that leaves certificates out.
    pub(crate) fn certificates_of(&self, address: Option<Address>) -> Result<Vec<Certificate>> {
        let Some(address) = address else { return Ok(Vec::new()) };
        let mut all = self.own_certificates(&address)?;
        all.extend(
            self.peer(&address)?.believed().flat_map(|known| [&known.certificates[..], &known.issuers].concat()),
        );
        Ok(all)
    }

    /// The newest certificate that may be encrypted to today. A pinned one comes after all others.
    pub(crate) fn recipient(&self, address: &Address, trust: &Trust) -> Result<Option<Recipient>> {
        let (peer, users) = (self.peer(address)?, self.users_at(address)?);
        let found = |certificate: &Certificate, is_pinned| {
            let tells = |known: &&Sighting| {
                !matches!(known.standing, Standing::Imported | Standing::Offered)
                    && known.certificates.contains(certificate)
            };
            let reads = peer.sightings.iter().rfind(tells).map(|known| known.reads).unwrap_or_default();
            Ok(Some(Recipient { certificate: certificate.clone(), reads, is_pinned }))
        };
        for user in &users {
            if let Some(own) = user.current(Purpose::Encrypt, trust)? {
                return found(&own.certificate, false);
            }
        }
        let (vouched_for, pinned): (Vec<_>, Vec<_>) =
            peer.believed().rev().partition(|known| known.standing.is_vouched_for());
        // A pin can be older than the user whose address it claims.
        let pinned = pinned.into_iter().filter(|_| users.is_empty());
        for Sighting { standing, certificates, issuers, .. } in vouched_for.into_iter().chain(pinned) {
            for certificate in certificates.iter().filter(|certificate| certificate.kind.receives()) {
                match (trust.flaw(certificate, Purpose::Encrypt, issuers)?, standing) {
                    (None, _) | (Some(Flaw::UnknownIssuer), Standing::Imported) => return found(certificate, false),
                    (Some(Flaw::UnknownIssuer), Standing::Pinned) => return found(certificate, true),
                    _ => {}
                }
            }
        }
        Ok(None)
    }

    /// Takes the changed keys that a mail from `address` offered, in place of all that were pinned or imported for it.
    /// `fingerprints` has at least 16 hex digits of the SHA-256 of each certificate in the offer.
    pub fn accept(&self, address: &Address, fingerprints: &[impl AsRef<str>]) -> Result<()> {
        let given: Vec<_> =
            fingerprints.iter().map(|text| text.as_ref().replace([':', ' '], "").to_ascii_lowercase()).collect();
        if given.iter().any(|fingerprint| fingerprint.len() < 16) {
            return Err(Error::invalid("give at least the first 16 hex digits of each fingerprint"));
        }
        let _lock = self.lock()?;
        let mut peer = self.peer(address)?;
        // Anyone can send another's certificate along with their own, so each one must have been compared.
        let is_meant = |offer: &&Sighting| {
            let offered: Vec<_> = offer.certificates.iter().map(Certificate::fingerprint).collect();
            offer.standing == Standing::Offered
                && offered.iter().all(|whole| given.iter().any(|start| whole.starts_with(start)))
                && given.iter().all(|start| offered.iter().any(|whole| whole.starts_with(start)))
        };
        let offer = peer.sightings.iter().rfind(is_meant).cloned().ok_or_else(|| {
            Error::invalid(format!(
                "{address} has offered no keys with just these fingerprints; give those of both their signing and their \
                 encryption certificate, as they have told them to you"
            ))
        })?;
        if !offer.receives() && peer.believed().any(|known| known.standing != Standing::Chained && known.receives()) {
            return Err(Error::invalid(format!(
                "this certificate only signs, so mail to {address} would no longer be encrypted; give the fingerprint \
                 of their encryption certificate too, or add this one with `sealane mail import`"
            )));
        }
        peer.sightings.retain(|known| known.standing == Standing::Chained);
        self.record(peer, Sighting { standing: Standing::Imported, time: crate::clock::now(), ..offer })
    }
}

impl Sighting {
    /// Keeps, of `pool`, just the issuers of `certificates`.
    pub fn new(
        standing: Standing,
        time: i64,
        certificates: Vec<Certificate>,
        pool: &[Certificate],
        trust: &Trust,
    ) -> Result<Self> {
        let mut issuers = Vec::new();
        for certificate in &certificates {
            add_new(&mut issuers, trust.issuers_of(certificate, pool)?);
        }
        Ok(Self { standing, time, certificates, issuers, reads: Capabilities::default() })
    }

    fn receives(&self) -> bool {
        self.certificates.iter().any(|certificate| certificate.serves(Purpose::Encrypt))
    }

    fn is_same(&self, other: &Self) -> bool {
        // An offer is accepted by its fingerprints, which a copy with other signatures does not have.
        let has_same_bytes =
            || self.certificates.iter().zip(&other.certificates).all(|(one, other)| one.der == other.der);
        self.standing == other.standing
            && self.certificates == other.certificates
            && (self.standing != Standing::Offered || has_same_bytes())
    }
}
