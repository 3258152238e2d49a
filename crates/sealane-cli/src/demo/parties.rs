//! The demo's shop and bank: their keys, and the two ends of the profile that is shown.

use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use http::Request;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use sealane::internal::envelope::{Heading, aes_ecc};
use sealane::internal::{SharedSecret, random};
use sealane::lane::{Lane, LaneOptions, MEDIA_TYPE, Stamp};
use sealane::{Identity, KeyKind, KeyUse, Peers, Policy};
use sealane_http::internal::*;

use crate::failure::{Context, Failure, Outcome};
use crate::keys::generate::generate;

const SHOP: &str = "shop";

/// The profiles that the seven scenarios apply to: those with a token.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Shown {
    /// The whole message, streamed; post-quantum
    Lane,
    /// The JSON envelope of the AES-ECC study
    AesEcc,
}

pub enum Parties {
    Lane { shop: Identity, bank: Identity },
    AesEcc { secret: SharedSecret, shop: aes_ecc::Client, bank: Identity },
}

fn own(identity: &Identity) -> OwnKeys {
    OwnKeys { identity: identity.clone(), is_remote: false }
}

impl Parties {
    pub fn new(profile: Shown) -> Outcome<Self> {
        if profile == Shown::Lane {
            let identity = || Identity::generate().or_failed("keygen");
            return Ok(Self::Lane { shop: identity()?, bank: identity()? });
        }
        let bank = generate(&[(KeyKind::P256, KeyUse::Encrypt)])?.identity().or_failed("keygen")?;
        let secret = SharedSecret::parse(hex::encode(random::<32>()).as_bytes()).or_failed("the secret")?;
        let shop = aes_ecc::Client::new(SHOP, secret.clone(), &bank.public(), "").or_failed("keygen")?;
        Ok(Self::AesEcc { secret, shop, bank })
    }

    pub fn gateway(&self) -> Outcome<(Trust, Arc<dyn ServerProfile>)> {
        let mut peers = Peers::default();
        let (bank, profile): (_, Arc<dyn ServerProfile>) = match self {
            Self::Lane { shop, bank } => {
                peers.add(SHOP, &shop.public()).map_err(Failure::failed)?;
                (bank, Arc::new(LaneServer::new(LaneLimits::default())))
            }
            Self::AesEcc { secret, bank, .. } => {
                peers.add_secret(SHOP, secret).map_err(Failure::failed)?;
                (bank, Arc::new(EnvelopeServer { kind: EnvelopeKind::AesEcc, limits: BufferLimits::default() }))
            }
        };
        Ok((Trust { keys: own(bank), peers, policy: Policy::default() }, profile))
    }

    pub fn proxy(&self, next: &Upstream) -> Outcome<Arc<dyn ClientProfile>> {
        Ok(match self {
            Self::Lane { shop, bank } => Arc::new(
                LaneClient::new(own(shop), bank.public(), LaneOptions::default(), next, None)
                    .map_err(Failure::failed)?,
            ),
            Self::AesEcc { shop, .. } => Arc::new(EnvelopeClient {
                sender: EnvelopeSender::AesEcc(shop.clone()).into(),
                keys: OwnKeys::default(),
                limits: BufferLimits::default(),
            }),
        })
    }

    /// A request, rightly sealed by the shop under a token made at `issued`.
    pub fn seal_with_token_from(&self, request: Request<Bytes>, issued: SystemTime) -> Outcome<Request<Bytes>> {
        let (head, body) = request.into_parts();
        let (target, token, media_type, sealed) = match self {
            Self::Lane { shop, bank } => {
                let lane =
                    Lane::open(shop, &bank.public(), &LaneOptions::default(), issued).map_err(Failure::failed)?;
                let (mut sealer, _) = lane.seal(&Stamp::new(SystemTime::now()), &head).map_err(Failure::failed)?;
                sealer.write(&body);
                ("/".into(), lane.token().into(), MEDIA_TYPE, sealer.finish(None).map_err(Failure::failed)?)
            }
            Self::AesEcc { shop, .. } => {
                let heading =
                    Heading { method: head.method.to_string(), target: head.uri.to_string(), headers: String::new() };
                let sealed = shop.seal(&heading, &body, issued).map_err(Failure::failed)?;
                (heading.target, sealed.token.unwrap_or_default(), "application/json", sealed.json.into())
            }
        };
        let outer = Request::post(target).header(AUTHORIZATION, format!("Bearer {token}"));
        outer.header(CONTENT_TYPE, media_type).body(sealed).map_err(Failure::failed)
    }
}
