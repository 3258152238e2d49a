//! A server's private keys: from files, or in the worker.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use clap::{Args, ValueHint};
use sealane_http::internal::{OwnKeys, WorkerClient};

use super::reload::{Prompt, Report, Stamps};
use crate::failure::{Context, Failure, Outcome};
use crate::keys::reader::KeyReader;

#[derive(Args, Clone)]
pub struct OwnKeyArgs {
    /// Your private key file, or env:NAME; repeat it for several, the preferred one first
    #[arg(long, value_name = "KEY", value_hint = ValueHint::FilePath, display_order = 2)]
    pub key: Vec<PathBuf>,

    /// Use the keys in the `sealane worker` on this socket, and load none
    #[arg(long, value_name = "SOCKET", value_hint = ValueHint::FilePath)]
    pub worker: Option<PathBuf>,

    #[command(flatten)]
    pub reader: KeyReader,
}

impl OwnKeyArgs {
    pub fn is_given(&self) -> bool {
        !self.key.is_empty() || self.worker.is_some()
    }

    /// For a command that does not stay to wait for a worker.
    pub fn read_once(&self) -> Outcome<OwnKeys> {
        let source = KeySource::open(self)?;
        if let Some(remote) = source.remote.filter(|remote| remote.listed.is_empty()) {
            remote.client.list().or_failed("worker-unavailable")?;
        }
        Ok(source.keys)
    }

    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.key.iter().chain(&self.reader.passphrase_file)
    }
}

struct Remote {
    client: Arc<WorkerClient>,
    listed: Vec<u8>,
}

/// The current keys, and what is needed to notice new ones.
pub struct KeySource {
    pub keys: OwnKeys,
    /// False while the worker does not answer.
    pub is_reachable: Arc<AtomicBool>,
    stamps: Stamps,
    remote: Option<Remote>,
}

impl KeySource {
    /// A worker that is not up yet is no error: it is asked again and again.
    pub fn open(args: &OwnKeyArgs) -> Outcome<Self> {
        if !args.key.is_empty() && args.worker.is_some() {
            return Err(Failure::usage("--key and --worker exclude each other: with a worker, only it loads keys"));
        }
        let remote = args.worker.clone().map(|socket| Remote { client: WorkerClient::new(socket), listed: Vec::new() });
        let keys = OwnKeys { is_remote: remote.is_some(), ..OwnKeys::default() };
        let mut source = Self { keys, is_reachable: Arc::new(true.into()), stamps: Stamps::default(), remote };
        let mut report = Report::default();
        source.refresh(args, Prompt::Files, &mut report);
        report.failures.pop().map_or(Ok(source), Err)
    }

    /// Gives whether the keys have changed.
    pub fn refresh(&mut self, args: &OwnKeyArgs, prompt: Prompt, report: &mut Report) -> bool {
        let identity = match &mut self.remote {
            None if prompt == Prompt::Tick || !self.stamps.changed(args.files()) => return false,
            None => args.reader.identity(&args.key),
            Some(remote) => {
                let listed = remote.client.list();
                match (self.is_reachable.swap(listed.is_ok(), Ordering::Relaxed), &listed) {
                    (true, Err(cause)) => tracing::error!(%cause, "the key worker is unavailable"),
                    (false, Ok(_)) => tracing::info!("the key worker is back"),
                    _ => {}
                }
                let Some(listed) = listed.ok().filter(|listed| *listed != remote.listed) else { return false };
                remote.listed = listed;
                remote.client.identity(&remote.listed).or_failed("the worker's list of keys")
            }
        };
        report.take(identity).map(|identity| self.keys.identity = identity).is_some()
    }
}
