//! Metrics and the log line of each request. Nothing here is given a key, a token, a body, a path or a query.

use std::fmt;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use parking_lot::RwLock;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use sealane::{Refusal, Sender};

/// Past this many, peers share one label, so that a fleet of devices cannot swamp the metrics.
const MAX_PEER_LABELS: usize = 200;

#[derive(Clone, Copy)]
pub struct RequestId(u64);

impl RequestId {
    pub fn next() -> Self {
        static NEXT: LazyLock<AtomicU64> = LazyLock::new(|| u64::from_ne_bytes(sealane::internal::random()).into());
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

impl fmt::Display for RequestId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

type Labels<const N: usize> = [(&'static str, &'static str); N];

pub struct Metrics {
    registry: Registry,
    requests: Family<Labels<3>, Counter>,
    durations: Family<Labels<1>, Histogram, fn() -> Histogram>,
    reloads: Family<Labels<1>, Counter>,
    /// The series of each profile, outcome and peer. A `Family` takes several times as long to find one.
    series: RwLock<foldhash::HashMap<[&'static str; 3], (Counter, Histogram)>>,
    peer_labels: RwLock<foldhash::HashMap<Box<str>, &'static str>>,
    pub connections: Gauge,
    pub lanes_opened: Counter,
}

/// One set for the process, as Prometheus sees it.
pub static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    let mut metrics = Metrics {
        registry: Registry::with_prefix("sealane"),
        requests: Family::default(),
        durations: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.000_25, 2.0, 18))),
        reloads: Family::default(),
        series: RwLock::default(),
        peer_labels: RwLock::default(),
        connections: Gauge::default(),
        lanes_opened: Counter::default(),
    };
    let registry = &mut metrics.registry;
    registry.register("requests", "Requests by profile, outcome and peer", metrics.requests.clone());
    registry.register("request_duration_seconds", "Time until the answer's head", metrics.durations.clone());
    registry.register("reloads", "Reloads of keys, peers and config, by result", metrics.reloads.clone());
    registry.register("connections", "Open connections from callers", metrics.connections.clone());
    registry.register(
        "lanes_opened",
        "Lanes opened or accepted, each a private-key operation",
        metrics.lanes_opened.clone(),
    );
    metrics
});

impl Metrics {
    pub fn render(&self) -> String {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).expect("a string takes any text");
        text
    }

    pub fn count_reload(&self, succeeded: bool) {
        self.reloads.get_or_create(&[("result", if succeeded { "ok" } else { "failed" })]).inc();
    }

    fn count_request(&self, labels @ [profile, outcome, peer]: [&'static str; 3], seconds: f64) {
        let count = |(requests, durations): &(Counter, Histogram)| {
            requests.inc();
            durations.observe(seconds);
        };
        if self.series.read().get(&labels).map(count).is_none() {
            let requests =
                self.requests.get_or_create_owned(&[("profile", profile), ("outcome", outcome), ("peer", peer)]);
            let durations = self.durations.get_or_create_owned(&[("profile", profile)]);
            count(self.series.write().entry(labels).or_insert((requests, durations)));
        }
    }

    fn peer_label(&self, name: &str) -> &'static str {
        let labels = self.peer_labels.read();
        match labels.get(name) {
            Some(label) => return label,
            None if labels.len() >= MAX_PEER_LABELS => return "(other)",
            None => drop(labels),
        }
        // The encoder writes a value as it is, so what would end it early is replaced.
        self.peer_labels.write().entry(name.into()).or_insert_with(|| name.replace(['"', '\\'], "_").leak())
    }
}

/// What becomes known of a request as it is handled.
pub struct Record {
    pub id: RequestId,
    pub profile: &'static str,
    pub sender: Option<Sender>,
    pub route: Option<Arc<str>>,
    remote: Option<SocketAddr>,
    started: Instant,
}

impl Record {
    pub fn start(remote: Option<SocketAddr>) -> Self {
        Self { id: RequestId::next(), profile: "none", sender: None, route: None, remote, started: Instant::now() }
    }

    /// Counts and logs the end: the name of a good outcome, or the refusal.
    pub fn finish(&self, outcome: Result<&'static str, &Refusal>, status: http::StatusCode) {
        let peer = self.sender.as_ref().map(|sender| sender.name().unwrap_or("(anonymous)"));
        let label = peer.map_or("(unknown)", |name| METRICS.peer_label(name));
        let name = outcome.unwrap_or_else(|refusal| refusal.code().as_str());
        let seconds = self.started.elapsed().as_secs_f64();
        METRICS.count_request([self.profile, name, label], seconds);
        macro_rules! log {
            ($level:ident, $($rest:tt)*) => {
                tracing::$level!(
                    request_id = %self.id, remote = self.remote.map(tracing::field::display), profile = self.profile,
                    peer, route = self.route.as_deref(), status = status.as_u16(), $($rest)*
                )
            };
        }
        match outcome {
            Ok(outcome) => log!(debug, outcome, seconds, "served"),
            Err(refusal) => log!(warn, code = name, cause = refusal.cause(), "refused"),
        }
    }
}

/// Logs why a body was cut off after its head had gone, when no answer can say so.
pub fn log_cut(id: RequestId, refusal: &Refusal) {
    tracing::warn!(request_id = %id, code = refusal.code().as_str(), cause = refusal.cause(), "stream aborted");
}
