//! The seven threat scenarios of the AES-ECC study (its table 5), each really run against the gateway.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderMap, Request, Response, StatusCode};
use sealane::Code;
use sealane::internal::base64;

use super::rig::{Crossing, Payment, Rig, exchange};
use super::{API_KEY, PAYMENT, TARGET};
use crate::failure::Outcome;
use crate::profile::Profile;

pub struct Verdict {
    pub scenario: &'static str,
    pub outcome: String,
    pub is_right: bool,
}

pub async fn run(rig: &Rig, payment: &Payment) -> Outcome<Vec<Verdict>> {
    let refused = |scenario, expected: Code, answer: Response<Bytes>| {
        let code = answer.headers().get("sealane-error").and_then(|code| code.to_str().ok());
        let (status, reached_api) = (answer.status(), rig.api_calls() > 1);
        let outcome = match code {
            Some(code) if !reached_api => format!("refused: {} {code}", status.as_u16()),
            _ => format!("NOT REFUSED: status {}, API calls: {}", status.as_u16(), rig.api_calls()),
        };
        Verdict {
            scenario,
            outcome,
            is_right: code == Some(expected.as_str()) && status == expected.status() && !reached_api,
        }
    };
    let expired = rig.seal_with_token_from(SystemTime::now() - Duration::from_secs(3600))?;
    let replayed = payment.on_wire.request.clone();
    Ok(vec![
        normal(payment),
        refused("Changed payload", Code::Tampered, rig.pay_with(Box::new(change_payload)).await?),
        refused("Replay", Code::Replayed, exchange(&rig.gateway, replayed).await?.response),
        refused("Expired token", Code::TokenExpired, exchange(&rig.gateway, expired).await?.response),
        refused("Missing token", Code::TokenMissing, rig.pay_with(Box::new(remove_token)).await?),
        refused("Changed token", Code::TokenInvalid, rig.pay_with(Box::new(extend_token)).await?),
        passive_capture(&payment.on_wire, rig.profile == Profile::Lane.name()),
    ])
}

fn normal(payment: &Payment) -> Verdict {
    let status = payment.at_caller.response.status();
    let is_right = status == StatusCode::CREATED && payment.at_api.body() == PAYMENT && payment.at_api.uri() == TARGET;
    Verdict { scenario: "Normal", outcome: format!("accepted: {status}"), is_right }
}

fn change_payload(request: &mut Request<Bytes>) {
    let mut body = request.body().to_vec();
    // In an envelope this is in the ciphertext, and stays base64.
    let at = if body.starts_with(b"{\"ciphertext") { 30 } else { body.len() / 2 };
    body[at] = if body[at] == b'A' { b'B' } else { b'A' };
    *request.body_mut() = body.into();
}

fn remove_token(request: &mut Request<Bytes>) {
    request.headers_mut().remove(AUTHORIZATION);
}

/// Gives the token one more second to live, under its old signature.
fn extend_token(request: &mut Request<Bytes>) {
    let extended = || {
        let mut parts: Vec<String> =
            request.headers().get(AUTHORIZATION)?.to_str().ok()?.split('.').map(Into::into).collect();
        let mut claims: serde_json::Value = serde_json::from_slice(&base64::decode_url(parts.get(1)?)?).ok()?;
        claims["exp"] = (claims["exp"].as_u64()? + 1).into();
        parts[1] = base64::encode_url(claims.to_string());
        parts.join(".").parse().ok()
    };
    if let Some(token) = extended() {
        request.headers_mut().insert(AUTHORIZATION, token);
    }
}

fn passive_capture(Crossing { request, response }: &Crossing, hides_the_head: bool) -> Verdict {
    let fields = |headers: &HeaderMap| -> Vec<u8> {
        headers.iter().flat_map(|(n, v)| [n.as_ref(), v.as_bytes()].concat()).collect()
    };
    let target = request.uri().to_string().into_bytes();
    let capture =
        [&target, &fields(request.headers()), &request.body()[..], &fields(response.headers()), response.body()]
            .concat();
    let secrets = [
        ("card", "4111111111111111"),
        ("amount", "10.10"),
        ("answer", "approved"),
        ("path", TARGET),
        ("API key", API_KEY.1),
    ];
    let (secrets, visible) =
        if hides_the_head { (&secrets[..], "") } else { (&secrets[..3], "; path and headers are not hidden") };
    let names: Vec<_> = secrets.iter().map(|(name, _)| *name).collect();
    let is_readable = |secret: &str| capture.windows(secret.len()).any(|window| window == secret.as_bytes());
    let leaked: Vec<_> = secrets.iter().filter(|(_, secret)| is_readable(secret)).map(|(name, _)| *name).collect();
    let outcome = match leaked[..] {
        [] => format!("unreadable: no {} in {} bytes{visible}", names.join(", "), capture.len()),
        _ => format!("READABLE: {}", leaked.join(", ")),
    };
    Verdict { scenario: "Passive capture", outcome, is_right: leaked.is_empty() }
}
