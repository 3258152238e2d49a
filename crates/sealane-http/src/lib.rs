//! Sealane over HTTP: a [`Client`] that seals requests, and a [`GatewayLayer`] that opens them inside a Rust server.
//!
//! The `sealane` command builds its proxy and its gateway from the same code. Everything here runs on tokio.

mod admin;
mod body;
mod boundary;
mod client;
mod gateway;
mod net;
mod problem;
mod profile;
mod proxy;
mod replay;
mod telemetry;
mod worker;

pub use body::Body;
pub use client::{Client, ClientOptions};
pub use gateway::{GatewayLayer, GatewayOptions, GatewayService};
pub use profile::BoxFuture;
pub use replay::{EmbeddedStore, RedisOptions, RedisStore, ReplayStore, StoreOptions};

/// Why a client or a store could not be made from its settings.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SetupError(String);

fn create_private_folder(path: &std::path::Path) -> std::io::Result<()> {
    std::os::unix::fs::DirBuilderExt::mode(std::fs::DirBuilder::new().recursive(true), 0o700).create(path)
}

/// Shared with Sealane's own crates, which pin this crate's exact version. No compatibility promise.
#[doc(hidden)]
pub mod internal {
    pub use crate::admin::answer as admin_answer;
    pub use crate::boundary::{loose_segments, strip_path};
    pub use crate::gateway::routes::{Plain, Route, Routes};
    pub use crate::gateway::{Gateway, GatewaySettings, UploadLimits};
    pub use crate::net::endpoint::Endpoint;
    pub use crate::net::listener::{Bound, ListenAddress, bind_unix};
    pub use crate::net::server::{Handler, ServerOptions, serve};
    pub use crate::net::tls;
    pub use crate::net::upstream::{HttpVersion, Upstream, UpstreamOptions};
    pub use crate::net::wire_log::WireLog;
    pub use crate::profile::buffer::BufferLimits;
    pub use crate::profile::envelope::{EnvelopeClient, EnvelopeKind, EnvelopeSender, EnvelopeServer};
    pub use crate::profile::jwe::{Direction, FieldRule, JweClient, JweFormat, JweServer, PathPattern};
    pub use crate::profile::lane::{LaneClient, LaneLimits, LaneServer};
    pub use crate::profile::{ClientProfile, OwnKeys, ServerProfile, Trust};
    pub use crate::proxy::{Proxy, ProxySettings};
    pub use crate::telemetry::METRICS;
    pub use crate::worker::{Worker, WorkerClient};
}
