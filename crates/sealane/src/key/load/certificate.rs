//! Decides which certificates in a file speak for its owner.

use der::{Decode, Encode};
use x509_cert::certificate::{CertificateInner, Raw};
use x509_cert::ext::pkix::BasicConstraints;

use super::Loader;
use crate::key::{KeyError, PublicKey};

/// Real certificates break RFC 5280 in ways that do not matter here, such as long serial numbers.
type Certificate = CertificateInner<Raw>;

impl Loader<'_> {
    /// A bundle's issuers never become keys of the identity: a CA could otherwise send as the peer, or be sealed to.
    /// Nor do other people's certificates beside one's own key.
    pub(super) fn take_keys_from_certificates(&mut self) -> Result<(), KeyError> {
        let ders = self.file.certificates.clone();
        let parsed =
            ders.iter().map(|der| Certificate::from_der(der)).collect::<Result<Vec<_>, _>>().map_err(|_| {
                KeyError::invalid("it has a damaged certificate, or a request or revocation list in place of one")
            })?;
        let has_own_keys = !self.file.entries.is_empty() || !self.file.skipped.is_empty();
        for (der, certificate) in ders.iter().zip(&parsed) {
            let spki = certificate.tbs_certificate().subject_public_key_info().to_der().unwrap_or_default();
            let key = PublicKey::from_spki(&spki);
            let id = key.as_ref().map(PublicKey::id).ok();
            if let Some(entry) = self.file.entries.iter_mut().find(|entry| Some(entry.public.id()) == id) {
                if entry.public.certificate().is_none() {
                    entry.update_public(|key| key.with_certificate(der));
                }
            } else if !has_own_keys && !is_issuer(certificate, &parsed) {
                self.add(key.map(|key| key.with_certificate(der)))?;
            }
        }
        if !parsed.is_empty() && self.file.entries.is_empty() && self.file.skipped.is_empty() && !self.file.still_locked
        {
            return Err(KeyError::invalid("it holds only CA certificates; give the certificate of the peer itself"));
        }
        Ok(())
    }
}

fn is_issuer(certificate: &Certificate, bundle: &[Certificate]) -> bool {
    let this = certificate.tbs_certificate();
    let mut others = bundle.iter().map(Certificate::tbs_certificate).filter(|other| other.subject() != this.subject());
    // `openssl req -x509` marks every self-signed certificate as a CA, so that mark counts only beside others.
    let is_ca = matches!(this.get_extension::<BasicConstraints>(), Ok(Some((_, constraints))) if constraints.ca);
    others.any(|other| is_ca || other.issuer() == this.subject())
}
