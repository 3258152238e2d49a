//! Path building and validation (RFC 5280 section 6, RFC 8550 section 4).

use std::io;

use super::{Certificate, Purpose, Revocations};
use crate::Address;
use crate::crypto::Hash;

/// The most certificates in a chain.
pub(super) const MAX_LENGTH: usize = 8;
/// Certificates that all name one another could otherwise make the search take for ever.
const MAX_SIGNATURE_CHECKS: usize = 32;

/// Why a certificate is not to be relied on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Flaw {
    /// No chain reaches a trusted root, and nothing else is wrong with the certificate itself.
    UnknownIssuer,
    Expired,
    NotYetValid,
    Revoked,
    KeyUsage,
    /// An issuer was not allowed to issue it.
    Constraints,
    UnknownExtension,
    /// A short key or SHA-1, in it or above it.
    Weak,
}

impl Flaw {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::UnknownIssuer => "unknown-issuer",
            Self::Expired => "expired",
            Self::NotYetValid => "not-yet-valid",
            Self::Revoked => "revoked",
            Self::KeyUsage => "key-usage",
            Self::Constraints => "constraints",
            Self::UnknownExtension => "unknown-extension",
            Self::Weak => "weak-certificate",
        }
    }
}

/// What a store believes, at one moment.
pub(crate) struct Trust {
    pub roots: Vec<Certificate>,
    pub intermediates: Vec<Certificate>,
    pub revocations: Revocations,
    pub now: i64,
}

/// A certificate, and the digest with which the next in its path signed it.
type Link<'a> = (&'a Certificate, Option<Hash>);

/// The issuers between a certificate and a trusted root, or why there is no such path.
type Found = Result<Vec<Certificate>, Flaw>;

impl Trust {
    /// `None` if the certificate may serve `purpose` under a trusted root. `carried` are issuers that came with it.
    pub fn flaw(
        &self,
        certificate: &Certificate,
        purpose: Purpose,
        carried: &[Certificate],
    ) -> io::Result<Option<Flaw>> {
        Ok(self.path(certificate, purpose, carried)?.err())
    }

    fn path(&self, certificate: &Certificate, purpose: Purpose, carried: &[Certificate]) -> io::Result<Found> {
        if let Some(flaw) = self.own_flaw(certificate)? {
            return Ok(Err(flaw));
        }
        if !certificate.serves(purpose) {
            return Ok(Err(Flaw::KeyUsage));
        }
        self.search(&mut vec![(certificate, None)], carried, &mut { MAX_SIGNATURE_CHECKS })
    }

    /// The issuers to store with a certificate: its verified path, or without one, those of `carried` whose
    /// signatures lead up from it. Names alone never do, since anyone can add certificates to a signed mail.
    pub fn issuers_of(&self, certificate: &Certificate, carried: &[Certificate]) -> io::Result<Vec<Certificate>> {
        let purpose = if certificate.serves(Purpose::Sign) { Purpose::Sign } else { Purpose::Encrypt };
        Ok(self.path(certificate, purpose, carried)?.unwrap_or_else(|_| {
            let above = |below: &Certificate| {
                let named = carried.iter().filter(|found| !below.is_self_issued() && below.names_as_issuer(found));
                named.take(MAX_SIGNATURE_CHECKS / MAX_LENGTH).find(|found| below.signed_by(found).is_some()).cloned()
            };
            std::iter::successors(above(certificate), above).take(MAX_LENGTH).collect()
        }))
    }

    /// Whether it may serve `purpose` if the user vouches for it.
    pub fn tolerates(&self, certificate: &Certificate, purpose: Purpose, carried: &[Certificate]) -> io::Result<bool> {
        Ok(matches!(self.flaw(certificate, purpose, carried)?, None | Some(Flaw::UnknownIssuer)))
    }

    fn own_flaw(&self, certificate: &Certificate) -> io::Result<Option<Flaw>> {
        Ok(Some(match () {
            _ if self.revocations.has(certificate)? => Flaw::Revoked,
            _ if certificate.kind.is_weak() => Flaw::Weak,
            _ if self.now > certificate.not_after => Flaw::Expired,
            _ if self.now < certificate.not_before => Flaw::NotYetValid,
            _ if !certificate.is_understood => Flaw::UnknownExtension,
            _ => return Ok(None),
        }))
    }

    fn search<'a>(
        &'a self,
        path: &mut Vec<Link<'a>>,
        carried: &'a [Certificate],
        budget: &mut usize,
    ) -> io::Result<Found> {
        let (last, place) = (path[path.len() - 1].0, path.len() - 1);
        if self.roots.contains(last) {
            path[place].1 = None;
            let between = path[..place].iter().skip(1).map(|(issuer, _)| (*issuer).clone());
            return Ok(self.path_flaw(path)?.map_or_else(|| Ok(between.collect()), Err));
        }
        let mut flaw = Flaw::UnknownIssuer;
        for issuer in self.roots.iter().chain(&self.intermediates).chain(carried) {
            let is_new = || path.iter().all(|(seen, _)| *seen != issuer);
            if path.len() == MAX_LENGTH || *budget == 0 || !last.names_as_issuer(issuer) || !is_new() {
                continue;
            }
            *budget -= 1;
            let Some(hash) = last.signed_by(issuer) else { continue };
            path[place].1 = Some(hash);
            path.push((issuer, None));
            let found = self.search(path, carried, budget)?;
            path.pop();
            match found {
                Ok(issuers) => return Ok(Ok(issuers)),
                Err(found) if flaw == Flaw::UnknownIssuer => flaw = found,
                Err(_) => {}
            }
        }
        Ok(Err(flaw))
    }

    fn path_flaw(&self, path: &[Link<'_>]) -> io::Result<Option<Flaw>> {
        for (place, (issuer, _)) in path.iter().enumerate().skip(1) {
            if let Some(flaw) = self.own_flaw(issuer)? {
                return Ok(Some(flaw));
            }
            let is_old_root = issuer.is_version_1 && issuer.is_self_issued() && place == path.len() - 1;
            let between = path[1..place].iter().filter(|(below, _)| !below.is_self_issued()).count();
            let may_issue = (issuer.is_ca || is_old_root) && issuer.may_sign_certificates() && issuer.is_for_mail;
            if !may_issue
                || issuer.path_length.is_some_and(|most| between > most as usize)
                || !permits(issuer, path[0].0)
            {
                return Ok(Some(Flaw::Constraints));
            }
        }
        Ok(path.iter().any(|(_, hash)| *hash == Some(Hash::Sha1)).then_some(Flaw::Weak))
    }
}

fn permits(issuer: &Certificate, leaf: &Certificate) -> bool {
    fn within<T>(permitted: &[T], excluded: &[T], matches: impl Fn(&T) -> bool) -> bool {
        (permitted.is_empty() || permitted.iter().any(&matches)) && !excluded.iter().any(&matches)
    }
    let (permitted, excluded) = (&issuer.permitted, &issuer.excluded);
    let address_is_within = |address: &Address| {
        within(&permitted.addresses, &excluded.addresses, |pattern| match pattern.as_bytes() {
            [] => true,
            [b'.', ..] => address.domain().ends_with(pattern),
            _ => address.as_str() == pattern || address.domain() == pattern,
        })
    };
    leaf.addresses.iter().all(address_is_within)
        && (leaf.attributes.is_empty()
            || within(&permitted.subjects, &excluded.subjects, |base| leaf.attributes.starts_with(base)))
}
