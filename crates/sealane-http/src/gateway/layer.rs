//! The gateway inside a Rust server.

use std::convert::Infallible;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::{Request, Response};
use hyper::body::Body as HttpBody;
use sealane::{Code, Identity, Peers, Policy, Refusal, Sender};
use tower_service::Service;

use super::destination::{Destination, set_host};
use super::routes::{Route, Routes};
use super::{Gateway, GatewaySettings, UploadLimits};
use crate::body::describe;
use crate::net::server::Caller;
use crate::profile::lane::{LaneLimits, LaneServer};
use crate::profile::{OwnKeys, Trust};
use crate::{Body, BoxFuture, ReplayStore};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A [`GatewayLayer`]'s settings.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct GatewayOptions {
    /// The service's name, the skew, and whether anonymous senders are taken. Give the replay store the same skew.
    pub policy: Policy,
    /// The origins of the web pages that may call, or `*`.
    pub cors_origins: Vec<String>,
}

/// A tower layer that does the gateway's job for the `lane` profile.
///
/// The wrapped service gets only requests that were opened and passed the replay check. Each has the gateway's
/// `Sealane-Sender` headers, and a [`sealane::Sender`] among its extensions. Wrap a router as a whole, since the
/// path is known only after opening.
#[derive(Clone)]
pub struct GatewayLayer(Arc<Gateway>);

impl GatewayLayer {
    /// A layer that opens with `own`, takes requests from `peers`, and remembers them in `replay`.
    pub fn new(own: Identity, peers: Peers, replay: Arc<dyn ReplayStore>, options: GatewayOptions) -> Self {
        let route = Route { anonymous: options.policy.allow_anonymous, ..Route::default() };
        let settings = GatewaySettings {
            trust: Trust { keys: OwnKeys { identity: own, is_remote: false }, peers, policy: options.policy }.into(),
            profiles: vec![Arc::new(LaneServer::new(LaneLimits::default()))],
            routes: Routes::new(vec![route]),
            base_path: String::new(),
            cors_origins: options.cors_origins,
            uploads: UploadLimits::default(),
        };
        Self(Gateway::new(settings, replay).into())
    }

    /// Replaces the keys and the peers for every service made by this layer. A removed peer is cut off at once.
    pub fn update(&self, own: Identity, peers: Peers) {
        let old = self.0.settings.load();
        let trust =
            Trust { keys: OwnKeys { identity: own, is_remote: false }, peers, policy: old.trust.policy.clone() };
        self.0.update(GatewaySettings { trust: trust.into(), ..GatewaySettings::clone(&old) });
    }
}

impl<S> tower_layer::Layer<S> for GatewayLayer {
    type Service = GatewayService<S>;

    fn layer(&self, inner: S) -> GatewayService<S> {
        GatewayService { gateway: self.0.clone(), inner }
    }
}

/// The service that [`GatewayLayer`] makes.
#[derive(Clone)]
pub struct GatewayService<S> {
    gateway: Arc<Gateway>,
    inner: S,
}

struct ToService<S>(S);

impl<S, B> Destination for ToService<S>
where
    S: Service<Request<Body>, Response = Response<B>, Error: Into<BoxError>, Future: Send> + Send,
    B: HttpBody<Error: Into<BoxError>> + Send + 'static,
{
    fn introduce(&self, sender: &Sender, request: &mut Request<Body>) {
        request.extensions_mut().insert(sender.clone());
    }

    async fn deliver(mut self, _: &Route, mut request: Request<Body>) -> Result<Response<Body>, Refusal> {
        let failed =
            |error: S::Error| Refusal::new(Code::Unreachable, "the API failed").because(describe(&*error.into()));
        set_host(&mut request);
        *request.uri_mut() = super::destination::rebase(request.uri(), "", "")?;
        poll_fn(|cx| self.0.poll_ready(cx).map_err(failed)).await?;
        Ok(self.0.call(request).await.map_err(failed)?.map(Body::new))
    }
}

impl<S, Outer, Inner> Service<Request<Outer>> for GatewayService<S>
where
    S: Service<Request<Body>, Response = Response<Inner>, Error: Into<BoxError>, Future: Send> + Clone + Send + 'static,
    Outer: HttpBody<Error: Into<BoxError>> + Send + 'static,
    Inner: HttpBody<Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    /// The wrapped service is asked for its readiness only once a request has been admitted.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Outer>) -> Self::Future {
        let (gateway, api, request) = (self.gateway.clone(), ToService(self.inner.clone()), request.map(Body::new));
        Box::pin(async move { Ok(gateway.answer(request, Caller::default(), api).await) })
    }
}
