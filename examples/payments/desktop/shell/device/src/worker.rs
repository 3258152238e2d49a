//! A security worker: a `sealane proxy` that alone reads the device's key, and the HTTP client that talks to it.

use std::{
    env, fs, io,
    os::unix::process::CommandExt,
    path::{self, Path, PathBuf},
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use http_body_util::{BodyExt, Limited};
use hyper::{Request, Response, body::Bytes, client::conn::http1, header};
use hyper_util::rt::TokioIo;
use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};
use tokio::{net::UnixStream, time};

use crate::{
    Result,
    folder::{Folder, KEY_FILE},
    server::{Profile, Server},
    wire::{self, Exchange},
};

const START_TIMEOUT: Duration = Duration::from_secs(5);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_ANSWER_BYTES: usize = 1 << 20;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

pub struct Worker {
    pub profile: Profile,
    socket: PathBuf,
    admin: PathBuf,
}

impl Worker {
    pub fn start(profile: Profile, server: &Server, folder: &Folder) -> Self {
        let sockets = [format!("{}.sock", profile.name()), format!("{}-admin.sock", profile.name())];
        let mut command = sealane(&folder.path);
        command.args(["proxy", "--profile", profile.name(), "--key", KEY_FILE, "--log-level", "warn"]);
        command.args(["--listen", &format!("unix:{}", sockets[0]), "--admin", &format!("unix:{}", sockets[1])]);
        command.args(["--keep-wire", "16", "--service", &server.service, "--upstream", &server.url]);
        command.args(["--state-dir", ".", "--threads", "1"]);
        command.arg("--to").arg(&server.gateway_key);
        if let Some(ca) = &server.ca {
            command.arg("--upstream-ca").arg(ca);
        }
        if profile == Profile::Lane {
            command.arg("--anonymous");
        }
        die_with_parent(&mut command);

        let [socket, admin] = sockets.map(|name| folder.short_path(&name));
        let stale = [socket.clone(), admin.clone()];
        thread::spawn(move || keep_running(command, &stale));
        Self { profile, socket, admin }
    }

    /// Gives the answer, if one came, and what the worker put on the wire meanwhile. On an error nothing was sent.
    pub async fn send(&self, request: Request<String>) -> Result<(Option<Response<Bytes>>, Vec<Exchange>)> {
        let stream = connect(&self.socket).await.map_err(|_| "The security worker is not running.")?;
        let seen = self.wire().await.last().map(|exchange| exchange.id);
        let response = exchange(stream, request).await;
        let mut wire = self.wire().await;
        wire.retain(|exchange| Some(exchange.id) > seen);
        Ok((response, wire))
    }

    /// Empty if the worker cannot tell: a payment does not fail for the sake of the panel.
    async fn wire(&self) -> Vec<Exchange> {
        let read = async {
            let request = Request::get("/wire").header(header::HOST, "localhost").body(String::new()).ok()?;
            wire::parse(exchange(connect(&self.admin).await.ok()?, request).await?.body())
        };
        read.await.unwrap_or_default()
    }
}

/// The `sealane` of `$SEALANE_BIN`, or else of the `PATH`, to be run in a folder.
pub fn sealane(folder: &Path) -> Command {
    let program = env::var_os("SEALANE_BIN").and_then(|program| path::absolute(program).ok());
    let mut command = Command::new(program.unwrap_or_else(|| "sealane".into()));
    // These would be taken for options.
    for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"SEALANE_")) {
        command.env_remove(name);
    }
    command.current_dir(folder).stdin(Stdio::null());
    command
}

/// Has the kernel kill the child when the thread that started it ends, which covers `kill -9` too.
#[allow(unsafe_code)]
fn die_with_parent(command: &mut Command) {
    let parent = getpid();
    let arrange = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        // The parent may have died before that took effect.
        if getppid() == Some(parent) { Ok(()) } else { Err(io::ErrorKind::Interrupted.into()) }
    };
    // SAFETY: between fork and exec the closure makes two system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(arrange) };
}

fn keep_running(mut command: Command, sockets: &[PathBuf]) -> ! {
    let mut pause = FIRST_PAUSE;
    loop {
        for socket in sockets {
            let _ = fs::remove_file(socket);
        }
        let started = Instant::now();
        match command.stdout(Stdio::null()).status() {
            Ok(status) => eprintln!("The security worker ended ({status}); starting it again."),
            Err(error) => eprintln!("Cannot run {}: {error}.", command.get_program().display()),
        }
        pause = if started.elapsed() > LONGEST_PAUSE { FIRST_PAUSE } else { LONGEST_PAUSE.min(pause * 2) };
        thread::sleep(pause);
    }
}

/// Waits for a worker that is starting.
async fn connect(socket: &Path) -> io::Result<UnixStream> {
    let deadline = Instant::now() + START_TIMEOUT;
    loop {
        match UnixStream::connect(socket).await {
            Err(_) if Instant::now() < deadline => time::sleep(Duration::from_millis(25)).await,
            result => return result,
        }
    }
}

async fn exchange(stream: UnixStream, request: Request<String>) -> Option<Response<Bytes>> {
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await.ok()?;
    let connection = tokio::spawn(connection);
    let answer = time::timeout(ANSWER_TIMEOUT, async {
        let (head, body) = sender.send_request(request).await.ok()?.into_parts();
        Some(Response::from_parts(head, Limited::new(body, MAX_ANSWER_BYTES).collect().await.ok()?.to_bytes()))
    });
    let answer = answer.await.ok().flatten();
    connection.abort();
    answer
}
