//! Connections to one endpoint, kept for reuse.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;
use sealane::internal::MAX_FIELDS;
use tokio::net::{TcpStream, UnixStream};

use super::endpoint::Endpoint;
use super::patient_io::PatientIo;
use super::{H2_CONNECTION_WINDOW, H2_STREAM_WINDOW, Io, MAX_BUFFER};
use crate::Body;

const CONNECT_TIME: Duration = Duration::from_secs(10);
/// Below the idle time of balancers and of address translators, which drop a connection without a word.
const MAX_IDLE_TIME: Duration = Duration::from_secs(30);
/// The least that servers allow; past it hyper would queue a request behind streams that may never end.
const MAX_STREAMS: usize = 100;

pub(super) enum Connection {
    Http1(http1::SendRequest<Body>),
    Http2(http2::SendRequest<Body>, Arc<()>),
}

struct Multiplexed {
    sender: http2::SendRequest<Body>,
    /// Each stream holds a clone, which counts them.
    streams: Arc<()>,
    used: Instant,
}

pub(super) struct Pool {
    pub endpoint: Endpoint,
    tls: Option<Arc<rustls::ClientConfig>>,
    idle: Mutex<VecDeque<(http1::SendRequest<Body>, Instant)>>,
    shared: Mutex<Vec<Multiplexed>>,
    assume_http2: bool,
    spoke_http2: AtomicBool,
    /// So that a burst of requests shares one new HTTP/2 connection.
    connecting: tokio::sync::Mutex<()>,
}

impl Pool {
    pub(super) fn new(endpoint: Endpoint, tls: Option<Arc<rustls::ClientConfig>>, assume_http2: bool) -> Self {
        let (idle, shared, connecting) = Default::default();
        Self { endpoint, tls, idle, shared, assume_http2, spoke_http2: assume_http2.into(), connecting }
    }

    pub(super) fn reuse(&self) -> Option<Connection> {
        let now = Instant::now();
        if self.spoke_http2.load(Ordering::Relaxed) {
            let mut shared = self.shared.lock();
            shared.retain(|Multiplexed { sender, streams, used }| {
                !sender.is_closed() && (now - *used < MAX_IDLE_TIME || Arc::strong_count(streams) > 1)
            });
            let Multiplexed { sender, streams, used } =
                shared.iter_mut().find(|entry| Arc::strong_count(&entry.streams) <= MAX_STREAMS)?;
            *used = now;
            return Some(Connection::Http2(sender.clone(), streams.clone()));
        }
        let mut idle = self.idle.lock();
        while idle.pop_front_if(|(_, since)| now - *since > MAX_IDLE_TIME).is_some() {}
        std::iter::from_fn(|| idle.pop_back()).map(|(sender, _)| sender).find(|s| s.is_ready()).map(Connection::Http1)
    }

    /// Stops new requests on an HTTP/2 connection that has failed one, as after its server said goodbye.
    pub(super) fn retire(&self, streams: &Arc<()>) {
        self.shared.lock().retain(|entry| !Arc::ptr_eq(&entry.streams, streams));
    }

    pub(super) async fn connect(&self) -> io::Result<Connection> {
        let connect = async {
            let _turn = match self.spoke_http2.load(Ordering::Relaxed) {
                true => Some(self.connecting.lock().await),
                false => None,
            };
            match self.reuse() {
                Some(connection) => Ok(connection),
                None => self.handshake().await,
            }
        };
        tokio::time::timeout(CONNECT_TIME, connect).await.map_err(|_| io::Error::other("no connection within 10 s"))?
    }

    async fn handshake(&self) -> io::Result<Connection> {
        let mut io: Box<dyn Io> = match &self.endpoint.socket {
            Some(path) => Box::new(UnixStream::connect(path).await?),
            None => {
                let stream = TcpStream::connect((self.endpoint.host(), self.endpoint.port())).await?;
                stream.set_nodelay(true)?;
                Box::new(stream)
            }
        };
        let mut is_http2 = self.assume_http2;
        if let Some(config) = &self.tls {
            let name = self.endpoint.host().to_owned().try_into().map_err(io::Error::other)?;
            let stream = tokio_rustls::TlsConnector::from(config.clone()).connect(name, io).await?;
            is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
            io = Box::new(stream);
        }
        self.spoke_http2.store(is_http2, Ordering::Relaxed);
        if !is_http2 {
            let mut http = http1::Builder::new();
            http.max_buf_size(MAX_BUFFER).max_headers(MAX_FIELDS);
            let (sender, connection) = http.handshake(TokioIo::new(PatientIo(io))).await.map_err(io::Error::other)?;
            tokio::spawn(connection);
            return Ok(Connection::Http1(sender));
        }
        let mut http = http2::Builder::new(TokioExecutor::new());
        http.timer(TokioTimer::new())
            .keep_alive_interval(MAX_IDLE_TIME)
            .max_header_list_size(MAX_BUFFER as u32)
            .initial_stream_window_size(H2_STREAM_WINDOW)
            .initial_connection_window_size(H2_CONNECTION_WINDOW);
        let (sender, connection) = http.handshake(TokioIo::new(io)).await.map_err(io::Error::other)?;
        tokio::spawn(connection);
        let streams = Arc::new(());
        self.shared.lock().push(Multiplexed { sender: sender.clone(), streams: streams.clone(), used: Instant::now() });
        Ok(Connection::Http2(sender, streams))
    }
}

/// A connection in use. Dropping this gives it back.
pub struct Lease {
    connection: Option<Connection>,
    pool: Weak<Pool>,
}

impl Lease {
    pub(super) fn new(connection: Connection, pool: &Arc<Pool>) -> Self {
        Self { connection: Some(connection), pool: Arc::downgrade(pool) }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let (Some(Connection::Http1(mut sender)), Some(pool)) = (self.connection.take(), self.pool.upgrade()) else {
            return;
        };
        if sender.is_ready() {
            pool.idle.lock().push_back((sender, Instant::now()));
        } else if let (false, Ok(runtime)) = (sender.is_closed(), tokio::runtime::Handle::try_current()) {
            // The connection's own task has yet to see that the exchange is over.
            runtime.spawn(async move {
                if sender.ready().await.is_ok() {
                    pool.idle.lock().push_back((sender, Instant::now()));
                }
            });
        }
    }
}
