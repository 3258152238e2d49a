use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use http::header::{ACCEPT_ENCODING, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH, ETAG, HeaderValue};
use http::{Method, Request, Response, Uri, request};
use sealane::internal::json::Opening;
use sealane::internal::jwe::{self, Claims, Coverage, Dialect, Layout, Recipient, SignedRequest};
use sealane::{Code, Identity, Refusal, Sender};

use super::{CLEAR, JweFormat, KEY_ID, detached, fit_request, fit_response};
use crate::Body;
use crate::boundary::{self, has_media_type};
use crate::profile::buffer::glance;
use crate::profile::visible::{self, LONG};
use crate::profile::{BoxFuture, Exchange, NO_STORE, Opened, Outer, OwnKeys, ServerProfile, Trust, aside_if};

#[derive(Clone)]
pub struct JweServer {
    pub format: Arc<JweFormat>,
    /// Whom the answers to unsigned requests are for. With nobody, such requests are refused.
    pub respond_to: Option<Recipient>,
    /// Peers who need only sign.
    pub waived: Arc<[String]>,
}

impl JweServer {
    /// Who the sender of an unsigned request is, or why there can be none.
    fn unsigned_sender(&self, outer: &Outer, trust: &Trust) -> Result<Sender, Refusal> {
        let refused =
            |why: &str| Err(Refusal::new(Code::TokenMissing, format!("the JWE holds no signature, and {why}")));
        match (outer.caller.has_client_certificate, trust.policy.allow_anonymous) {
            (false, false) => {
                refused("this gateway takes that only with a TLS client certificate or --allow-anonymous")
            }
            _ if self.respond_to.is_none() => refused("this gateway has no --respond-to key for the answer"),
            (true, _) => Ok(Sender::with_tls_certificate()),
            _ => Ok(Sender::default()),
        }
    }

    /// The body, if the request is of this profile. The request keeps its own otherwise.
    async fn recognise(
        &self,
        outer: &mut Outer,
        layout: &Layout,
        takes_unsigned: bool,
    ) -> Result<Option<Bytes>, Refusal> {
        let (format, headers, limit) = (self.format.clone(), &outer.head.headers, self.format.wire_limit());
        let is_bare = layout.member.is_none() && layout.coverage == Coverage::Whole;
        let (is_signed, is_jose) = (detached(headers)?.is_some(), has_media_type(headers, "application/jose"));
        let says_so = is_signed || (is_bare && is_jose);
        if format.dialect != Dialect::Standard && (is_signed || is_jose) {
            return Ok(None);
        }
        let is_coded = headers.contains_key(CONTENT_ENCODING);
        // With nothing encrypted in it, a request is told from a plain one only by where it goes.
        let takes_clear = takes_unsigned
            && outer.is_on_own_route
            && !outer.may_be_plain
            && (format.dialect != Dialect::Visa || headers.contains_key(KEY_ID));
        let is_clear = matches!(&layout.coverage, Coverage::Fields(fields) if fields.is_empty());
        let body = if says_so || (takes_clear && is_clear) {
            outer.may_be_plain = false;
            format.limits.peek(outer, limit, |_| true).await?
        } else if glance(&mut outer.body).await?.is_empty() {
            return Ok(takes_clear.then(Bytes::new));
        } else {
            format.limits.peek(outer, limit, |opening| !is_bare && (is_coded || opening != Opening::Other)).await?
        };
        let Some(body) = body else { return Ok(None) };
        let (headers, layout) = (outer.head.headers.clone(), layout.clone());
        let looking = aside_if(is_coded || body.len() > LONG, move || {
            // Nobody is authenticated yet, and ciphertext barely compresses.
            let limit = limit.min(64 * 1024 + 20 * body.len());
            let body = format.inflate(&headers, body, limit)?;
            let is_ours = says_so || (takes_clear && layout.may_be_clear()) || layout.is_carried_by(&body)?;
            Ok(is_ours.then_some(body))
        });
        match looking.await {
            Err(refusal) if outer.may_be_plain && refusal.code() != Code::Overloaded => Ok(None),
            other => other,
        }
    }

    async fn authenticate(&self, outer: &mut Outer, trust: &Arc<Trust>) -> Result<Option<Opened>, Refusal> {
        let (layouts, unsigned) =
            (self.format.layouts(&outer.head.method, outer.head.uri.path()), self.unsigned_sender(outer, trust));
        let whole = self.format.layout(&self.format.request_member, Coverage::Whole);
        let layout = layouts.as_ref().map_or(&whole, |[request, _]| request);
        let Some(body) = self.recognise(outer, layout, unsigned.is_ok()).await? else { return Ok(None) };
        outer.body = Body::default();
        boundary::check_request(&outer.head)?;
        let (server, shared, head, layouts) = (self.clone(), trust.clone(), outer.head.clone(), layouts?);
        trust
            .keys
            .run_aside_if(true, move |own| server.decrypt((head, body), layouts, unsigned, &shared, own))
            .await
            .map(Some)
    }

    fn decrypt(
        &self,
        (mut head, body): (request::Parts, Bytes),
        [mut layout, answer_layout]: [Layout; 2],
        unsigned: Result<Sender, Refusal>,
        trust: &Trust,
        own: &Identity,
    ) -> Result<Opened, Refusal> {
        fit_request(&mut layout, &head.method, &body);
        let signature = detached(&head.headers)?;
        let mut opened = layout.open((&body, signature), own, unsigned.clone().map(drop), |nested| {
            let destination = (head.method.as_str(), visible::target(&head.uri));
            nested.verify_request(destination, (&trust.peers, &self.waived), &trust.policy, SystemTime::now())
        })?;
        let (sender, claim, claims, mut to) = match opened.signed.take() {
            Some(SignedRequest { sender, claim, claims }) => {
                let to = answer_key(&sender, trust, own)?;
                (sender, claim, Some(claims), to)
            }
            None => (unsigned?, None, None, self.respond_to.clone().expect("an unsigned sender needs it")),
        };
        if let Some(algorithms) = opened.algorithms {
            to = to.answering(algorithms);
        }
        // These would let anyone on the way undo the signed method or media type, or dodge a rule.
        boundary::clean(&mut head.headers, Body::default(), boundary::overrides_method_or_target);
        let body = self.format.unpack(&mut head.headers, &mut opened)?;
        boundary::join_cookies(&mut head);
        head.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        let uri = head.uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
        let exchange = JweExchange {
            request: Some(visible::framed_request(head.method.clone(), uri, head.headers, body)),
            keys: if claims.is_some() { trust.keys.clone() } else { OwnKeys::default() },
            answer: Answer { format: self.format.clone(), method: head.method, layout: answer_layout, to, claims }
                .into(),
        };
        Ok(Opened { sender, claim, exchange: Box::new(exchange) })
    }
}

/// A request is not run unless its answer can be signed and encrypted.
fn answer_key(sender: &Sender, trust: &Trust, own: &Identity) -> Result<Recipient, Refusal> {
    let unfit =
        |whose: &str, error| Refusal::new(Code::UnknownKey, format!("no answer can be made with {whose}: {error}"));
    jwe::signing_key(&own.public()).map_err(|error| unfit("the gateway's key file", error))?;
    let keys = sender.name().and_then(|name| trust.peers.keys_of(name)).cloned().unwrap_or_default();
    Recipient::new(Dialect::Standard, &keys, None, (None, None)).map_err(|error| unfit("the sender's file", error))
}

impl ServerProfile for JweServer {
    fn name(&self) -> &'static str {
        self.format.dialect.name()
    }

    fn open<'a>(
        &'a self,
        outer: &'a mut Outer,
        trust: &'a Arc<Trust>,
    ) -> BoxFuture<'a, Result<Option<Opened>, Refusal>> {
        Box::pin(self.authenticate(outer, trust))
    }
}

struct Answer {
    format: Arc<JweFormat>,
    method: Method,
    layout: Layout,
    to: Recipient,
    /// The request's, if it was signed.
    claims: Option<Claims>,
}

struct JweExchange {
    request: Option<Request<Body>>,
    keys: OwnKeys,
    answer: Arc<Answer>,
}

impl Exchange for JweExchange {
    fn request(&mut self) -> BoxFuture<'_, Result<Request<Body>, Refusal>> {
        Box::pin(std::future::ready(Ok(self.request.take().expect("the request is taken once"))))
    }

    fn respond(&mut self, response: Response<Body>) -> BoxFuture<'_, Result<Response<Body>, Refusal>> {
        let (answer, keys) = (self.answer.clone(), self.keys.clone());
        Box::pin(async move {
            let (mut head, plain) = response.into_parts();
            // An ETag is often a hash of the plain body, against which a field could be guessed.
            if answer.layout.coverage != CLEAR || head.status.as_u16() >= 400 {
                head.headers.remove(ETAG);
            }
            let mut declared = None;
            let body = if visible::response_is_bodiless(&answer.method, head.status) {
                declared = head.headers.remove(CONTENT_LENGTH);
                Bytes::new()
            } else {
                visible::read_answer(plain, answer.format.limits).await?
            };
            let sealing = keys.run_aside_if(true, move |own| {
                let layout = fit_response(answer.layout.clone(), &answer.method, head.status, &body);
                let claims = answer.claims.as_ref().map(|request| request.response(head.status));
                let body = answer.format.seal(&layout, (&mut head.headers, body), (&answer.to, claims), own)?;
                head.headers.extend(declared.map(|length| (CONTENT_LENGTH, length)));
                head.headers.insert(CACHE_CONTROL, NO_STORE);
                Ok(Response::from_parts(head, body.into()))
            });
            sealing.await
        })
    }
}
