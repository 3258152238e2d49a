//! Everything that the desktop client does outside its page: it keeps the device's folder, runs the security workers,
//! and passes the page's requests to them. There is no cryptography here, and the private key is never read.

mod folder;
mod server;
mod wire;
mod worker;

use std::{ffi::OsString, path::Path};

use hyper::{Request, header};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use folder::Folder;
use server::{Profile, Server};
use worker::Worker;

/// Errors are sentences for the page to show.
pub type Result<T> = std::result::Result<T, String>;

#[derive(Serialize)]
pub struct About {
    device: String,
    server: String,
    profile: Profile,
}

/// A request of the page's.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Call {
    /// Whose request it is. A late retry must never run under the next user's session.
    account: Option<String>,
    method: String,
    path: String,
    body: Option<Value>,
    idempotency_key: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Answer {
    status: u16,
    sealane_error: Option<String>,
    body: Value,
}

#[derive(Serialize)]
pub struct Reply {
    profile: Profile,
    /// `None` if the worker gave none. The request may have run all the same.
    answer: Option<Answer>,
    wire: Vec<wire::Exchange>,
}

struct Session {
    account: String,
    token: String,
}

pub struct Device {
    name: String,
    server: Server,
    folder: Folder,
    lane: Worker,
    ecies: Option<Worker>,
    /// The token stays here, out of the page's reach. Calls hold the lock in turn, so whatever crosses the wire
    /// meanwhile is theirs.
    session: Mutex<Option<Session>>,
}

impl Device {
    /// Takes the arguments `SERVER_JSON FOLDER NAME`. The workers run until this process ends, however it does.
    pub fn start(arguments: impl Iterator<Item = OsString>) -> Result<Self> {
        let Ok([server, folder, name]) = <[OsString; 3]>::try_from(arguments.collect::<Vec<_>>()) else {
            return Err("Give three arguments: server.json, this device's folder, and its name.".into());
        };
        let server = Server::read(Path::new(&server))?;
        let folder = Folder::open(Path::new(&folder))?;
        let start = |profile| Worker::start(profile, &server, &folder);
        let lane = start(Profile::Lane);
        let ecies = (server.profile == Profile::Ecies).then(|| start(Profile::Ecies));
        Ok(Self { name: name.to_string_lossy().into(), server, folder, lane, ecies, session: Mutex::default() })
    }

    pub fn about(&self) -> About {
        About { device: self.name.clone(), server: self.server.url.clone(), profile: self.server.profile }
    }

    /// An error means that nothing was sent.
    pub async fn request(&self, mut call: Call) -> Result<Reply> {
        let route = Route::of(&call.method, &call.path).ok_or("The API has no such request.")?;
        let mut session = self.session.lock().await;

        let mut request = Request::builder().method(&*call.method).uri(&call.path).header(header::HOST, "localhost");
        if let Some(own) = session.as_ref().filter(|session| call.account.as_ref() == Some(&session.account)) {
            request = request.header(header::AUTHORIZATION, format!("Bearer {}", own.token));
        }
        if let Some(key) = &call.idempotency_key {
            request = request.header("idempotency-key", key);
        }
        if let Some(Value::Object(body)) = &mut call.body {
            request = request.header(header::CONTENT_TYPE, "application/json");
            if route == Route::Enrol {
                body.insert("device".into(), json!({ "name": self.name, "public_key": self.folder.public_key }));
            }
        }
        let body = call.body.map(|body| body.to_string()).unwrap_or_default();
        let request = request.body(body).map_err(|error| format!("The request is malformed: {error}."))?;

        // `ecies` only works between parties that know each other, so enrolment always goes by `lane`.
        let worker = self.ecies.as_ref().filter(|_| route != Route::Enrol).unwrap_or(&self.lane);
        if route == Route::LogOut {
            *session = None;
        }
        let (response, wire) = worker.send(request).await?;
        let mut answer = response.map(|response| Answer {
            status: response.status().as_u16(),
            sealane_error: response.headers().get("sealane-error").map(|code| code.to_str().unwrap_or("").into()),
            body: serde_json::from_slice(response.body()).unwrap_or_default(),
        });
        if route == Route::Enrol {
            *session = answer.as_mut().and_then(|answer| take_session(&mut answer.body));
        }
        Ok(Reply { profile: worker.profile, answer, wire })
    }

    /// The operation of this account whose outcome is not yet known, if there is one.
    pub fn load_unsettled(&self, account: &str) -> Result<Option<Value>> {
        self.folder.load_unsettled(account)
    }

    /// Returns once the operation is on disk or, given `None`, gone from it.
    pub fn store_unsettled(&self, account: &str, operation: Option<Value>) -> Result<()> {
        self.folder.store_unsettled(account, operation)
    }
}

fn take_session(body: &mut Value) -> Option<Session> {
    let token = std::mem::replace(body.get_mut("token")?, wire::HIDDEN.into());
    Some(Session { account: body["user"]["username"].as_str()?.into(), token: token.as_str()?.into() })
}

/// The worker signs whatever it is given, so the page may ask for these requests and no others.
#[derive(PartialEq)]
enum Route {
    Enrol,
    LogOut,
    Other,
}

impl Route {
    fn of(method: &str, target: &str) -> Option<Self> {
        let path = target.split('?').next()?.strip_prefix("/v1/")?;
        match (method, &path.split('/').collect::<Vec<_>>()[..]) {
            ("POST", ["signup" | "login"]) => Some(Self::Enrol),
            ("POST", ["logout"]) => Some(Self::LogOut),
            ("GET", ["balance" | "history" | "merchants" | "devices"])
            | ("POST", ["deposits" | "withdrawals" | "transfers" | "payments"]) => Some(Self::Other),
            ("GET", ["users", name]) | ("DELETE", ["devices", name]) if is_plain_name(name) => Some(Self::Other),
            _ => None,
        }
    }
}

/// Whether a username or a device's id is safe as a path segment and as a file name.
fn is_plain_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}
