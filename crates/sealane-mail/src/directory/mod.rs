//! Certificates over HTTP: `GET BASE/ADDRESS` gives a user's current ones as PEM, or 404.

mod client;
pub(crate) mod server;

use http::Uri;

use crate::error::{Error, Result};
use crate::store::peers::{Sighting, Standing};
use crate::x509::{Certificate, Purpose, Trust};
use crate::{Address, Store};

const MAX_CERTIFICATES: usize = 16;

/// Asks for an address's certificate, and keeps it if it leads to a trusted root. Returns whether it did.
///
/// Only a clear "no such user" or an answer with certificates in it counts as an answer. Anything else is an error,
/// so that a server that is down does not make mail go out unencrypted.
pub(crate) fn look_up(store: &Store, trust: &Trust, base: &Uri, address: &Address) -> Result<bool> {
    let failed = |cause: &dyn std::fmt::Display| Error::Lookup(format!("cannot look up {address} at {base}: {cause}"));
    let path = format!("{}/{}", base.path().trim_end_matches('/'), crate::store::escape(address));
    let Some(body) = client::get(base, &path).map_err(|error| failed(&error))? else { return Ok(false) };
    // Only PEM certificates are read: a locked key in the answer could cost minutes to try.
    let blocks = x509_parser::pem::Pem::iter_from_buffer(&body).map_while(|block| block.ok());
    let mut served: Vec<_> =
        blocks.take(MAX_CERTIFICATES).filter_map(|block| Certificate::parse(&block.contents)).collect();
    if served.is_empty() {
        return Err(failed(&"the answer holds no certificate"));
    }
    served.sort_by_key(|certificate| std::cmp::Reverse(certificate.not_before));
    for certificate in served.iter().filter(|found| found.addresses.contains(address) && found.serves(Purpose::Encrypt))
    {
        match trust.flaw(certificate, Purpose::Encrypt, &served)? {
            None => {
                let sighting = Sighting::new(Standing::Chained, trust.now, vec![certificate.clone()], &served, trust)?;
                store.learn(address, sighting)?;
                return Ok(true);
            }
            Some(flaw) => {
                tracing::warn!(%address, server = %base, flaw = flaw.as_str(), "a certificate that was looked up is not trusted")
            }
        }
    }
    Ok(false)
}
