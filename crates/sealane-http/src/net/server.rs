//! The accept loop: TLS, HTTP/1.1 and HTTP/2, limits on connections and slow callers, graceful shutdown.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use http::header::{CONNECTION, EXPECT, HeaderValue};
use http::{Request, Response, Version};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use sealane::internal::MAX_FIELDS;
use sealane::{Code, Refusal};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::guarded_io::{Accepted, GuardedIo};
use super::listener::Listener;
use super::seldom::only_when_woken;
use super::{H2_CONNECTION_WINDOW, H2_STREAM_WINDOW, Io, MAX_BUFFER};
use crate::telemetry::{METRICS, Record};
use crate::{Body, problem};

/// Connections over the limit that are kept just long enough to be told so.
const MAX_TURNED_AWAY: usize = 256;
const TURNED_AWAY_TIME: Duration = Duration::from_secs(2);
const IDLE_TICKS: u32 = 4;
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);

/// What is known of the connection that a request came on.
#[derive(Debug, Clone, Copy, Default)]
pub struct Caller {
    /// None on a Unix socket.
    pub remote: Option<SocketAddr>,
    pub has_client_certificate: bool,
}

#[derive(Clone)]
pub struct ServerOptions {
    /// Shared, so that a renewed certificate can be put in while serving.
    pub tls: Arc<ArcSwapOption<rustls::ServerConfig>>,
    pub max_connections: usize,
    /// How long a caller may be idle, take over a request's head, or not read.
    pub idle_timeout: Duration,
    /// How long running requests get to finish at shutdown.
    pub shutdown_timeout: Duration,
    pub is_counted: bool,
}

impl Default for ServerOptions {
    fn default() -> Self {
        Self {
            tls: Arc::default(),
            max_connections: 20_000,
            // Above the 60 s of common balancers, so that they close first.
            idle_timeout: Duration::from_secs(75),
            shutdown_timeout: Duration::from_secs(30),
            is_counted: true,
        }
    }
}

/// Answers requests.
pub trait Handler: Send + Sync + 'static {
    fn handle(self: Arc<Self>, request: Request<Body>, caller: Caller) -> impl Future<Output = Response<Body>> + Send;
}

impl<F, R> Handler for F
where
    F: Fn(Request<Body>) -> R + Send + Sync + 'static,
    R: Future<Output = Response<Body>> + Send,
{
    fn handle(self: Arc<Self>, request: Request<Body>, _: Caller) -> impl Future<Output = Response<Body>> + Send {
        self(request)
    }
}

struct Overloaded;

impl Handler for Overloaded {
    async fn handle(self: Arc<Self>, request: Request<Body>, caller: Caller) -> Response<Body> {
        let refusal = Refusal::new(Code::Overloaded, "there are too many connections; see --max-connections");
        let record = Record::start(caller.remote);
        record.finish(Err(&refusal), refusal.code().status());
        let mut response = problem::response(&refusal, refusal.code().status(), record.id);
        if request.version() < Version::HTTP_2 {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }
}

struct Server {
    http: auto::Builder<TokioExecutor>,
    options: ServerOptions,
}

/// Serves until `shutdown` ends, then lets running requests finish.
pub async fn serve(listener: Listener, handler: Arc<impl Handler>, options: ServerOptions, shutdown: impl Future) {
    let server = Arc::new(Server::new(options));
    // Each connection holds a receiver, so the channels count them too.
    let (served, turned_away) = (watch::Sender::new(()), watch::Sender::new(()));
    let mut shutdown = pin!(shutdown);
    loop {
        let (io, remote) = tokio::select! {
            _ = &mut shutdown => break,
            accepted = listener.accept() => match accepted {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!(cause = %error, "cannot accept a connection");
                    sleep(Duration::from_millis(50)).await;
                    continue;
                }
            },
        };
        if served.receiver_count() < server.options.max_connections {
            tokio::spawn(server.clone().connection(io, remote, handler.clone(), served.subscribe()));
        } else if turned_away.receiver_count() < MAX_TURNED_AWAY {
            let connection = server.clone().connection(io, remote, Arc::new(Overloaded), turned_away.subscribe());
            tokio::spawn(timeout(TURNED_AWAY_TIME, connection));
        }
    }
    drop(listener);
    served.send_replace(());
    if timeout(server.options.shutdown_timeout, served.closed()).await.is_err() {
        tracing::warn!(connections = served.receiver_count(), "cutting off what did not finish in time");
    }
}

struct Counted;

impl Counted {
    fn new() -> Self {
        METRICS.connections.inc();
        Self
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        METRICS.connections.dec();
    }
}

impl Server {
    fn new(options: ServerOptions) -> Self {
        let mut http = auto::Builder::new(TokioExecutor::new());
        http.http1().header_read_timeout(None).max_headers(MAX_FIELDS).max_buf_size(MAX_BUFFER);
        http.http2()
            .timer(TokioTimer::new())
            .keep_alive_interval(options.idle_timeout)
            .max_header_list_size(MAX_BUFFER as u32)
            .initial_stream_window_size(H2_STREAM_WINDOW)
            .initial_connection_window_size(H2_CONNECTION_WINDOW);
        Self { http, options }
    }

    async fn handshake(&self, io: Box<dyn Io>, remote: Option<SocketAddr>) -> Option<(Box<dyn Io>, Caller)> {
        let Some(config) = self.options.tls.load_full() else {
            return Some((io, Caller { remote, has_client_certificate: false }));
        };
        match timeout(HANDSHAKE_TIME, tokio_rustls::TlsAcceptor::from(config).accept(io)).await.ok()? {
            Ok(stream) => {
                let has_client_certificate = stream.get_ref().1.peer_certificates().is_some();
                Some((Box::new(stream), Caller { remote, has_client_certificate }))
            }
            Err(error) => {
                // A bare connect and close is a health check.
                if error.kind() == std::io::ErrorKind::InvalidData {
                    tracing::warn!(remote = remote.map(tracing::field::display), cause = %error, "TLS handshake failed");
                }
                None
            }
        }
    }

    async fn connection(
        self: Arc<Self>,
        io: Box<dyn Accepted>,
        remote: Option<SocketAddr>,
        handler: Arc<impl Handler>,
        mut shutdown: watch::Receiver<()>,
    ) {
        let _counted = self.options.is_counted.then(Counted::new);
        let idle = self.options.idle_timeout;
        let io = GuardedIo::new(io, idle);
        let is_http10 = io.is_http10.clone();
        let Some((io, caller)) = Box::pin(self.handshake(Box::new(io), remote)).await else { return };
        // Each request holds a clone of `events` while it is handled, and in HTTP/2 also while its answer streams.
        let (events, is_http2) = (Arc::new(AtomicU64::new(0)), AtomicBool::new(false));
        let service = hyper::service::service_fn(|request: Request<Incoming>| {
            let (handler, events, version) = (handler.clone(), events.clone(), request.version());
            events.fetch_add(1, Ordering::Relaxed);
            is_http10.store(version == Version::HTTP_10, Ordering::Relaxed);
            is_http2.store(version == Version::HTTP_2, Ordering::Relaxed);
            // Boxed, since hyper moves this future, and the handler's is large.
            Box::pin(async move {
                let awaits_continue = request.headers().contains_key(EXPECT);
                let request = request.map(if awaits_continue { Body::network } else { Body::arrived });
                let response = handler.handle(request, caller).await;
                events.fetch_add(1, Ordering::Relaxed);
                Ok::<_, Infallible>(match version {
                    Version::HTTP_2 => {
                        response.map(|body| body.checked(move |_| _ = events.fetch_add(1, Ordering::Relaxed)))
                    }
                    _ => response,
                })
            })
        });
        let mut connection = pin!(self.http.serve_connection(TokioIo::new(io), service));
        // One slow timer in place of hyper's for each request, which covers neither a caller who never starts nor an
        // idle HTTP/2 connection. A graceful shutdown lets a running request finish, however long it has been quiet.
        let unused = async {
            let (mut seen, mut quiet_ticks) = (0, 0);
            while quiet_ticks < IDLE_TICKS {
                sleep(idle / IDLE_TICKS).await;
                let is_quiet = std::mem::replace(&mut seen, events.load(Ordering::Relaxed)) == seen;
                quiet_ticks = if is_quiet { quiet_ticks + 1 } else { 0 };
            }
            seen == 0
        };
        let time_to_close = only_when_woken(async {
            tokio::select! {
                never_used = unused => never_used,
                _ = shutdown.changed() => false,
            }
        });
        tokio::select! {
            biased;
            _ = connection.as_mut() => return,
            never_used = time_to_close => if never_used { return },
        }
        connection.as_mut().graceful_shutdown();
        // An HTTP/2 caller can refuse an answer for ever without stalling the socket, by keeping its window shut.
        let mut was_working = true;
        while timeout(idle, connection.as_mut()).await.is_err() {
            let is_working = Arc::strong_count(&events) > 1 || !is_http2.load(Ordering::Relaxed);
            if !std::mem::replace(&mut was_working, is_working) && !is_working {
                return;
            }
        }
    }
}
