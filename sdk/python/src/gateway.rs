//! The tower layer, with Python as the service inside it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use http::{Request, Response};
use pyo3::exceptions::PyOSError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use sealane::Peers;
use sealane_http::{
    BoxFuture, EmbeddedStore, GatewayLayer, GatewayOptions, RedisOptions, RedisStore, ReplayStore, StoreOptions,
};
use tokio::sync::oneshot;
use tower_layer::Layer;
use tower_service::Service;

use crate::invalid;
use crate::keys::{Identity, PublicIdentity, key_error};
use crate::message::{self, Body, Fields, request_for_python, request_head, response_for_python};
use crate::process::{Local, lock, runtime};
use crate::task::Task;

type Answer = Response<sealane_http::Body>;
type Handover = (Request<sealane_http::Body>, oneshot::Sender<Answer>);
pub type NamedKeys<'py> = BTreeMap<String, Bound<'py, PublicIdentity>>;

pub fn peers_of(named: &NamedKeys<'_>) -> PyResult<Peers> {
    let mut peers = Peers::default();
    for (name, keys) in named {
        peers.add(name, &keys.get().0.public()).map_err(|error| key_error(format!("the peer {name:?}: {error}")))?;
    }
    Ok(peers)
}

fn own_keys(key: &Identity) -> PyResult<sealane::Identity> {
    sealane::internal::kem_key(&key.identity.public()).map_err(|error| key_error(format!("key: {error}")))?;
    Ok(key.identity.clone())
}

/// Hands one request to Python.
#[derive(Clone)]
struct Application(Arc<Mutex<Option<oneshot::Sender<Handover>>>>);

impl Service<Request<sealane_http::Body>> for Application {
    type Response = Answer;
    type Error = &'static str;
    type Future = BoxFuture<'static, Result<Answer, &'static str>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), &'static str>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<sealane_http::Body>) -> Self::Future {
        let (reply, answer) = oneshot::channel();
        if let Some(handover) = lock(&self.0).take() {
            // If nobody waits for it, `reply` is dropped, which is reported below.
            let _ = handover.send((request, reply));
        }
        Box::pin(async { answer.await.map_err(|_| "the application gave no answer") })
    }
}

/// Takes the application's answer.
#[pyclass(frozen, module = "sealane._native")]
pub struct Reply(Mutex<Option<oneshot::Sender<Answer>>>);

#[pymethods]
impl Reply {
    fn send(&self, status: u16, fields: Fields, body: &Body) -> PyResult<()> {
        let answer = message::response(status, &fields, body)?;
        // The caller may have gone.
        let _ = lock(&self.0).take().ok_or_else(|| invalid("the request has been answered"))?.send(answer);
        Ok(())
    }
}

struct Running {
    layer: GatewayLayer,
    store: Arc<dyn ReplayStore>,
    embedded: Option<Arc<EmbeddedStore>>,
}

#[pyclass(frozen, module = "sealane._native")]
pub struct Gateway(Local<Running>);

#[pymethods]
impl Gateway {
    #[new]
    #[expect(clippy::too_many_arguments, reason = "Python passes them by name")]
    fn new(
        py: Python<'_>,
        key: &Identity,
        peers: NamedKeys<'_>,
        replay_store: PathBuf,
        service: String,
        allow_anonymous: bool,
        cors_origins: Vec<String>,
        skew: f64,
        redis_password: Option<String>,
        redis_ca: Option<Vec<u8>>,
    ) -> PyResult<Self> {
        crate::log::start();
        let (own, peers) = (own_keys(key)?, peers_of(&peers)?);
        let skew = Duration::try_from_secs_f64(skew).ok().filter(|skew| !skew.is_zero());
        let (mut options, mut limits) = (GatewayOptions::default(), StoreOptions::default());
        limits.skew = skew.ok_or_else(|| invalid("skew must be above 0"))?;
        (options.policy.service, options.policy.allow_anonymous) = (service, allow_anonymous);
        (options.policy.skew, options.cors_origins) = (limits.skew, cors_origins);

        let (store, embedded): (Arc<dyn ReplayStore>, _) = match replay_store.to_str().filter(|url| url.contains("://"))
        {
            Some(url) => {
                let (mut redis, _context) = (RedisOptions::default(), runtime(py)?.enter());
                (redis.store, redis.password, redis.ca_pem) = (limits, redis_password.map(Into::into), redis_ca);
                let store =
                    RedisStore::connect(url, redis).map_err(|error| invalid(format!("replay_store: {error}")))?;
                (Arc::new(store), None)
            }
            None => {
                let store = Arc::new(py.detach(|| EmbeddedStore::open(&replay_store, limits)).map_err(|error| {
                    PyOSError::new_err(format!("cannot use {} as the replay store: {error}", replay_store.display()))
                })?);
                (store.clone(), Some(store))
            }
        };
        Ok(Self(Local::new(Running { layer: GatewayLayer::new(own, peers, store.clone(), options), store, embedded })))
    }

    fn is_ready(&self) -> PyResult<bool> {
        Ok(self.0.get()?.store.is_ready())
    }

    fn update(&self, key: &Identity, peers: NamedKeys<'_>) -> PyResult<()> {
        self.0.get()?.layer.update(own_keys(key)?, peers_of(&peers)?);
        Ok(())
    }

    /// Two tasks, which must run side by side: the first gives the outer response; the second gives the opened
    /// request and its `Reply`, or `None` if the gateway answers by itself.
    fn answer(&self, method: &str, target: PyBackedBytes, fields: Fields, body: &Body) -> PyResult<(Task, Task)> {
        let (handover, opened) = oneshot::channel();
        let application = Application(Arc::new(Mutex::new(Some(handover))));
        let request = Request::from_parts(request_head(method, &target, &fields)?, body.take()?);
        let answer = self.0.get()?.layer.layer(application).call(request);
        let outer = Task::new(async {
            let Ok(response) = answer.await;
            Ok(response_for_python(response))
        });
        let inner = Task::new(async {
            Ok(opened.await.ok().map(|(request, reply)| (request_for_python(request), Reply(Mutex::new(Some(reply))))))
        });
        Ok((outer, inner))
    }

    /// Forces an embedded store to disk.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        let store = &self.0.get()?.embedded;
        Ok(py.detach(|| store.as_ref().map_or(Ok(()), |store| store.close()))?)
    }
}
