//! The API's side: sealed HTTP in, plain HTTP out.

mod cors;
mod destination;
mod key_document;
mod layer;
pub mod routes;
mod settings;

use std::sync::Arc;
use std::task::Poll;

use arc_swap::ArcSwap;
use http::header::HeaderValue;
use http::{Method, Request, Response};
use sealane::{Code, Refusal, Sender};

use self::destination::{Destination, ToUpstream};
use self::key_document::KeyPublisher;
pub use self::layer::{GatewayLayer, GatewayOptions, GatewayService};
use self::routes::{Plain, Route};
pub use self::settings::{GatewaySettings, UploadLimits};
use crate::boundary::{self, SENDER, SENDER_KEY, UNSEALED};
use crate::net::server::{Caller, Handler};
use crate::profile::{Exchange, Opened, Outer};
use crate::telemetry::{Record, log_cut};
use crate::{Body, ReplayStore, problem};

pub struct Gateway {
    settings: ArcSwap<GatewaySettings>,
    replay: Arc<dyn ReplayStore>,
    publisher: KeyPublisher,
}

/// A request that has passed authentication and the replay check. Nothing sealed reaches an API without one.
struct Admitted {
    sender: Sender,
    exchange: Box<dyn Exchange>,
}

impl Handler for Gateway {
    fn handle(self: Arc<Self>, request: Request<Body>, caller: Caller) -> impl Future<Output = Response<Body>> {
        self.answer(request, caller, ToUpstream)
    }
}

impl Gateway {
    pub fn new(settings: GatewaySettings, replay: Arc<dyn ReplayStore>) -> Self {
        Self { settings: ArcSwap::from_pointee(settings), replay, publisher: KeyPublisher::default() }
    }

    /// Running requests finish under the old settings, unless their sender has been removed.
    pub fn update(&self, settings: GatewaySettings) {
        self.settings.store(settings.into());
    }

    async fn answer(self: Arc<Self>, request: Request<Body>, caller: Caller, api: impl Destination) -> Response<Body> {
        let (settings, mut record) = (self.settings.load_full(), Record::start(caller.remote));
        let (head, body) = request.into_parts();
        let origin = cors::allowed_origin(&settings.cors_origins, &head.headers);
        let mut outer =
            Outer { head, body: settings.uploads.apply(body), caller, may_be_plain: false, is_on_own_route: true };
        let answer = if origin.is_some() && cors::is_preflight(&outer.head) {
            Ok(cors::preflight_response())
        } else if key_document::is_asked_for(&outer.head) {
            Box::pin(self.publisher.answer(&settings.trust)).await
        } else {
            match self.admit(&settings, &mut outer, &mut record).await {
                Ok(Some(admitted)) => self.serve_sealed(&settings, admitted, &mut record, api).await,
                Ok(None) => Box::pin(serve_plain(&settings, outer, &mut record, api)).await,
                Err(refusal) => Err(refusal),
            }
        };
        let mut response = answer.unwrap_or_else(|refusal| refuse(&refusal, &record));
        if let Some(origin) = origin {
            cors::allow(response.headers_mut(), origin);
        }
        response
    }

    /// `Ok(None)`: the request is in none of the profiles.
    async fn admit(
        &self,
        settings: &GatewaySettings,
        outer: &mut Outer,
        record: &mut Record,
    ) -> Result<Option<Admitted>, Refusal> {
        if !settings.base_path.is_empty() {
            outer.head.uri = destination::rebase(&outer.head.uri, &settings.base_path, "")?;
        }
        outer.may_be_plain = settings.routes.take_plain(outer.head.uri.path());
        for profile in &settings.profiles {
            record.profile = profile.name();
            outer.is_on_own_route = !settings.routes.exclude(outer.head.uri.path(), profile.name());
            let Some(Opened { sender, claim, exchange }) = profile.open(outer, &settings.trust).await? else {
                continue;
            };
            record.sender = Some(sender.clone());
            if let Some(claim) = claim {
                self.replay.admit(&claim, &sender).await?;
            }
            // The sender may have been removed while its request trickled in.
            self.check_standing(&sender)?;
            return Ok(Some(Admitted { sender, exchange }));
        }
        record.profile = "none";
        Ok(None)
    }

    fn check_standing(&self, sender: &Sender) -> Result<(), Refusal> {
        if self.settings.load().trust.peers.recognises(sender) {
            return Ok(());
        }
        Err(Refusal::new(Code::TokenInvalid, "the sender is no longer among the gateway's peers"))
    }

    /// Ends a stream whose sender is removed while it runs, and logs whatever else ends it.
    fn supervise(self: &Arc<Self>, body: Body, sender: &Sender, record: &Record) -> Body {
        if body.whole().is_some() {
            return body;
        }
        let (gateway, sender, id) = (self.clone(), sender.clone(), record.id);
        body.checked(move |polled| {
            if let Err(refusal) = gateway.check_standing(&sender) {
                *polled = Poll::Ready(Some(Err(refusal)));
            }
            if let Poll::Ready(Some(Err(refusal))) = polled {
                log_cut(id, refusal);
            }
        })
    }

    /// From here on every answer is sealed, the gateway's own too.
    async fn serve_sealed(
        self: &Arc<Self>,
        settings: &GatewaySettings,
        Admitted { sender, mut exchange }: Admitted,
        record: &mut Record,
        api: impl Destination,
    ) -> Result<Response<Body>, Refusal> {
        let mut is_head = false;
        let attempt = async {
            let request = exchange.request().await?.map(|body| self.supervise(body, &sender, record));
            is_head = request.method() == Method::HEAD;
            let (route, mut request) = route_request(settings, request, record)?;
            route.check_sender(&sender, record.profile)?;
            identify(&mut request, &sender);
            api.introduce(&sender, &mut request);
            let response = deliver(api, route, request).await?;
            let status = response.status();
            let sealed = exchange.respond(drop_unsendable_body(response, is_head)).await.map_err(|refusal| {
                let detail =
                    format!("the API ran the request, but its answer cannot be passed on: {}", refusal.detail());
                Refusal::new(Code::Unreachable, detail).because(refusal.cause().to_owned())
            })?;
            record.finish(Ok("ok"), status);
            Ok(sealed.map(|body| self.supervise(body, &sender, record)))
        };
        match attempt.await {
            Ok(sealed) => Ok(sealed),
            Err(refusal) => exchange.respond(drop_unsendable_body(refuse(&refusal, record), is_head)).await,
        }
    }
}

/// A server does this as it writes an answer, but a sealed answer is not written by one.
fn drop_unsendable_body(response: Response<Body>, answers_head: bool) -> Response<Body> {
    let is_bodiless = answers_head || matches!(response.status().as_u16(), 204 | 304);
    response.map(|body| if is_bodiless { Body::default() } else { body })
}

fn refuse(refusal: &Refusal, record: &Record) -> Response<Body> {
    let status = refusal.code().status();
    record.finish(Err(refusal), status);
    problem::response(refusal, status, record.id)
}

/// Checks a request, finds its route, and removes what it may not say to an API.
fn route_request<'a>(
    settings: &'a GatewaySettings,
    request: Request<Body>,
    record: &mut Record,
) -> Result<(&'a Route, Request<Body>), Refusal> {
    let (mut head, body) = request.into_parts();
    boundary::check_request(&head)?;
    let route = settings.routes.find(head.uri.path())?;
    record.route = Some(route.prefix.clone()).filter(|prefix| !prefix.is_empty());
    route.check_method(&head)?;
    let body = boundary::clean(&mut head.headers, body, boundary::speaks_of_the_sender);
    Ok((route, Request::from_parts(head, body)))
}

fn identify(request: &mut Request<Body>, sender: &Sender) {
    if let Some(name) = sender.name() {
        request.headers_mut().insert(SENDER, HeaderValue::from_bytes(name.as_bytes()).expect("names are checked"));
    }
    if let Some(key) = sender.key() {
        request.headers_mut().insert(SENDER_KEY, key.to_string().try_into().expect("base64url is a header value"));
    }
}

async fn deliver(api: impl Destination, route: &Route, request: Request<Body>) -> Result<Response<Body>, Refusal> {
    let (mut head, body) = api.deliver(route, request).await?.into_parts();
    let body = boundary::clean(&mut head.headers, body, boundary::is_ours);
    Ok(Response::from_parts(head, body))
}

async fn serve_plain(
    settings: &GatewaySettings,
    Outer { mut head, body, may_be_plain, .. }: Outer,
    record: &mut Record,
    api: impl Destination,
) -> Result<Response<Body>, Refusal> {
    if !may_be_plain {
        let profiles: Vec<_> = settings.profiles.iter().map(|profile| profile.name()).collect();
        let detail = format!(
            "this gateway takes only sealed requests ({}); send them through `sealane proxy` or `sealane call`",
            profiles.join(", ")
        );
        return Err(Refusal::new(Code::NotSealed, detail));
    }
    boundary::join_cookies(&mut head);
    let host = head.headers.get(http::header::HOST).cloned();
    let (route, mut request) = route_request(settings, Request::from_parts(head, body), record)?;
    if let Some(host) = host.filter(|_| route.preserve_host) {
        request.headers_mut().insert(http::header::HOST, host);
    }
    request.headers_mut().insert(UNSEALED, HeaderValue::from_static("true"));
    let response = deliver(api, route, request).await?;
    record.finish(Ok(if route.plain == Plain::Migrating { "plain-migrating" } else { "plain" }), response.status());
    Ok(response)
}
