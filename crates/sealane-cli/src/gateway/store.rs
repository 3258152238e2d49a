//! Which replay store a gateway uses.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::{Args, ValueHint, value_parser};
use sealane::internal::append_pem;
use sealane_http::internal::ListenAddress;
use sealane_http::{EmbeddedStore, RedisOptions, RedisStore, ReplayStore, StoreOptions};
use zeroize::Zeroizing;

use crate::config::values::positive_duration;
use crate::failure::{Context, Outcome};
use crate::keys::reader::{KeyReader, read_passphrase};
use crate::serve::process::state_folder;
use crate::serve::tls::credentials;

/// A change to any of these needs a restart.
#[derive(Args, Clone, PartialEq)]
#[command(next_help_heading = "Replay check")]
pub struct StoreArgs {
    /// A folder for one gateway, or a redis:// URL that several share [default: a folder under --state-dir]
    #[arg(long, value_name = "DIR|URL", value_hint = ValueHint::DirPath)]
    replay_store: Option<String>,

    /// Where state is kept [default: $XDG_STATE_HOME/sealane]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    state_dir: Option<PathBuf>,

    /// How far a sender's clock may be from the gateway's
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = positive_duration)]
    pub skew: Duration,

    /// Requests remembered for each peer, and for all anonymous senders together
    #[arg(long, value_name = "N", default_value_t = StoreOptions::default().quota, value_parser = value_parser!(u32).range(1..))]
    replay_quota: u32,

    /// A file whose first line is Redis's password
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    redis_password_file: Option<PathBuf>,

    /// For rediss://, trust only these CAs in place of the system's
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    redis_ca: Option<PathBuf>,

    /// Show Redis this client certificate chain
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    redis_cert: Option<PathBuf>,

    /// Its private key, if that is not in the same file
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    redis_key: Option<PathBuf>,
}

pub enum Store {
    Embedded(Arc<EmbeddedStore>),
    Redis(Arc<RedisStore>),
}

impl Store {
    pub fn shared(&self) -> Arc<dyn ReplayStore> {
        match self {
            Self::Embedded(store) => store.clone(),
            Self::Redis(store) => store.clone(),
        }
    }

    pub fn close(&self) -> Outcome {
        match self {
            Self::Embedded(store) => store.close().or_failed("cannot force the replay store to disk"),
            Self::Redis(_) => Ok(()),
        }
    }
}

fn pem(label: &str, blocks: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut text = String::with_capacity(16 * 1024);
    blocks.iter().for_each(|der| append_pem(&mut text, label, der.as_ref()));
    text.into_bytes()
}

impl StoreArgs {
    fn options(&self) -> StoreOptions {
        let mut options = StoreOptions::default();
        (options.skew, options.quota) = (self.skew, self.replay_quota);
        options
    }

    /// None if the store is a folder. Nothing is connected until the runtime runs.
    pub fn redis(&self, reader: &KeyReader) -> Outcome<Option<RedisStore>> {
        let Some(url) = self.replay_store.as_ref().filter(|store| store.contains("://")) else { return Ok(None) };
        if url.contains('@') && std::env::args_os().any(|argument| argument.to_string_lossy().ends_with(url)) {
            tracing::warn!("other users can see a password on the command line; use --redis-password-file");
        }
        let mut options = RedisOptions::default();
        options.store = self.options();
        options.password = self.redis_password_file.as_deref().map(read_passphrase).transpose()?;
        options.ca_pem =
            self.redis_ca.as_ref().map(|ca| Ok(pem("CERTIFICATE", &reader.certificates(ca)?))).transpose()?;
        options.client_pem = credentials(self.redis_cert.as_deref(), self.redis_key.as_deref(), reader)?
            .map(|own| (pem("CERTIFICATE", &own.chain), Zeroizing::new(pem("PRIVATE KEY", &[own.key]))));
        RedisStore::connect(url, options).map(Some).or_usage("--replay-store")
    }

    pub fn open(&self, address: &ListenAddress, reader: &KeyReader) -> Outcome<Store> {
        if let Some(redis) = self.redis(reader)? {
            return Ok(Store::Redis(redis.into()));
        }
        let folder = match &self.replay_store {
            Some(folder) => folder.into(),
            None => state_folder(self.state_dir.as_ref())?.join("replay").join(folder_name(address)),
        };
        let store = EmbeddedStore::open(&folder, self.options());
        let store =
            store.or_failed(format_args!("cannot use {} as the replay store (--replay-store)", folder.display()))?;
        tracing::info!(?folder, "the replay store is embedded");
        Ok(Store::Embedded(store.into()))
    }
}

/// A gateway finds its store again by its address, so this name can never change.
fn folder_name(address: &ListenAddress) -> String {
    match address {
        ListenAddress::Tcp(address) => address.to_string().replace(':', "-"),
        ListenAddress::Unix(path) => {
            let path = std::path::absolute(path).unwrap_or_else(|_| path.clone());
            format!(
                "unix-{}",
                hex::encode(&sealane::internal::hash::sha256(&[path.as_os_str().as_encoded_bytes()])[..8])
            )
        }
    }
}
