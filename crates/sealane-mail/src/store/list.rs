use super::peers::{Peer, Standing};
use super::users::User;
use super::{PEERS, Store, USERS};
use crate::clock;
use crate::error::{Error, Result};
use crate::x509::{Certificate, Flaw, Purpose, Trust};

/// One certificate in a store, in words for people.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Listing {
    /// `user`, `peer` or `root`.
    pub role: &'static str,
    /// The address, or a root's name.
    pub name: String,
    /// Such as `RSA-3072`.
    pub key: String,
    /// `sign`, `encrypt`, `sign+encrypt` or `issue`.
    pub usage: &'static str,
    /// The last day on which it is valid, as `2030-12-31`.
    pub expires: String,
    /// Such as `current`, `old`, `trusted`, `pinned`, `offered`, `expired` or `revoked`.
    pub status: &'static str,
    /// SHA-256, in hex.
    pub fingerprint: String,
}

fn listing(role: &'static str, name: &str, certificate: &Certificate, status: &'static str) -> Listing {
    let usage = match (certificate.serves(Purpose::Sign), certificate.serves(Purpose::Encrypt)) {
        _ if role == "root" && certificate.is_ca => "issue",
        (true, true) => "sign+encrypt",
        (true, false) => "sign",
        (false, true) => "encrypt",
        (false, false) => "none",
    };
    let (key, expires) = (certificate.kind.to_string(), clock::calendar(certificate.not_after).date().to_string());
    Listing { role, name: name.to_owned(), key, usage, expires, status, fingerprint: certificate.fingerprint() }
}

fn flaw(trust: &Trust, certificate: &Certificate, issuers: &[Certificate]) -> Result<Option<Flaw>> {
    let purpose = if certificate.serves(Purpose::Sign) { Purpose::Sign } else { Purpose::Encrypt };
    Ok(trust.flaw(certificate, purpose, issuers)?)
}

impl Store {
    /// Users' certificates, then correspondents', then the roots; and why any of their files could not be read.
    #[doc(hidden)]
    pub fn list(&self) -> Result<(Vec<Listing>, Vec<Error>)> {
        let trust = self.trust(clock::now())?;
        let (mut listed, mut unread) = (Vec::new(), Vec::new());
        let users: Vec<User> =
            self.all(USERS)?.filter_map(|user| user.map_err(|error| unread.push(error)).ok()).collect();
        for user in &users {
            let current = user.published(&trust)?;
            for certificate in user.credentials.iter().rev().map(|own| &own.certificate) {
                let status = match flaw(&trust, certificate, &user.issuers)? {
                    None | Some(Flaw::UnknownIssuer) => {
                        if current.contains(certificate) {
                            "current"
                        } else {
                            "old"
                        }
                    }
                    Some(flaw) => flaw.as_str(),
                };
                listed.push(listing("user", user.address.as_str(), certificate, status));
            }
        }
        for peer in self.all::<Peer>(PEERS)?.filter_map(|peer| peer.map_err(|error| unread.push(error)).ok()) {
            let own = users.iter().filter(|user| user.address == peer.address).flat_map(|user| &user.credentials);
            let mut seen: Vec<_> = own.map(|own| &own.certificate.der).collect();
            // An offer may repeat a certificate that is believed.
            let (offers, believed): (Vec<_>, Vec<_>) =
                peer.sightings.iter().rev().partition(|found| !found.standing.is_believed());
            for sighting in believed.into_iter().chain(offers) {
                for certificate in &sighting.certificates {
                    let status = match (flaw(&trust, certificate, &sighting.issuers)?, sighting.standing) {
                        (_, Standing::Repeated) => continue,
                        _ if seen.contains(&&certificate.der) => continue,
                        (_, Standing::Offered) => "offered",
                        (None, _) => "trusted",
                        (Some(Flaw::UnknownIssuer), Standing::Imported) => "imported",
                        (Some(Flaw::UnknownIssuer), Standing::Pinned) => "pinned",
                        (Some(flaw), _) => flaw.as_str(),
                    };
                    seen.push(&certificate.der);
                    listed.push(listing("peer", peer.address.as_str(), certificate, status));
                }
            }
        }
        let status = |root: &Certificate| if root.not_after < trust.now { "expired" } else { "trusted" };
        listed.extend(trust.roots.iter().map(|root| listing("root", &root.name, root, status(root))));
        Ok((listed, unread))
    }
}
