//! rustls configurations, from files that the project's one key loader has read.

use std::sync::{Arc, LazyLock};

use rustls::RootCertStore;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
pub use rustls::{ClientConfig, ServerConfig};

/// A certificate chain, its end first, and the private key as PKCS#8.
pub struct Credentials {
    pub chain: Vec<Vec<u8>>,
    pub key: zeroize::Zeroizing<Vec<u8>>,
}

impl Credentials {
    fn parts(&self) -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
        (self.chain.iter().cloned().map(Into::into).collect(), PrivateKeyDer::Pkcs8(self.key.to_vec().into()))
    }
}

fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

fn alpn() -> Vec<Vec<u8>> {
    vec![b"h2".to_vec(), b"http/1.1".to_vec()]
}

fn roots(certificates: &[Vec<u8>]) -> Result<Arc<RootCertStore>, String> {
    let mut roots = RootCertStore::empty();
    for der in certificates {
        roots.add(der.clone().into()).map_err(|error| format!("a CA certificate cannot be used: {error}"))?;
    }
    Ok(roots.into())
}

fn explain(error: rustls::Error) -> String {
    match error {
        rustls::Error::InconsistentKeys(_) => "the TLS certificate is not that of the TLS key".into(),
        other => format!("the TLS certificate or key cannot be used: {other}"),
    }
}

/// With `own_ca`, only those certificates are trusted; without, the system's are.
pub fn client_config(
    own_ca: Option<&[Vec<u8>]>,
    credentials: Option<&Credentials>,
) -> Result<Arc<ClientConfig>, String> {
    static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        roots.into()
    });
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(explain)?
        .with_root_certificates(own_ca.map_or_else(|| Ok(SYSTEM_ROOTS.clone()), roots)?);
    let mut config = match credentials.map(Credentials::parts) {
        Some((chain, key)) => builder.with_client_auth_cert(chain, key).map_err(explain)?,
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = alpn();
    Ok(config.into())
}

/// With `client_ca`, every caller must show a certificate under it.
pub fn server_config(credentials: &Credentials, client_ca: Option<&[Vec<u8>]>) -> Result<Arc<ServerConfig>, String> {
    let verifier = match client_ca {
        Some(ca) => {
            WebPkiClientVerifier::builder_with_provider(roots(ca)?, provider()).build().map_err(|e| e.to_string())?
        }
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let (chain, key) = credentials.parts();
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_client_cert_verifier(verifier).with_single_cert(chain, key))
        .map_err(explain)?;
    config.alpn_protocols = alpn();
    Ok(config.into())
}
