//! Sends requests to one endpoint.

use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use http::header::{CONNECTION, CONTENT_LENGTH, HOST, HeaderValue, TE, TRANSFER_ENCODING};
use http::uri::{self, PathAndQuery};
use http::{Request, Response, Uri, Version};
use hyper::body::Body as _;
use parking_lot::Mutex;
use sealane::{Code, Refusal};
use tokio::time::{Instant, timeout_at};

use super::endpoint::Endpoint;
use super::pool::{Connection, Lease, Pool};
use super::tls;
use super::wire_log::WireLog;
use crate::Body;
use crate::body::describe;

#[derive(Clone)]
pub struct UpstreamOptions {
    /// For `https`; the system's roots if none.
    pub tls: Option<Arc<rustls::ClientConfig>>,
    /// Speak HTTP/2 without TLS. With TLS the two sides negotiate.
    pub http2: bool,
    /// How long the other side may take to answer, or to take more of an upload.
    pub timeout: Duration,
}

impl Default for UpstreamOptions {
    fn default() -> Self {
        Self { tls: None, http2: false, timeout: Duration::from_secs(60) }
    }
}

#[derive(Debug)]
pub enum SendError {
    /// Nothing was sent.
    Connect(String),
    /// The request may have arrived.
    Broken(String),
    Timeout(Duration),
    /// The request's own body failed.
    Body(Refusal),
}

impl SendError {
    /// `whom` names the other side for people, such as "the API".
    pub fn into_refusal(self, whom: &str, on_timeout: Code) -> Refusal {
        match self {
            Self::Connect(cause) => {
                Refusal::new(Code::Unreachable, format!("{whom} cannot be reached; nothing was sent to it"))
                    .because(cause)
            }
            Self::Broken(cause) => {
                let detail = format!("the connection to {whom} broke; the request may or may not have run");
                Refusal::new(Code::Unreachable, detail).because(cause)
            }
            Self::Timeout(limit) => Refusal::new(
                on_timeout,
                format!("{whom} did not answer within {limit:?} (--timeout); the request may or may not have run"),
            ),
            Self::Body(refusal) => refusal,
        }
    }
}

/// How a streaming request body is getting on.
struct Upload {
    /// Since when it has been the other side's turn; none while the body itself is awaited.
    their_turn_since: Option<Instant>,
    failure: Option<Refusal>,
}

#[derive(Clone)]
pub struct Upstream {
    pool: Arc<Pool>,
    host: HeaderValue,
    origin: Arc<str>,
    pub timeout: Duration,
    pub wire_log: Option<Arc<WireLog>>,
}

impl Upstream {
    pub fn new(endpoint: Endpoint, options: &UpstreamOptions) -> Result<Self, String> {
        let tls = endpoint.is_tls().then(|| options.tls.clone().map_or_else(|| tls::client_config(None, None), Ok));
        Ok(Self {
            host: endpoint.authority.as_str().parse().map_err(|_| "the URL's host is not valid")?,
            origin: endpoint.origin().into(),
            pool: Pool::new(endpoint, tls.transpose()?, options.http2).into(),
            timeout: options.timeout,
            wire_log: None,
        })
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.pool.endpoint
    }

    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// Sends to the request's path as it stands. Only a `Host` header, never the URI, can name another authority,
    /// and neither changes where the connection goes. A request that may have arrived is never sent again.
    pub async fn send(&self, request: Request<Body>) -> Result<Response<Body>, SendError> {
        let Some(log) = &self.wire_log else { return self.send_in_time(request).await };
        let (entry, request) = log.begin(&self.origin, request);
        Ok(entry.answer(Box::pin(self.send_in_time(request)).await?))
    }

    async fn send_in_time(&self, request: Request<Body>) -> Result<Response<Body>, SendError> {
        let started = Instant::now();
        if request.body().whole().is_some() {
            let answer = timeout_at(started + self.timeout, self.exchange(request)).await;
            return answer.unwrap_or(Err(SendError::Timeout(self.timeout)));
        }
        Box::pin(self.send_streaming(request, started)).await
    }

    async fn send_streaming(&self, request: Request<Body>, started: Instant) -> Result<Response<Body>, SendError> {
        let upload = Arc::new(Mutex::new(Upload { their_turn_since: Some(started), failure: None }));
        let watched = upload.clone();
        let mut exchange = pin!(self.exchange(request.map(|body| {
            body.checked(move |polled| {
                let mut upload = watched.lock();
                upload.their_turn_since = polled.is_ready().then(Instant::now);
                if let Poll::Ready(Some(Err(refusal))) = polled {
                    upload.failure = Some(refusal.clone());
                }
            })
        })));
        loop {
            let deadline = upload.lock().their_turn_since.unwrap_or_else(Instant::now) + self.timeout;
            if deadline <= Instant::now() {
                return Err(SendError::Timeout(self.timeout));
            }
            if let Ok(answer) = timeout_at(deadline, &mut exchange).await {
                // Whatever the other side makes of half a request, the failure is the answer.
                return upload.lock().failure.take().map_or(answer, |refusal| Err(SendError::Body(refusal)));
            }
        }
    }

    async fn exchange(&self, mut request: Request<Body>) -> Result<Response<Body>, SendError> {
        let host = request.headers().get(HOST).unwrap_or(&self.host).clone();
        loop {
            let (mut connection, is_reused) = match self.pool.reuse() {
                Some(connection) => (connection, true),
                None => {
                    let explain = |error| SendError::Connect(format!("{}: {}", self.endpoint(), describe(&error)));
                    (Box::pin(self.pool.connect()).await.map_err(explain)?, false)
                }
            };
            let sent = match &mut connection {
                Connection::Http1(sender) => sender.try_send_request(for_http1(request, &host)).await,
                Connection::Http2(sender, streams) => {
                    let sent = Box::pin(sender.try_send_request(self.for_http2(request, &host))).await;
                    sent.inspect_err(|_| self.pool.retire(streams))
                }
            };
            match sent {
                Ok(response) => {
                    return Ok(response.map(|body| Body::network(body, Some(Lease::new(connection, &self.pool)))));
                }
                Err(mut failed) => match failed.take_message().filter(|_| is_reused) {
                    Some(unsent) => request = unsent,
                    None => {
                        return Err(SendError::Broken(format!("{}: {}", self.endpoint(), describe(failed.error()))));
                    }
                },
            }
        }
    }

    fn for_http2(&self, mut request: Request<Body>, host: &HeaderValue) -> Request<Body> {
        request.headers_mut().remove(HOST);
        let mut parts = origin_form(request.uri());
        parts.scheme = Some(self.endpoint().scheme.clone());
        parts.authority = Some(host.as_bytes().try_into().unwrap_or_else(|_| self.endpoint().authority.clone()));
        *request.uri_mut() = Uri::from_parts(parts).expect("it has all three parts");
        *request.version_mut() = Version::HTTP_2;
        request
    }
}

fn origin_form(uri: &Uri) -> uri::Parts {
    let mut parts = uri::Parts::default();
    parts.path_and_query = Some(uri.path_and_query().cloned().unwrap_or(PathAndQuery::from_static("/")));
    parts
}

fn for_http1(mut request: Request<Body>, host: &HeaderValue) -> Request<Body> {
    if request.uri().authority().is_some() {
        *request.uri_mut() = Uri::from_parts(origin_form(request.uri())).expect("a path alone is a URI");
    }
    *request.version_mut() = Version::HTTP_11;
    let is_open_ended = request.body().size_hint().exact().is_none();
    let headers = request.headers_mut();
    headers.insert(HOST, host.clone());
    // hyper would send a GET of unknown length as whole and empty.
    if is_open_ended && !headers.contains_key(CONTENT_LENGTH) {
        headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    if headers.contains_key(TE) {
        headers.insert(CONNECTION, HeaderValue::from_static("te"));
    }
    request
}
