//! Notices that files have changed, or that SIGHUP has come, and has a server read them again.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use notify::{EventKind, RecursiveMode, Watcher};
use sealane_http::internal::METRICS;
use tokio::signal::unix::{SignalKind, signal};

use crate::failure::{Context, Failure, Outcome};
use crate::output::folder_of;

/// How often a worker is asked for its keys.
const TICK: Duration = Duration::from_millis(250);
/// How often files are looked at unprompted: swapped symlinks and network file systems give no event.
const POLL: Duration = Duration::from_secs(2);
/// Lets a writer finish.
const SETTLE: Duration = Duration::from_millis(15);

/// Enough of a file's metadata to tell that it has changed. None for what is missing or not a regular file.
pub type Stamp = Option<[i64; 5]>;

pub fn stamp(path: &Path) -> Stamp {
    let file = path.metadata().ok().filter(|found| found.is_file())?;
    Some([file.dev() as i64, file.ino() as i64, file.size() as i64, file.ctime(), file.ctime_nsec()])
}

/// Files as they were when last read.
#[derive(Default)]
pub struct Stamps(Vec<(PathBuf, Stamp)>);

impl Stamps {
    /// Whether the list, or a file on it, differs from the last call. Call it before reading them.
    pub fn changed<'a>(&mut self, files: impl IntoIterator<Item = &'a PathBuf>) -> bool {
        let now: Vec<_> = files.into_iter().map(|path| (path.clone(), stamp(path))).collect();
        std::mem::replace(&mut self.0, now) != self.0
    }
}

/// Why a server is asked to reload.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Prompt {
    /// Time has passed; files need not be looked at.
    Tick,
    /// Files may have changed.
    Files,
    Hangup,
}

/// What one reload did. Each part that fails keeps its old state, and does not hold up the others.
#[derive(Default)]
pub struct Report {
    pub changed: bool,
    pub failures: Vec<Failure>,
}

impl Report {
    pub fn take<T>(&mut self, outcome: Outcome<T>) -> Option<T> {
        self.changed |= outcome.is_ok();
        outcome.map_err(|failure| self.failures.push(failure)).ok()
    }
}

pub trait Reload: Send + 'static {
    /// The files and folders that it reads.
    fn watched(&self) -> Vec<PathBuf>;
    fn reload(&mut self, prompt: Prompt, report: &mut Report);
}

pub fn warn_if_differs<T: PartialEq + Clone>(running: &T, read: &mut T) {
    if running != read {
        tracing::warn!("some changed options take effect only after a restart; see the manual's list");
        *read = running.clone();
    }
}

/// Reloads on a thread of its own, for as long as the process lives.
pub fn start(mut server: impl Reload) -> Outcome {
    let (sender, events) = mpsc::channel::<Option<Vec<PathBuf>>>();
    let (mut hangups, on_hangup) = (signal(SignalKind::hangup()).or_failed("cannot catch SIGHUP")?, sender.clone());
    tokio::spawn(async move { while hangups.recv().await.is_some() && on_hangup.send(None).is_ok() {} });
    let watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
        if let Some(event) = event.ok().filter(|event| !matches!(event.kind, EventKind::Access(_))) {
            let _ = sender.send(Some(event.paths));
        }
    });
    let mut watcher =
        watcher.inspect_err(|error| tracing::warn!(cause = %error, "changes are noticed only every 2 s")).ok();
    let mut watch = move |paths: Vec<PathBuf>| -> HashSet<PathBuf> {
        let paths: HashSet<_> = paths.iter().filter_map(|path| std::path::absolute(path).ok()).collect();
        // Editors replace a file, so it is its folder that is watched. What cannot be watched is still polled.
        for folder in paths.iter().map(|path| if path.is_dir() { path } else { folder_of(path) }) {
            let _ = watcher.as_mut().map(|watcher| watcher.watch(folder, RecursiveMode::NonRecursive));
        }
        paths
    };
    let mut watched = watch(server.watched());
    let run = move || {
        let mut looked = Instant::now();
        loop {
            let prompt = next_prompt(&events, &watched, looked.elapsed() > POLL);
            let mut report = Report::default();
            server.reload(prompt, &mut report);
            if prompt != Prompt::Tick {
                looked = Instant::now();
            }
            for failure in &report.failures {
                tracing::error!(cause = %failure, "not reloaded; the old state of that part stays");
            }
            if report.changed || !report.failures.is_empty() {
                METRICS.count_reload(report.failures.is_empty());
                watched = watch(server.watched());
            }
            if report.changed {
                tracing::info!("reloaded");
            }
        }
    };
    std::thread::Builder::new().name("reload".into()).spawn(run).map(drop).or_failed("cannot start a thread")
}

fn next_prompt(events: &mpsc::Receiver<Option<Vec<PathBuf>>>, watched: &HashSet<PathBuf>, poll_is_due: bool) -> Prompt {
    let weigh = |event: Option<Vec<PathBuf>>| match event {
        None => Prompt::Hangup,
        Some(paths) if paths.iter().any(|path| watched.contains(path) || watched.contains(folder_of(path))) => {
            Prompt::Files
        }
        Some(_) => Prompt::Tick,
    };
    let end = Instant::now() + TICK;
    while let Some(event) = end.checked_duration_since(Instant::now()).and_then(|left| events.recv_timeout(left).ok()) {
        let first = weigh(event);
        if first != Prompt::Tick {
            std::thread::sleep(SETTLE);
            return events.try_iter().map(weigh).fold(first, Prompt::max);
        }
    }
    if poll_is_due { Prompt::Files } else { Prompt::Tick }
}
