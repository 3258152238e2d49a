//! The TLS options of both sides of a hop.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use clap::{Args, ValueHint};
use sealane::KeyEntry;
use sealane_http::internal::tls::{self, ClientConfig, Credentials, ServerConfig};
use sealane_http::internal::{HttpVersion, UpstreamOptions};

use crate::failure::{Context, Failure, Outcome};
use crate::keys::reader::KeyReader;

/// The key may be in the certificate's file, as in PKCS#12.
pub fn credentials(certificate: Option<&Path>, key: Option<&Path>, reader: &KeyReader) -> Outcome<Option<Credentials>> {
    let Some(certificate) = certificate else {
        return key.map_or(Ok(None), |key| {
            Err(Failure::usage(format!("{} is given without its certificate", key.display())))
        });
    };
    let key_source = key.unwrap_or(certificate);
    let file = reader.unlocked(key_source)?;
    let entry = file.entries().find(|entry| entry.secret().is_some());
    let key =
        entry.and_then(KeyEntry::secret).ok_or("it holds no private key for TLS").or_usage(key_source.display())?;
    let mut chain = reader.certificates(certificate)?;
    // PKCS#12 keeps no order, and TLS wants the key's own certificate first.
    chain.sort_by_key(|der| Some(&der[..]) != entry.and_then(|entry| entry.public().certificate()));
    Ok(Some(Credentials { chain, key: key.to_pkcs8() }))
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "TLS")]
pub struct ListenTlsArgs {
    /// Serve HTTPS with this certificate chain
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    tls_cert: Option<PathBuf>,

    /// Its private key, if that is not in the same file
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    tls_key: Option<PathBuf>,

    /// Demand of each caller a client certificate under one of these CAs
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub client_ca: Option<PathBuf>,
}

impl ListenTlsArgs {
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.tls_cert, &self.tls_key, &self.client_ca].into_iter().flatten()
    }

    pub fn load(&self, reader: &KeyReader) -> Outcome<Option<Arc<ServerConfig>>> {
        let client_ca = self.client_ca.as_deref().map(|file| reader.certificates(file)).transpose()?;
        match credentials(self.tls_cert.as_deref(), self.tls_key.as_deref(), reader)? {
            Some(own) => tls::server_config(&own, client_ca.as_deref()).map(Some).map_err(Failure::usage),
            None if client_ca.is_some() => Err(Failure::usage("--client-ca needs --tls-cert")),
            None => Ok(None),
        }
    }
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "TLS")]
pub struct UpstreamTlsArgs {
    /// For an https upstream, trust only these CAs in place of the system's
    #[arg(long, alias = "cacert", value_name = "FILE", value_hint = ValueHint::FilePath)]
    upstream_ca: Option<PathBuf>,

    /// Show the upstream this client certificate chain
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub upstream_cert: Option<PathBuf>,

    /// Its private key, if that is not in the same file
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    upstream_key: Option<PathBuf>,

    /// Speak HTTP/2 to an http upstream; over TLS it is negotiated
    #[arg(long)]
    upstream_http2: bool,

    /// Speak HTTP/1.1 to an https upstream, which takes more connections and less CPU than HTTP/2
    #[arg(long)]
    upstream_http1: bool,
}

impl UpstreamTlsArgs {
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.upstream_ca, &self.upstream_cert, &self.upstream_key].into_iter().flatten()
    }

    pub fn options(&self, reader: &KeyReader, timeout: Duration) -> Outcome<UpstreamOptions> {
        let version = match (self.upstream_http1, self.upstream_http2) {
            (true, true) => return Err(Failure::usage("give --upstream-http1 or --upstream-http2, not both")),
            (true, false) => HttpVersion::Http1,
            (false, true) => HttpVersion::Http2,
            (false, false) => HttpVersion::Usual,
        };
        Ok(UpstreamOptions { tls: self.load(reader)?, version, timeout })
    }

    /// None if nothing differs from the defaults.
    fn load(&self, reader: &KeyReader) -> Outcome<Option<Arc<ClientConfig>>> {
        if self.files().next().is_none() {
            return Ok(None);
        }
        let ca = self.upstream_ca.as_deref().map(|file| reader.certificates(file)).transpose()?;
        let own = credentials(self.upstream_cert.as_deref(), self.upstream_key.as_deref(), reader)?;
        tls::client_config(ca.as_deref(), own.as_ref()).map(Some).map_err(Failure::usage)
    }
}
