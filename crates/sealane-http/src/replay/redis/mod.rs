//! The replay store that several gateways share: Redis or Valkey.

mod address;
mod link;
mod partition;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use sealane::{Code, Refusal, ReplayClaim, Sender};
use tokio::sync::{mpsc, oneshot};
use zeroize::Zeroizing;

use self::address::Address;
use self::link::{Dialer, Link};
use self::partition::{DOWN, Job, Pair, Partition};
use super::{ReplayStore, StoreOptions, has_passed, quota_owner, unavailable};
use crate::{BoxFuture, SetupError};

/// A hash tag in each 64th of a cluster's slots, so that any split of the slots shares the load evenly.
/// Which pair has which tag is part of the stored format.
const CLUSTER_TAGS: [u16; 64] = [
    10, 18, 113, 342, 29, 21, 3, 122, 69, 61, 72, 162, 50, 58, 153, 43, 11, 19, 112, 343, 28, 20, 2, 123, 68, 60, 73,
    163, 51, 59, 152, 42, 12, 102, 111, 119, 133, 23, 1, 9, 173, 63, 70, 78, 52, 142, 49, 41, 13, 103, 110, 118, 132,
    22, 0, 8, 172, 62, 71, 79, 53, 143, 48, 40,
];
/// Checks that wait for one partition; beyond that the store is too slow to help.
const MAX_WAITING: usize = 65_536;

/// How to reach Redis, beyond its URL.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct RedisOptions {
    /// The skew and the quota.
    pub store: StoreOptions,
    /// In place of a password in the URL.
    pub password: Option<Zeroizing<String>>,
    /// For `rediss`: the only CAs to trust, as PEM. The system's by default.
    pub ca_pem: Option<Vec<u8>>,
    /// For `rediss`: a client certificate chain and its private key, each as PEM.
    pub client_pem: Option<(Vec<u8>, Zeroizing<Vec<u8>>)>,
}

/// A replay store in Redis or Valkey: one server, Sentinel or Cluster.
///
/// It refuses while the server is down, and goes on by itself afterwards.
pub struct RedisStore(Arc<Shared>);

#[derive(Default)]
struct Shared {
    /// Set at the first connection, which shows whether the server is part of a cluster.
    partitions: OnceLock<Vec<(mpsc::Sender<Job>, Arc<AtomicU64>)>>,
    first_failure: Mutex<String>,
}

impl RedisStore {
    /// Starts to connect to `redis://HOST:PORT/DB`, `redis+cluster://HOST:PORT,...` or
    /// `redis+sentinel://HOST:PORT,.../MASTER/DB`; `rediss` means TLS. Call it inside a tokio runtime.
    pub fn connect(url: &str, options: RedisOptions) -> Result<Self, SetupError> {
        let mut address = Address::parse(url).map_err(|message| SetupError(message.into()))?;
        if !address.is_tls && (options.ca_pem.is_some() || options.client_pem.is_some()) {
            return Err(SetupError("certificates are given, but the URL is not rediss://".into()));
        }
        address.password = options.password.or(address.password);
        let client_tls = options
            .client_pem
            .map(|(client_cert, key)| redis::ClientTlsConfig { client_cert, client_key: key.to_vec() });
        let dialer = Dialer { address, certificates: redis::TlsCertificates { client_tls, root_cert: options.ca_pem } };
        // The redis crate takes the process's provider. An error says that the program has already chosen one.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let shared = Arc::<Shared>::default();
        tokio::spawn(start(Arc::downgrade(&shared), dialer.into(), options.store));
        Ok(Self(shared))
    }
}

async fn start(store: Weak<Shared>, dialer: Arc<Dialer>, options: StoreOptions) {
    loop {
        let connected = dialer.connect().await;
        let Some(store) = store.upgrade() else { return };
        let cause = match connected {
            Ok(link) => {
                let tags = if matches!(link, Link::Cluster(_)) { &CLUSTER_TAGS[..] } else { &CLUSTER_TAGS[..1] };
                let share = StoreOptions { quota: options.quota.div_ceil(tags.len() as u32), ..options };
                let spawn = |tag: &u16| {
                    let ((jobs, queue), mark) = (mpsc::channel(MAX_WAITING), Arc::new(AtomicU64::new(DOWN)));
                    tokio::spawn(
                        Partition::new(*tag, share.clone(), dialer.clone(), link.clone(), mark.clone()).run(queue),
                    );
                    (jobs, mark)
                };
                store.partitions.get_or_init(|| tags.iter().map(spawn).collect());
                return;
            }
            Err(cause) => cause,
        };
        if std::mem::replace(&mut *store.first_failure.lock(), cause.clone()) != cause {
            tracing::error!(cause, "the replay store is unavailable");
        }
        drop(store);
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

impl ReplayStore for RedisStore {
    fn admit<'a>(&'a self, claim: &'a ReplayClaim, sender: &'a Sender) -> BoxFuture<'a, Result<(), Refusal>> {
        Box::pin(async {
            let Some(partitions) = self.0.partitions.get() else {
                return Err(unavailable(format!("not connected yet: {}", self.0.first_failure.lock())));
            };
            let (jobs, _) = &partitions[usize::from(claim.fingerprint()[31]) % partitions.len()];
            let (reply, verdict) = oneshot::channel();
            jobs.try_send((Pair { claim: *claim, owner: quota_owner(sender) }, reply))
                .map_err(|_| Refusal::new(Code::Overloaded, "too many requests are waiting for the replay store"))?;
            verdict.await.map_err(unavailable)?
        })
    }

    fn is_ready(&self) -> bool {
        self.0.partitions.get().is_some_and(|all| all.iter().all(|(_, mark)| has_passed(mark.load(Ordering::Relaxed))))
    }
}
