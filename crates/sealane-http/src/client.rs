use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http::header::HOST;
use http::{Request, Response, Uri};
use sealane::internal::declared_length;
use sealane::lane::LaneOptions;
use sealane::{Identity, PublicIdentity, Refusal};

use crate::net::upstream::{Upstream, UpstreamOptions};
use crate::profile::lane::LaneClient;
use crate::profile::{ClientProfile, OwnKeys};
use crate::{Body, SetupError, boundary};

/// A [`Client`]'s settings.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ClientOptions {
    /// The service's name, the life of a lane, and whether the sender is anonymous.
    pub lane: LaneOptions,
    /// How long the gateway may take to answer. The default, 75 s, is above the gateway's own wait for the API.
    pub timeout: Duration,
    /// For an `https` URL: a PEM or DER file's bytes with the only CAs to trust. The system's by default.
    pub ca_certificates: Option<Vec<u8>>,
    /// A folder in which the gateway's latest key document outlives the process. By default it stays in memory.
    pub state_dir: Option<PathBuf>,
}

impl Default for ClientOptions {
    fn default() -> Self {
        Self { lane: LaneOptions::default(), timeout: Duration::from_secs(75), ca_certificates: None, state_dir: None }
    }
}

/// Sends sealed requests to one gateway. Clones share their connections and their lane.
#[derive(Clone)]
pub struct Client {
    profile: Arc<dyn ClientProfile>,
    gateway: Upstream,
}

impl Client {
    /// A client for the gateway at `base_url`, signing with `own` and sealing to `gateway_keys`.
    pub fn new(
        base_url: &str,
        own: Identity,
        gateway_keys: PublicIdentity,
        options: ClientOptions,
    ) -> Result<Self, SetupError> {
        let read_ca = |bytes: Vec<u8>| {
            let ca = sealane::internal::certificates(&bytes, None).map_err(|error| format!("the CA file: {error}"))?;
            crate::net::tls::client_config(Some(&ca), None)
        };
        let build = || {
            let tls = options.ca_certificates.map(read_ca).transpose()?;
            let gateway = Upstream::new(
                base_url.parse()?,
                &UpstreamOptions { tls, timeout: options.timeout, ..Default::default() },
            )?;
            let keys = OwnKeys { identity: own, is_remote: false };
            let lane = LaneClient::new(keys, gateway_keys, options.lane, &gateway, options.state_dir.as_deref())?;
            Ok(Self::with_profile(Arc::new(lane), gateway))
        };
        build().map_err(SetupError)
    }

    /// For Sealane's own crates; no compatibility promise.
    #[doc(hidden)]
    pub fn with_profile(profile: Arc<dyn ClientProfile>, gateway: Upstream) -> Self {
        Self { profile, gateway }
    }

    pub(crate) fn profile_name(&self) -> &'static str {
        self.profile.name()
    }

    /// Sends a request, whose URI needs only the API's path and query, and gives the API's answer.
    ///
    /// An error means that no authentic answer came. A refusal is not authenticated, so the request may have run
    /// all the same: repeat it only if that is safe, as under an idempotency key.
    pub async fn send(&self, request: Request<impl Into<Body>>) -> Result<Response<Body>, Refusal> {
        let (mut head, body) = request.into_parts();
        boundary::check_request(&head)?;
        boundary::join_cookies(&mut head);
        if head.uri.authority().is_none() {
            let (endpoint, mut parts) = (self.gateway.endpoint(), std::mem::take(&mut head.uri).into_parts());
            let host = head.headers.get(HOST).and_then(|host| host.as_bytes().try_into().ok());
            parts.authority = Some(host.unwrap_or_else(|| endpoint.authority.clone()));
            parts.scheme = Some(endpoint.scheme.clone());
            head.uri = Uri::from_parts(parts).expect("the path was checked, and the rest is there");
        }
        let body = boundary::clean(&mut head.headers, body.into(), |_| false);
        if let (Some(bytes), None) = (body.whole().filter(|bytes| !bytes.is_empty()), declared_length(&head.headers)?) {
            head.headers.insert(http::header::CONTENT_LENGTH, bytes.len().into());
        }
        let (mut head, body) = self.profile.send(Request::from_parts(head, body), &self.gateway).await?.into_parts();
        let body = boundary::clean(&mut head.headers, body, |_| false);
        // A caller that followed a redirect to the gateway's public address would leave the sealed path.
        boundary::localise_redirects(&mut head.headers, self.gateway.origin(), |target| Some(target.into()));
        Ok(Response::from_parts(head, body))
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Client({} to {})", self.profile.name(), self.gateway.endpoint())
    }
}
