//! `sealane proxy`.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use clap::{Args, value_parser};
use sealane_http::internal::tls::ServerConfig;
use sealane_http::internal::{Endpoint, ListenAddress, OwnKeys, Proxy, ProxySettings, ServerOptions, WireLog};

use crate::config::{self, required, values};
use crate::failure::{Failure, Outcome};
use crate::sender::SenderArgs;
use crate::serve::ListenArgs;
use crate::serve::own_keys::KeySource;
use crate::serve::process::{ProcessArgs, Signals};
use crate::serve::reload::{self, Prompt, Reload, Report, Stamps, warn_if_differs};
use crate::serve::tls::ListenTlsArgs;

#[derive(Args)]
#[command(after_help = config::SOURCES)]
pub struct ProxyArgs {
    /// The gateway's base URL. Sealed requests go to its path, which is not added to the caller's
    #[arg(long, value_name = "URL", display_order = 1)]
    upstream: Option<Endpoint>,

    /// Listen beyond loopback, though whoever can connect then sends in your name
    #[arg(long)]
    allow_remote: bool,

    /// A name besides localhost that callers put into Host
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,

    /// The origin of a web page that may use the proxy
    #[arg(long, value_name = "ORIGIN", value_parser = values::origin)]
    allow_origin: Vec<String>,

    /// Keep the last N exchanges as they crossed the wire, for /wire on --admin unix:PATH
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1000), help_heading = "Operation")]
    keep_wire: Option<u16>,

    #[command(flatten)]
    listen: ListenArgs,

    #[command(flatten)]
    sender: SenderArgs,

    #[command(flatten)]
    tls: ListenTlsArgs,

    #[command(flatten)]
    process: ProcessArgs,
}

impl ProxyArgs {
    fn load(file: Option<&Path>) -> Outcome<Self> {
        let (mut args, [fields]) = config::load::<Self, 1>(&["proxy"], file, ["field"])?;
        args.sender.read_rules(&fields)?;
        Ok(args)
    }

    fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.process.config.iter().chain(self.sender.files()).chain(self.tls.files())
    }

    fn wire_log(&self) -> Outcome<Option<Arc<WireLog>>> {
        if self.keep_wire.is_some() && !matches!(self.listen.admin, Some(ListenAddress::Unix(_))) {
            return Err(Failure::usage(
                "--keep-wire needs --admin unix:PATH: it shows tokens and whatever a profile leaves unsealed, \
                 and any user of this machine can reach a port",
            ));
        }
        Ok(self.keep_wire.map(|count| WireLog::new(count.into()).into()))
    }

    fn build(
        &self,
        keys: &OwnKeys,
        wire_log: Option<Arc<WireLog>>,
    ) -> Outcome<(ProxySettings, Option<Arc<ServerConfig>>)> {
        let address = self.listen.address()?;
        if !address.is_local() && !self.allow_remote {
            return Err(Failure::usage(format!(
                "the proxy signs for whoever reaches it, and {address} is open to other machines; \
                 listen on 127.0.0.1 or a Unix socket, or add --allow-remote"
            )));
        }
        let without_port =
            |name: &String| name.parse::<http::uri::Authority>().map_or(name.clone(), |a| a.host().into());
        let settings = ProxySettings {
            client: self.sender.client(required(self.upstream.as_ref(), "upstream")?, keys, wire_log)?,
            uploads: self.listen.uploads(),
            allowed_hosts: self.allow_host.iter().map(without_port).collect(),
            allowed_origins: self.allow_origin.clone(),
            is_remote: !address.is_local(),
        };
        Ok((settings, self.tls.load(&self.sender.own.reader)?))
    }

    pub fn run(self) -> Outcome {
        let mut stamps = Stamps::default();
        let mut args = Self::load(self.process.config.as_deref())?;
        args.process.start_logging();
        stamps.changed(args.files());
        let keys = KeySource::open(&args.sender.own)?;
        let wire_log = args.wire_log()?;
        let (settings, tls) = args.build(&keys.keys, wire_log.clone())?;
        if args.process.check {
            eprintln!("The proxy's options and files are in order.");
            return Ok(());
        }
        args.process.runtime()?.block_on(async {
            let (signals, listen) = (Signals::catch()?, args.listen.clone());
            let (proxy, options, has_keys) =
                (Arc::new(Proxy::new(settings)), listen.server_options(), keys.is_reachable.clone());
            options.tls.store(tls);
            let readiness =
                move || has_keys.load(Ordering::Relaxed).then_some(()).ok_or("the key worker is unavailable");
            args.sender.own.reader.continue_unattended(&args.sender.own.reader.clone());
            reload::start(Running {
                args,
                stamps,
                keys,
                proxy: proxy.clone(),
                options: options.clone(),
                wire_log: wire_log.clone(),
            })?;
            listen.serve(listen.bind()?, proxy, options, Arc::new(readiness), wire_log, signals).await
        })
    }
}

struct Running {
    args: ProxyArgs,
    stamps: Stamps,
    keys: KeySource,
    proxy: Arc<Proxy>,
    options: ServerOptions,
    wire_log: Option<Arc<WireLog>>,
}

impl Running {
    fn apply(&self, args: &ProxyArgs) -> Outcome {
        let (settings, tls) = args.build(&self.keys.keys, self.wire_log.clone())?;
        self.proxy.update(settings);
        self.options.tls.store(tls);
        Ok(())
    }

    fn read_again(&self) -> Outcome<ProxyArgs> {
        let mut args = ProxyArgs::load(self.args.process.config.as_deref())?;
        args.sender.own.reader.continue_unattended(&self.args.sender.own.reader);
        warn_if_differs(&self.args.listen, &mut args.listen);
        warn_if_differs(&self.args.keep_wire, &mut args.keep_wire);
        warn_if_differs(&self.args.process, &mut args.process);
        warn_if_differs(&self.args.sender.own.worker, &mut args.sender.own.worker);
        self.apply(&args).map(|()| args)
    }
}

impl Reload for Running {
    fn watched(&self) -> Vec<PathBuf> {
        self.args.files().chain(self.args.sender.own.files()).cloned().collect()
    }

    fn reload(&mut self, prompt: Prompt, report: &mut Report) {
        if prompt != Prompt::Tick
            && (self.stamps.changed(self.args.files()) || prompt == Prompt::Hangup)
            && let Some(args) = report.take(self.read_again())
        {
            self.args = args;
        }
        if self.keys.refresh(&self.args.sender.own, prompt, report) {
            report.take(self.apply(&self.args));
        }
    }
}
