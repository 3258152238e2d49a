//! Decides which copies of a message to make, and how each is protected.

use std::collections::{HashMap, HashSet};

use super::{Draft, SealOptions, Upgrade};
use crate::cms::encrypt::Addressee;
use crate::cms::sign::Signer;
use crate::error::{Error, Result, list};
use crate::mime::Smime;
use crate::store::peers::Recipient;
use crate::x509::{Certificate, Purpose, Trust};
use crate::{Address, Policy, Store, clock, directory};

/// What one copy of a message gets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protection {
    /// Signed, unless it was already, and encrypted.
    Encrypted,
    /// Signed, unless it was already, and readable by anyone.
    SignedOnly,
    /// Nothing, by policy.
    Plain,
    /// Nothing more: the sender's client has encrypted it.
    AlreadyEncrypted,
}

/// One copy of a message, ready to be written.
#[derive(Clone)]
pub struct Sealing {
    pub(super) recipients: Vec<Address>,
    pub(super) without_certificate: Vec<Address>,
    pub(super) protection: Protection,
    pub(super) is_hidden: bool,
    pub(super) signer: Option<Signer>,
    pub(super) addressees: Vec<Addressee>,
    pub(super) gcm: bool,
    pub(super) now: i64,
}

impl Sealing {
    /// Whom to send this copy to.
    pub fn recipients(&self) -> &[Address] {
        &self.recipients
    }

    /// The recipients for whose sake it is signed only.
    pub fn without_certificate(&self) -> &[Address] {
        &self.without_certificate
    }

    /// What it gets.
    pub fn protection(&self) -> Protection {
        self.protection
    }

    /// Whether it is for a recipient whom `To` and `Cc` do not name. An envelope names everyone who can open it, so
    /// each of those has a copy of their own.
    pub fn is_hidden(&self) -> bool {
        self.is_hidden
    }

    /// A copy that loses its `Bcc` and is otherwise as it came.
    pub(crate) fn plain(recipients: Vec<Address>, now: i64) -> Self {
        let (without_certificate, addressees) = (Vec::new(), Vec::new());
        let protection = Protection::Plain;
        Self {
            recipients,
            without_certificate,
            protection,
            is_hidden: false,
            signer: None,
            addressees,
            gcm: false,
            now,
        }
    }
}

/// One recipient, and the most that can be done for them.
struct Target {
    address: Address,
    policy: Policy,
    key: Option<Recipient>,
    is_hidden: bool,
}

/// An envelope names a key by its certificate's issuer and serial number, which a stranger can copy. A reader that
/// finds its name twice may try the wrong one.
fn clash(one: &Certificate, other: &Certificate) -> bool {
    one.serial == other.serial && one.issuer == other.issuer && one.spki != other.spki
}

fn clash_error(one: &Address, other: &str) -> Error {
    Error::invalid(format!(
        "the certificates of {one} and {other} have the same issuer and serial number, so one is forged, and a mail \
         cannot be encrypted to both; compare their fingerprints in `sealane mail list`"
    ))
}

impl Target {
    fn certificate(&self) -> Option<&Certificate> {
        self.key.as_ref().map(|key| &key.certificate)
    }

    fn clashes_with(&self, other: Option<&Certificate>) -> bool {
        self.certificate().zip(other).is_some_and(|(own, other)| clash(own, other))
    }

    fn protection(&self) -> Protection {
        match (&self.key, self.policy) {
            (Some(_), _) => Protection::Encrypted,
            (None, Policy::Plain) => Protection::Plain,
            (None, _) => Protection::SignedOnly,
        }
    }
}

struct Planner<'a> {
    draft: &'a Draft<'a>,
    store: &'a Store,
    options: &'a SealOptions,
    trust: Trust,
    visible: HashSet<Address>,
}

/// The copies to send, and the recipients for whom there is none.
pub(crate) type Plan = (Vec<Sealing>, Vec<(Address, Error)>);

impl Draft<'_> {
    /// Finds everyone's certificates. The first copy is for all in `To` and `Cc`, and is encrypted only if it can be for
    /// each of them. One for each hidden recipient follows.
    ///
    /// Looking a certificate up blocks, so do not call this from async code.
    pub fn plan(&self, store: &Store, options: &SealOptions) -> Result<Vec<Sealing>> {
        let mut recipients = options.recipients.clone();
        for name in ["To", "Cc", "Bcc"].into_iter().filter(|_| options.recipients.is_empty()) {
            recipients.extend(self.0.header.addresses(name)?);
        }
        if recipients.is_empty() {
            return Err(Error::invalid("the message has no address in To, Cc or Bcc"));
        }
        let planner = Planner::new(self, store, options)?;
        let targets: Vec<_> = distinct(&recipients).map(|address| planner.target(address)).collect::<Result<_>>()?;
        let (hidden, shared): (Vec<_>, Vec<_>) = targets.into_iter().partition(|target| target.is_hidden);
        let groups = [shared].into_iter().chain(hidden.into_iter().map(|target| vec![target]));
        groups.filter(|group| !group.is_empty()).map(|group| planner.sealing(&group)).collect()
    }

    /// As a mail server can: each recipient gets the most that is possible for them, whatever the others get.
    pub(crate) fn plan_apart(&self, store: &Store, options: &SealOptions, recipients: &[Address]) -> Result<Plan> {
        let planner = Planner::new(self, store, options)?;
        let (mut groups, mut failed) = (Vec::<Vec<Target>>::new(), Vec::<(Address, Error)>::new());
        // If there is no signer, the first copy that needs one says so.
        let own = planner.signer().ok().flatten().and_then(|signer| signer.receiving);
        for address in distinct(recipients) {
            // A server that is down is waited for once, not once for each of its users.
            let down = failed
                .iter()
                .find(|(other, error)| other.domain() == address.domain() && matches!(error, Error::Lookup(_)));
            let target = match down {
                Some((_, error)) => Err(Error::Lookup(error.to_string())),
                None => planner.target(address),
            };
            match target {
                Ok(target) if target.clashes_with(own.as_ref()) => {
                    failed.push((address.clone(), clash_error(address, "the sender")))
                }
                Ok(target) => {
                    let is_alone = |target: &Target| target.is_hidden && target.key.is_some();
                    let fits = |first: &Target| {
                        first.protection() == target.protection() && !is_alone(first) && !is_alone(&target)
                    };
                    let clashes = |other: &Target| target.clashes_with(other.certificate());
                    match groups.iter_mut().find(|group| fits(&group[0]) && !group.iter().any(clashes)) {
                        Some(group) => group.push(target),
                        None => groups.push(vec![target]),
                    }
                }
                Err(error) => failed.push((address.clone(), error)),
            }
        }
        Ok((groups.iter().map(|group| planner.sealing(group)).collect::<Result<_>>()?, failed))
    }

    /// S/MIME or OpenPGP that the sender's client has made.
    pub(crate) fn is_encrypted(&self) -> bool {
        let content_type = self.0.header.content_type();
        content_type.name == "multipart/encrypted"
            || content_type.smime() == Some(Smime::Opaque)
                && content_type.word("smime-type").ends_with("enveloped-data")
    }

    fn is_signed(&self) -> bool {
        let content_type = self.0.header.content_type();
        content_type
            .smime()
            .is_some_and(|layer| layer == Smime::Detached || content_type.word("smime-type") == "signed-data")
    }
}

fn refuse_clashes(group: &[Target], own: Option<&Certificate>) -> Result<()> {
    let mut named: HashMap<_, _> = own.map(|own| (own.issuer_and_serial(), (own, "the sender"))).into_iter().collect();
    for (target, certificate) in group.iter().filter_map(|target| Some((target, target.certificate()?))) {
        let (first, owner) =
            named.entry(certificate.issuer_and_serial()).or_insert((certificate, target.address.as_str()));
        if clash(first, certificate) {
            return Err(clash_error(&target.address, owner));
        }
    }
    Ok(())
}

fn distinct(addresses: &[Address]) -> impl Iterator<Item = &Address> {
    let mut seen = HashSet::new();
    addresses.iter().filter(move |address| seen.insert(*address))
}

impl<'a> Planner<'a> {
    fn new(draft: &'a Draft<'a>, store: &'a Store, options: &'a SealOptions) -> Result<Self> {
        // Whoever cannot be read out of these headers is taken for hidden, which reveals nothing.
        let visible =
            ["To", "Cc"].into_iter().flat_map(|name| draft.0.header.addresses(name).unwrap_or_default()).collect();
        let trust = store.trust(options.now.map_or_else(clock::now, clock::seconds))?;
        Ok(Self { draft, store, options, trust, visible })
    }

    fn target(&self, address: &Address) -> Result<Target> {
        let policy =
            if self.draft.is_encrypted() { Policy::Plain } else { self.options.domains.policy(address.domain()) };
        let mut key = None;
        if matches!(policy, Policy::EncryptOrSign | Policy::EncryptOrRefuse) {
            key = self.store.recipient(address, &self.trust)?;
            // Anyone can get a key pinned by writing first, so a domain's own server has the last word.
            if key.as_ref().is_none_or(|key| key.is_pinned)
                && let Some(url) = self.options.domains.lookup(address.domain())
            {
                let is_found = directory::look_up(self.store, &self.trust, url, address)?;
                key = if is_found { self.store.recipient(address, &self.trust)? } else { None };
            }
        }
        if key.is_none() && policy == Policy::EncryptOrRefuse {
            return Err(Error::NoCertificate(vec![address.clone()]));
        }
        Ok(Target { address: address.clone(), policy, key, is_hidden: !self.visible.contains(address) })
    }

    fn sealing(&self, group: &[Target]) -> Result<Sealing> {
        let addresses = |wanted: &dyn Fn(&Target) -> bool| -> Vec<Address> {
            group.iter().filter(|target| wanted(target)).map(|target| target.address.clone()).collect()
        };
        let mut sealing = Sealing::plain(addresses(&|_| true), self.trust.now);
        sealing.is_hidden = group.iter().all(|target| target.is_hidden);
        if group.iter().all(|target| target.policy == Policy::Plain) {
            sealing.protection =
                if self.draft.is_encrypted() { Protection::AlreadyEncrypted } else { Protection::Plain };
            return Ok(sealing);
        }
        let signer = self.signer()?;
        if let Some(keys) = group.iter().map(|target| target.key.as_ref()).collect::<Option<Vec<_>>>() {
            let uses = |upgrade, is_read| upgrade == Upgrade::Always || upgrade == Upgrade::Auto && is_read;
            let addressee =
                |certificate, reads_oaep| Addressee { certificate, oaep: uses(self.options.oaep, reads_oaep) };
            sealing.protection = Protection::Encrypted;
            sealing.gcm = uses(self.options.gcm, keys.iter().all(|key| key.reads.gcm));
            let own = signer.as_ref().and_then(|signer| signer.receiving.clone());
            refuse_clashes(group, own.as_ref())?;
            let own = own.map(|own| addressee(own, keys.iter().all(|key| key.reads.oaep)));
            // One name now means one key. The same key under two names stays twice, since its owner may know only one.
            let mut seen = HashSet::new();
            let all = keys.iter().map(|key| addressee(key.certificate.clone(), key.reads.oaep)).chain(own);
            sealing.addressees = all.filter(|to| seen.insert(to.certificate.issuer_and_serial())).collect();
        } else if let Some(strict) = group.iter().find(|target| target.policy == Policy::EncryptOrRefuse) {
            return Err(Error::invalid(format!(
                "mail to {} must be encrypted, and cannot be for {}; send them a separate mail",
                strict.address,
                list(&addresses(&|target| target.key.is_none()))
            )));
        } else {
            sealing.protection = Protection::SignedOnly;
            sealing.without_certificate =
                addresses(&|target| target.key.is_none() && target.policy == Policy::EncryptOrSign);
        }
        sealing.signer = signer.filter(|_| !self.draft.is_signed());
        Ok(sealing)
    }

    /// A message that its sender's client has signed needs no key of theirs here.
    fn signer(&self) -> Result<Option<Signer>> {
        let author = self.draft.author()?;
        if let Some(user) = self.store.user(&author)?
            && let Some(credential) = user.current(Purpose::Sign, &self.trust)?
        {
            return Ok(Some(Signer {
                credential: credential.clone(),
                receiving: user.current(Purpose::Encrypt, &self.trust)?.map(|own| own.certificate.clone()),
                carried: user.published(&self.trust)?,
                advertises_gcm: self.options.advertise_gcm,
            }));
        }
        if self.draft.is_signed() { Ok(None) } else { Err(Error::NoSigningKey(author)) }
    }
}

/// Says what the copy gets, and why if that is less than encryption.
impl std::fmt::Display for Sealing {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self.protection, &self.without_certificate[..]) {
            (Protection::Encrypted, _) => f.write_str("signed and encrypted"),
            (Protection::SignedOnly, []) => f.write_str("signed only, not encrypted, by policy"),
            (Protection::SignedOnly, missing) => {
                write!(f, "signed only, not encrypted: no valid certificate for {}", list(missing))
            }
            (Protection::Plain, _) => f.write_str("neither signed nor encrypted"),
            (Protection::AlreadyEncrypted, _) => f.write_str("already encrypted, and left as it is"),
        }
    }
}
