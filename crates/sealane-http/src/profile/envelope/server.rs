use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Method, Request, Response, Uri};
use sealane::internal::envelope::{self, Heading, Reply, aes_ecc, ecies, headers};
use sealane::internal::json::{self, Opening};
use sealane::{Code, Refusal};

use super::{HEADERS, decode_header, place};
use crate::Body;
use crate::boundary::bearer_token;
use crate::profile::buffer::{BufferLimits, glance, hold};
use crate::profile::visible::{self, ENVELOPE, JSON, LONG};
use crate::profile::{BoxFuture, Exchange, Opened, Outer, ServerProfile, Trust, aside_if, sealed_response};

#[derive(Clone, Copy)]
pub enum EnvelopeKind {
    AesEcc,
    Ecies,
}

pub struct EnvelopeServer {
    pub kind: EnvelopeKind,
    pub limits: BufferLimits,
}

enum Parsed {
    AesEcc(aes_ecc::Envelope),
    Ecies(ecies::Envelope),
}

impl EnvelopeServer {
    /// The JSON that may be this profile's envelope.
    async fn candidate(&self, outer: &mut Outer) -> Result<Option<Bytes>, Refusal> {
        let members: &[&str] = match self.kind {
            EnvelopeKind::AesEcc => &aes_ecc::MEMBERS,
            EnvelopeKind::Ecies => &ecies::MEMBERS,
        };
        match visible::single(&outer.head.headers, &ENVELOPE)? {
            "" => {
                let wanted = |opening: Opening<'_>| match opening {
                    Opening::StringMember(name) => members.contains(&&*name),
                    other => other == Opening::Undecided,
                };
                self.limits.peek(outer, self.limits.sealed(1), wanted).await
            }
            // Dots make it a JWE.
            text if text.contains('.') => Ok(None),
            text if glance(&mut outer.body).await?.is_empty() => decode_header(text).map(Some),
            _ => Err(visible::both_at_once()),
        }
    }

    fn parse(&self, bytes: &[u8], outer: &Outer, trust: &Trust) -> Result<Option<Parsed>, Refusal> {
        let json = match json::parse(bytes) {
            Ok(json) => json,
            Err(_) if outer.may_be_plain || json::opening(bytes) == Opening::Undecided => return Ok(None),
            Err(refusal) => return Err(refusal),
        };
        Ok(match self.kind {
            EnvelopeKind::AesEcc => aes_ecc::Envelope::parse(json)?.map(Parsed::AesEcc),
            // A plain API's own `data` may be base64 too.
            EnvelopeKind::Ecies => ecies::Envelope::parse(json)
                .filter(|envelope| !outer.may_be_plain || envelope.names_a_peer(&trust.peers))
                .map(Parsed::Ecies),
        })
    }

    async fn authenticate(&self, outer: &mut Outer, trust: &Arc<Trust>) -> Result<Option<Opened>, Refusal> {
        // Whatever becomes of a request that says it is an envelope, it never goes on as a plain one.
        if [HEADERS, ENVELOPE].iter().any(|name| outer.head.headers.contains_key(name)) {
            outer.may_be_plain = false;
        }
        let Some(bytes) = self.candidate(outer).await? else { return Ok(None) };
        let Some(parsed) = self.parse(&bytes, outer, trust)? else { return Ok(None) };
        outer.body = Body::default();
        let (head, is_long) = (&outer.head, bytes.len() > LONG);
        let text = visible::single(&head.headers, &HEADERS)?.to_owned();
        let heading = Heading {
            method: head.method.to_string(),
            target: visible::target(&head.uri).into(),
            headers: text.clone(),
        };
        let (shared, now) = (trust.clone(), SystemTime::now());
        let envelope::Opened { sender, claim, body, reply } = match parsed {
            Parsed::AesEcc(envelope) => {
                let token = String::from_utf8_lossy(bearer_token(&head.headers)?);
                let token = aes_ecc::Token::verify(&token, &trust.peers, &trust.policy, now)?;
                let job = move |own: &_| envelope.open(token, &heading, own, &shared.policy.service);
                trust.keys.run_aside_if(is_long, job).await?
            }
            Parsed::Ecies(envelope) => {
                let job = move |own: &_| envelope.open(&heading, own, &shared.peers, &shared.policy, now);
                trust.keys.run_aside_if(is_long, job).await?
            }
        };
        let exchange = EnvelopeExchange {
            method: head.method.clone(),
            // The outer authority is not authenticated.
            uri: head.uri.path_and_query().cloned().map(Uri::from).unwrap_or_default(),
            headers: text,
            body: hold(body),
            reply: reply.into(),
            limits: self.limits,
        };
        Ok(Some(Opened { sender, claim: Some(claim), exchange: Box::new(exchange) }))
    }
}

impl ServerProfile for EnvelopeServer {
    fn name(&self) -> &'static str {
        match self.kind {
            EnvelopeKind::AesEcc => aes_ecc::NAME,
            EnvelopeKind::Ecies => ecies::NAME,
        }
    }

    fn open<'a>(
        &'a self,
        outer: &'a mut Outer,
        trust: &'a Arc<Trust>,
    ) -> BoxFuture<'a, Result<Option<Opened>, Refusal>> {
        Box::pin(self.authenticate(outer, trust))
    }
}

struct EnvelopeExchange {
    method: Method,
    uri: Uri,
    /// The text of `Sealane-Headers`.
    headers: String,
    body: Bytes,
    reply: Arc<Reply>,
    limits: BufferLimits,
}

impl Exchange for EnvelopeExchange {
    fn request(&mut self) -> BoxFuture<'_, Result<Request<Body>, Refusal>> {
        Box::pin(async {
            let body = std::mem::take(&mut self.body);
            self.limits.check(&body)?;
            let mut headers = headers::decode(&self.headers, !body.is_empty())?;
            if headers.contains_key(http::header::TRANSFER_ENCODING) {
                return Err(Refusal::new(Code::Malformed, "Sealane-Headers cannot name a transfer coding"));
            }
            visible::unframe(&mut headers, &body)?;
            Ok(visible::framed_request(self.method.clone(), self.uri.clone(), headers, body))
        })
    }

    fn respond(&mut self, response: Response<Body>) -> BoxFuture<'_, Result<Response<Body>, Refusal>> {
        Box::pin(async {
            let (mut head, plain) = response.into_parts();
            let (status, mut body) = (head.status, Bytes::new());
            let is_bodiless = visible::response_is_bodiless(&self.method, status);
            if !is_bodiless {
                body = visible::read_answer(plain, self.limits).await?;
                visible::unframe(&mut head.headers, &body)?;
            }
            let (text, reply, is_long) = (headers::encode(&head.headers)?, self.reply.clone(), body.len() > LONG);
            let job = move || Ok((reply.seal(status, &text, &body, SystemTime::now()), text));
            let (json, text) = aside_if(is_long, job).await?;
            let mut outer = sealed_response(Body::default(), JSON);
            outer.headers_mut().remove(CONTENT_TYPE);
            *outer.body_mut() = place(outer.headers_mut(), text, json, is_bodiless)?.into();
            *outer.status_mut() = status;
            Ok(outer)
        })
    }
}
