//! The seam between forwarding and sealing. The gateway and the proxy know no profile by name.

pub mod buffer;
pub mod envelope;
pub mod jwe;
pub mod lane;
mod visible;

use std::pin::Pin;
use std::sync::Arc;

use http::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderValue};
use http::{Request, Response, request};
use sealane::{Code, Identity, Peers, Policy, Refusal, ReplayClaim, Sender};

use crate::Body;
use crate::net::server::Caller;
use crate::net::upstream::Upstream;

/// The future of a trait method that is called through `dyn`.
pub type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// One's own private keys.
#[derive(Clone, Default)]
pub struct OwnKeys {
    pub identity: Identity,
    /// They are in the worker, so using one blocks on a socket.
    pub is_remote: bool,
}

impl OwnKeys {
    /// The worker has not listed them yet, so nothing can be said of them.
    pub fn is_pending(&self) -> bool {
        self.is_remote && self.identity.keys().next().is_none()
    }

    /// Runs `job`, off the async threads if it may block.
    pub async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Identity) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        self.run_aside_if(false, job).await
    }

    /// As [`run`](Self::run), but a long job also leaves the async threads.
    pub async fn run_aside_if<T: Send + 'static>(
        &self,
        is_long: bool,
        job: impl FnOnce(&Identity) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        if !self.is_remote && !is_long {
            return job(&self.identity);
        }
        if self.is_pending() {
            return Err(sealane::KeyError::Unavailable("the worker has not listed its keys yet".into()).into());
        }
        let identity = self.identity.clone();
        let finished = tokio::task::spawn_blocking(move || job(&identity)).await;
        finished.map_err(|_| Refusal::new(Code::WorkerUnavailable, "a call to the key worker was cancelled"))?
    }
}

/// Runs a job that needs no key, off the async threads if it is long.
async fn aside_if<T: Send + 'static>(
    is_long: bool,
    job: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
) -> Result<T, Refusal> {
    OwnKeys::default().run_aside_if(is_long, |_| job()).await
}

/// Whom a gateway is, and whom it believes.
#[derive(Clone, Default)]
pub struct Trust {
    pub keys: OwnKeys,
    pub peers: Peers,
    pub policy: Policy,
}

/// A request as it came over the wire.
pub struct Outer {
    /// Its target is relative to the gateway's base path.
    pub head: request::Parts,
    /// A profile that reads this and then declines the request must put it back.
    pub body: Body,
    pub caller: Caller,
    /// Its route lets plain requests through, so a profile that is in doubt declines it.
    /// A profile clears this when the request says that it is sealed.
    pub may_be_plain: bool,
    /// False if the outer path's route is for other profiles, so that a profile in doubt leaves it to them.
    pub is_on_own_route: bool,
}

/// A request that a profile has authenticated.
pub struct Opened {
    pub sender: Sender,
    /// None only where the profile has no replay protection.
    pub claim: Option<ReplayClaim>,
    pub exchange: Box<dyn Exchange>,
}

/// A profile at the gateway.
pub trait ServerProfile: Send + Sync {
    /// As `--profile` spells it.
    fn name(&self) -> &'static str;

    /// Authenticates a request, or gives `Ok(None)` if it is not of this profile.
    fn open<'a>(
        &'a self,
        outer: &'a mut Outer,
        trust: &'a Arc<Trust>,
    ) -> BoxFuture<'a, Result<Option<Opened>, Refusal>>;
}

/// The rest of one request at the gateway, after the replay check.
pub trait Exchange: Send {
    /// The inner request. Called once.
    fn request(&mut self) -> BoxFuture<'_, Result<Request<Body>, Refusal>>;

    /// Seals an answer. If that fails, it is called once more, with an answer that says so.
    fn respond(&mut self, response: Response<Body>) -> BoxFuture<'_, Result<Response<Body>, Refusal>>;
}

/// A profile at the sender.
pub trait ClientProfile: Send + Sync {
    /// As `--profile` spells it.
    fn name(&self) -> &'static str;

    /// Seals a cleaned request, sends it to `gateway`, and opens the answer.
    fn send<'a>(
        &'a self,
        request: Request<Body>,
        gateway: &'a Upstream,
    ) -> BoxFuture<'a, Result<Response<Body>, Refusal>>;
}

const NO_STORE: HeaderValue = HeaderValue::from_static("no-store, no-transform");

/// An outer response with what every sealed one carries.
pub fn sealed_response(body: Body, media_type: HeaderValue) -> Response<Body> {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, media_type);
    response.headers_mut().insert(CACHE_CONTROL, NO_STORE);
    response
}
