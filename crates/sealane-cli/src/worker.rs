//! `sealane worker`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::{Args, ValueHint};
use sealane::Identity;
use sealane_http::internal::{Worker, bind_unix};

use crate::config::{self, required};
use crate::failure::{Context, Outcome};
use crate::keys::reader::KeyReader;
use crate::serve::process::{ProcessArgs, Signals};
use crate::serve::reload::{self, Prompt, Reload, Report, Stamps, warn_if_differs};

#[derive(Args)]
#[command(after_help = config::SOURCES)]
pub struct WorkerArgs {
    /// The Unix socket to listen on
    #[arg(long, value_name = "PATH", value_hint = ValueHint::FilePath)]
    socket: Option<PathBuf>,

    /// A private key file, or env:NAME; repeat it for several, the preferred one first
    #[arg(long, value_name = "KEY", value_hint = ValueHint::FilePath)]
    key: Vec<PathBuf>,

    /// A user who may connect, by name or id; repeat it for several [default: the worker's own]
    #[arg(long, value_name = "USER", value_parser = user_id)]
    allow_user: Vec<u32>,

    #[command(flatten)]
    reader: KeyReader,

    #[command(flatten)]
    process: ProcessArgs,
}

fn user_id(user: &str) -> Result<u32, &'static str> {
    let look_up = || {
        let users = std::fs::read_to_string("/etc/passwd").ok()?;
        users.lines().find(|line| line.split(':').next() == Some(user))?.split(':').nth(2)?.parse().ok()
    };
    user.parse().ok().or_else(look_up).ok_or("there is no such user in /etc/passwd; give the numeric id")
}

impl WorkerArgs {
    fn load(file: Option<&Path>) -> Outcome<Self> {
        Ok(config::load(&["worker"], file, [])?.0)
    }

    fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.key.iter().chain(&self.process.config).chain(&self.reader.passphrase_file)
    }

    fn identity(&self) -> Outcome<Identity> {
        required(self.key.first(), "key")?;
        self.reader.identity(&self.key)
    }

    fn users(&self) -> Vec<u32> {
        if self.allow_user.is_empty() { vec![rustix::process::geteuid().as_raw()] } else { self.allow_user.clone() }
    }

    pub fn run(self) -> Outcome {
        // Other processes of the same user can then neither trace this one nor read its memory.
        #[cfg(target_os = "linux")]
        rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)
            .or_failed("cannot shield the worker's memory")?;
        let (args, mut stamps) = (Self::load(self.process.config.as_deref())?, Stamps::default());
        args.process.start_logging();
        let socket = required(args.socket.as_ref(), "socket")?.clone();
        stamps.changed(args.files());
        let worker = Arc::new(Worker::new(args.identity()?, args.users()));
        if args.process.check {
            eprintln!("The worker's options and files are in order.");
            return Ok(());
        }
        args.process.runtime()?.block_on(async {
            let signals = Signals::catch()?;
            // Other users must be able to connect at all; the worker then asks the kernel who they are.
            let mode = if args.allow_user.is_empty() { 0o600 } else { 0o666 };
            let bound = bind_unix(&socket, mode).and_then(|(socket, file)| Ok((socket.listen(1024)?, file)));
            let (listener, _file) = bound.or_failed(format_args!("cannot listen on {}", socket.display()))?;
            reload::start(Running { args, stamps, worker: worker.clone() })?;
            tracing::info!(address = %format_args!("unix:{}", socket.display()), "listening");
            worker.serve(listener, signals.stopped()).await;
            Ok(())
        })
    }
}

struct Running {
    args: WorkerArgs,
    stamps: Stamps,
    worker: Arc<Worker>,
}

impl Reload for Running {
    fn watched(&self) -> Vec<PathBuf> {
        self.args.files().cloned().collect()
    }

    fn reload(&mut self, prompt: Prompt, report: &mut Report) {
        if prompt == Prompt::Tick || !(self.stamps.changed(self.args.files()) || prompt == Prompt::Hangup) {
            return;
        }
        let read = WorkerArgs::load(self.args.process.config.as_deref()).and_then(|mut args| {
            args.reader.continue_unattended(&self.args.reader);
            warn_if_differs(&self.args.socket, &mut args.socket);
            warn_if_differs(&self.args.process, &mut args.process);
            self.worker.update(args.identity()?, args.users());
            Ok(args)
        });
        if let Some(args) = report.take(read) {
            self.args = args;
        }
    }
}
