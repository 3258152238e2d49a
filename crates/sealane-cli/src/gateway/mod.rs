//! `sealane gateway`.

mod args;
mod peers;
mod profiles;
mod routes;
mod store;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use sealane::Policy;
use sealane_http::internal::tls::ServerConfig;
use sealane_http::internal::{Gateway, GatewaySettings, Route, Routes, ServerOptions, Trust};

pub use self::args::GatewayArgs;
use self::peers::PeerFolder;
use self::profiles::Profiles;
use self::store::Store;
use crate::config::{self, Document};
use crate::failure::{Failure, Outcome};
use crate::output;
use crate::profile::Profile;
use crate::serve::own_keys::KeySource;
use crate::serve::process::Signals;
use crate::serve::reload::{self, Prompt, Reload, Report, Stamps, warn_if_differs};

/// A new store refuses what is dated before its start mark, which may lie a second or two ahead.
const STORE_WAIT: Duration = Duration::from_millis(2500);

/// What is made of the options and of the files that they name, keys and peers apart.
struct Plan {
    args: GatewayArgs,
    routes: Vec<Route>,
    profiles: Profiles,
    tls: Option<Arc<ServerConfig>>,
}

fn read_options(file: Option<&Path>) -> Outcome<(GatewayArgs, [Vec<Document>; 3])> {
    config::load(&["gateway"], file, ["route", "field", "partner"])
}

impl Plan {
    fn new(args: GatewayArgs, [route_tables, fields, partners]: &[Vec<Document>; 3]) -> Outcome<Self> {
        args.listen.address()?;
        let routes = routes::build(&args, route_tables)?;
        if !args.own.is_given() {
            return Err(Failure::usage("--key is needed: the gateway's private key file, as `sealane keygen` makes"));
        }
        if args.peers.is_none() && !routes.iter().any(|route| route.anonymous) && args.tls.client_ca.is_none() {
            return Err(Failure::usage("--peers is needed: a folder with each sender's NAME.pub"));
        }
        let profiles = Profiles::new(&args, &routes, fields, partners)?;
        Ok(Self { routes, profiles, tls: args.tls.load(&args.own.reader)?, args })
    }

    fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.args
            .process
            .config
            .iter()
            .chain(&self.profiles.files)
            .chain(self.args.tls.files())
            .chain(self.args.upstream_tls.files())
    }
}

/// All that a gateway has read.
struct Loaded {
    plan: Plan,
    stamps: Stamps,
    keys: KeySource,
    peers: PeerFolder,
}

impl Loaded {
    fn new(plan: Plan) -> Outcome<Self> {
        let (mut stamps, mut peers, mut report) = (Stamps::default(), PeerFolder::default(), Report::default());
        stamps.changed(plan.files());
        let keys = KeySource::open(&plan.args.own)?;
        plan.profiles.check_keys(&plan.args, &keys.keys)?;
        peers.refresh(plan.args.peers.as_deref(), &mut report);
        if !report.failures.is_empty() {
            return Err(Failure::usage(report.failures.iter().map(Failure::to_string).collect::<Vec<_>>().join("\n")));
        }
        for name in plan.routes.iter().flat_map(|route| route.peers.iter().flatten()) {
            if peers.peers.keys_of(name).is_none() {
                tracing::warn!(peer = name, "a route names a peer that is not in the peers folder");
            }
        }
        Ok(Self { plan, stamps, keys, peers })
    }

    fn settings(&self) -> GatewaySettings {
        let (args, mut policy) = (&self.plan.args, Policy::default());
        (policy.service, policy.skew) = (args.service.clone(), args.store.skew);
        policy.allow_anonymous = self.plan.routes.iter().any(|route| route.anonymous);
        GatewaySettings {
            trust: Trust { keys: self.keys.keys.clone(), peers: self.peers.peers.clone(), policy }.into(),
            profiles: self.plan.profiles.servers.clone(),
            routes: Routes::new(self.plan.routes.clone()),
            base_path: args.base_path.clone(),
            cors_origins: args.cors_origin.clone(),
            uploads: args.listen.uploads(),
        }
    }

    fn check(&self) -> Outcome {
        let runtime = crate::serve::process::runtime(1)?;
        let _entered = runtime.enter();
        self.plan.args.store.redis(&self.plan.args.own.reader)?;
        output::to_stdout(self.plan.routes.iter().map(|route| routes::describe(route) + "\n").collect::<String>())?;
        eprintln!("The gateway's options and files are in order; peers: {}.", self.peers.len());
        Ok(())
    }

    async fn serve(mut self) -> Outcome {
        let (signals, listen) = (Signals::catch()?, self.plan.args.listen.clone());
        let bound = listen.bind()?;
        let store = self.plan.args.store.open(&bound.address, &self.plan.args.own.reader)?;
        let (replay, has_keys, options) = (store.shared(), self.keys.is_reachable.clone(), listen.server_options());
        let gateway = Arc::new(Gateway::new(self.settings(), replay.clone()));
        options.tls.store(self.plan.tls.clone());
        tracing::info!(peers = self.peers.len(), routes = self.plan.routes.len(), "loaded");
        // The embedded store's mark is the present, which only a date in whole seconds can fall before.
        let must_wait = matches!(store, Store::Redis(_)) || self.plan.args.profile != [Profile::Lane];
        let reader = &mut self.plan.args.own.reader;
        reader.continue_unattended(&reader.clone());
        reload::start(Running { loaded: self, gateway: gateway.clone(), options: options.clone() })?;

        let started = Instant::now();
        while must_wait && !replay.is_ready() && started.elapsed() < STORE_WAIT {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        let readiness = move || match (replay.is_ready(), has_keys.load(Ordering::Relaxed)) {
            (false, _) => Err("the replay store is unavailable"),
            (_, false) => Err("the key worker is unavailable"),
            _ => Ok(()),
        };
        let served = listen.serve(bound, gateway, options, Arc::new(readiness), None, signals).await;
        served.and(store.close())
    }
}

impl GatewayArgs {
    pub fn run(self) -> Outcome {
        let (args, tables) = read_options(self.process.config.as_deref())?;
        args.process.start_logging();
        let loaded = Loaded::new(Plan::new(args, &tables)?)?;
        if loaded.plan.args.process.check {
            return loaded.check();
        }
        loaded.plan.args.process.runtime()?.block_on(loaded.serve())
    }
}

struct Running {
    loaded: Loaded,
    gateway: Arc<Gateway>,
    options: ServerOptions,
}

fn plan_again(running: &GatewayArgs) -> Outcome<Plan> {
    // `render > gateway.toml` empties the file first, and with flags for the rest that would open every route.
    if let Some(file) =
        running.process.config.as_ref().filter(|file| file.metadata().is_ok_and(|found| found.len() == 0))
    {
        return Err(Failure::usage(format!("{} is empty, as if it were still being written", file.display())));
    }
    let (mut args, tables) = read_options(running.process.config.as_deref())?;
    args.own.reader.continue_unattended(&running.own.reader);
    warn_if_differs(&running.listen, &mut args.listen);
    warn_if_differs(&running.store, &mut args.store);
    warn_if_differs(&running.process, &mut args.process);
    warn_if_differs(&running.own.worker, &mut args.own.worker);
    Plan::new(args, &tables)
}

impl Reload for Running {
    fn watched(&self) -> Vec<PathBuf> {
        let plan = &self.loaded.plan;
        plan.files().chain(plan.args.own.files()).chain(&plan.args.peers).cloned().collect()
    }

    fn reload(&mut self, prompt: Prompt, report: &mut Report) {
        let Loaded { plan, stamps, keys, peers } = &mut self.loaded;
        if prompt != Prompt::Tick {
            if (stamps.changed(plan.files()) || prompt == Prompt::Hangup)
                && let Some(new) = report.take(plan_again(&plan.args))
            {
                *plan = new;
                self.options.tls.store(plan.tls.clone());
            }
            peers.refresh(plan.args.peers.as_deref(), report);
        }
        let old_keys = keys.keys.clone();
        if keys.refresh(&plan.args.own, prompt, report)
            && report.take(plan.profiles.check_keys(&plan.args, &keys.keys)).is_none()
        {
            keys.keys = old_keys;
        }
        if report.changed {
            self.gateway.update(self.loaded.settings());
        }
    }
}
