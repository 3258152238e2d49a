//! What the gateway, the proxy and the worker share: options, logging, signals, reloading and the admin port.

pub mod own_keys;
pub mod process;
pub mod reload;
pub mod tls;

use std::future::{pending, ready};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use clap::{Args, value_parser};
use sealane_http::Body;
use sealane_http::internal::{
    Bound, Handler, ListenAddress, ServerOptions, UploadLimits, WireLog, admin_answer, serve,
};

use self::process::Signals;
use crate::config::required;
use crate::config::values::{duration, positive_duration};
use crate::failure::{Context, Outcome};

/// A change to any of these needs a restart.
#[derive(Args, Clone, PartialEq)]
pub struct ListenArgs {
    /// Where to listen: HOST:PORT, a port on loopback, or unix:PATH
    #[arg(long, value_name = "ADDR", display_order = 0)]
    pub listen: Option<ListenAddress>,

    /// Serve /health, /ready and /metrics here; a port alone is on loopback
    #[arg(long, value_name = "ADDR", help_heading = "Operation")]
    pub admin: Option<ListenAddress>,

    /// The mode of a Unix socket, in octal
    #[arg(long, value_name = "MODE", default_value = "600", value_parser = socket_mode, help_heading = "Operation")]
    pub socket_mode: u32,

    /// Connections from callers; more are refused
    #[arg(long, value_name = "N", default_value = "20000", value_parser = value_parser!(u32).range(1..), help_heading = "Limits")]
    pub max_connections: u32,

    /// How long a caller may be idle, stall an upload, or not read
    #[arg(long, value_name = "TIME", default_value = "75s", value_parser = positive_duration, help_heading = "Limits")]
    pub idle_timeout: Duration,

    /// How long one upload may take in all
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = positive_duration, help_heading = "Limits")]
    pub upload_timeout: Duration,

    /// How long running requests get to finish at shutdown
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = duration, help_heading = "Limits")]
    pub shutdown_timeout: Duration,
}

fn socket_mode(text: &str) -> Result<u32, &'static str> {
    u32::from_str_radix(text.trim_start_matches("0o"), 8)
        .ok()
        .filter(|mode| *mode <= 0o777)
        .ok_or("expected a mode such as 660")
}

fn bind(address: &ListenAddress, mode: u32) -> Outcome<Bound> {
    address.bind(mode).or_failed(format_args!("cannot listen on {address}"))
}

/// Why no traffic should come, if there is a reason.
pub type Readiness = Arc<dyn Fn() -> Result<(), &'static str> + Send + Sync>;

impl ListenArgs {
    pub fn address(&self) -> Outcome<&ListenAddress> {
        required(self.listen.as_ref(), "listen")
    }

    pub fn uploads(&self) -> UploadLimits {
        UploadLimits { idle: self.idle_timeout, total: self.upload_timeout }
    }

    pub fn bind(&self) -> Outcome<Bound> {
        bind(self.address()?, self.socket_mode)
    }

    pub fn server_options(&self) -> ServerOptions {
        ServerOptions {
            max_connections: process::fit_open_files(self.max_connections as usize),
            idle_timeout: self.idle_timeout,
            shutdown_timeout: self.shutdown_timeout,
            ..ServerOptions::default()
        }
    }

    /// Serves until a signal says stop. The admin port stays up while running requests finish.
    pub async fn serve(
        &self,
        bound: Bound,
        handler: Arc<impl Handler>,
        options: ServerOptions,
        readiness: Readiness,
        wire_log: Option<Arc<WireLog>>,
        signals: Signals,
    ) -> Outcome {
        let address = bound.address.clone();
        let listener = bound.listen().or_failed(format_args!("cannot listen on {address}"))?;
        let is_stopping = Arc::new(AtomicBool::new(false));
        if let Some(admin) = &self.admin {
            // Those who may call the proxy may not therefore see each other's calls.
            let mode = if wire_log.is_some() { self.socket_mode & 0o700 } else { self.socket_mode };
            let (bound, is_stopping) = (bind(admin, mode)?, is_stopping.clone());
            tracing::info!(admin = %bound.address, "serving /health, /ready and /metrics");
            let answer = move |request: http::Request<Body>| {
                let check = || if is_stopping.load(Ordering::Relaxed) { Err("shutting down") } else { readiness() };
                ready(admin_answer(request.uri().path(), wire_log.as_deref(), check))
            };
            let options = ServerOptions { max_connections: 64, is_counted: false, ..ServerOptions::default() };
            let listener = bound.listen().or_failed(format_args!("cannot listen on {admin}"))?;
            tokio::spawn(serve(listener, Arc::new(answer), options, pending::<()>()));
        }
        tracing::info!(%address, tls = options.tls.load().is_some(), "listening");
        let stop = async {
            signals.stopped().await;
            is_stopping.store(true, Ordering::Relaxed);
        };
        serve(listener, handler, options, stop).await;
        Ok(())
    }
}
