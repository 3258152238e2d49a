use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::{Method, request, response};

use super::schedule::{Head, LaneSecret, export_context, hpke_info};
use super::token::{Claims, MAX_LIFE, TYP};
use super::{Opener, Sealer};
use crate::bhttp::encode;
use crate::crypto::{base64, random};
use crate::key::jwk::Jwk;
use crate::policy::unix_ms;
use crate::{Identity, KeyError, PublicIdentity, PublicKey, Refusal, jws};

/// How many seconds a token outlives its lane's last use, for requests still on their way.
const GRACE: u64 = 120;

/// A sender's settings.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct LaneOptions {
    /// The name that the gateway was given too. Empty by default.
    pub service: String,
    /// How long a lane is used: 120 s by default, and [`MAX_LIFETIME`](Self::MAX_LIFETIME) at most. With zero,
    /// each request gets its own.
    pub lifetime: Duration,
    /// Puts the public signing key into the token, for a gateway that takes senders it does not know.
    pub anonymous: bool,
}

impl LaneOptions {
    /// A longer lifetime is cut to this.
    pub const MAX_LIFETIME: Duration = Duration::from_secs(MAX_LIFE - GRACE);
}

impl Default for LaneOptions {
    fn default() -> Self {
        Self { service: String::new(), lifetime: Duration::from_secs(120), anonymous: false }
    }
}

/// A request's nonce and time. Sealed again under the same stamp and signing key, a request still runs at most once.
#[derive(Debug, Clone)]
pub struct Stamp {
    nonce: [u8; 16],
    time_ms: u64,
}

impl Stamp {
    /// A stamp for a new request.
    pub fn new(now: SystemTime) -> Self {
        Self { nonce: random(), time_ms: unix_ms(now) }
    }
}

/// The sender's end of a lane.
pub struct Lane {
    token: String,
    pub(super) secret: Arc<LaneSecret>,
    usable_ms: std::ops::Range<u64>,
}

/// The key that a lane to these keys is sealed to.
pub fn kem_key(keys: &PublicIdentity) -> Result<&PublicKey, KeyError> {
    keys.keys().find(|key| key.is_kem()).ok_or_else(|| {
        KeyError::Unfit("it has no key that a lane can be sealed to; a pq, X25519 or P-256 key is needed".into())
    })
}

impl Lane {
    /// Opens a lane from the first signing key of `own` to the first fit key of `to`. Nothing is sent.
    pub fn open(own: &Identity, to: &PublicIdentity, options: &LaneOptions, now: SystemTime) -> Result<Self, KeyError> {
        let (signer, recipient) = (own.signing_key()?, kem_key(to)?);
        let encapsulation = recipient.encapsulate(&hpke_info(&options.service))?;
        let (iat, lifetime) = (unix_ms(now) / 1000, options.lifetime.min(LaneOptions::MAX_LIFETIME).as_secs());
        let public = signer.public();
        let claims = Claims {
            iss: public.id().to_string(),
            aud: recipient.id().to_string(),
            iat,
            exp: iat + lifetime + GRACE,
            enc: base64::encode_url(&encapsulation.enc),
        };
        let mut header = jws::Header::new(TYP, public);
        header.jwk = options.anonymous.then(|| Jwk::required_members(public.kind(), public.bytes()));
        let token = jws::sign(&header, &claims, &**signer)?;
        let secret = LaneSecret::new(&encapsulation.export(&export_context(&token))).into();
        Ok(Self { token, secret, usable_ms: iat * 1000..(iat + lifetime) * 1000 })
    }

    /// What each request carries after `Authorization: Bearer `.
    pub fn token(&self) -> &str {
        &self.token
    }

    /// Whether the lane may take another request. A clock that has been set back ends it too.
    pub fn is_current(&self, now: SystemTime) -> bool {
        self.usable_ms.contains(&unix_ms(now))
    }

    /// Starts a request. The opener is the only thing that can read its response.
    pub fn seal(&self, stamp: &Stamp, request: &request::Parts) -> Result<(Sealer, Opener<response::Parts>), Refusal> {
        let mut head: Head = [0; 40];
        head[..16].copy_from_slice(&stamp.nonce);
        head[16..24].copy_from_slice(&stamp.time_ms.to_be_bytes());
        head[24..].copy_from_slice(&random::<16>());
        let sealer = Sealer::new(&self.secret.request_key(&head), &head, &encode::request_head(request)?, false);
        Ok((sealer, Opener::for_response(self.secret.clone(), head, request.method == Method::HEAD)))
    }
}

impl fmt::Debug for Lane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lane").field("usable_ms", &self.usable_ms).finish_non_exhaustive()
    }
}
