//! The temporary file that becomes the output, or is removed: after an error, and after a signal too.

use std::fs::{self, File};
use std::io::{self, IoSlice, IsTerminal, Write};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use signal_hook::consts::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU, SIGXFSZ};
use signal_hook::flag;
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;
use tempfile::TempPath;

use crate::output::folder_of;

/// The last fatal signal, set by the handler itself.
static CAUGHT: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

enum Progress {
    NoFile,
    /// Dropping the path removes the file.
    Writing(TempPath),
    Committed,
}

/// Held while the file is made, renamed or removed, so that a signal falls before or after each of those.
fn progress() -> MutexGuard<'static, Progress> {
    static PROGRESS: Mutex<Progress> = Mutex::new(Progress::NoFile);
    PROGRESS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A file that only its owner can read. There is one at a time.
pub struct Staged {
    file: File,
    unsynced: usize,
    syncer: Option<Syncer>,
}

/// Sends data to the disk while more is being made, so that the last sync has little left to wait for.
struct Syncer {
    wake: SyncSender<()>,
    thread: JoinHandle<io::Result<()>>,
}

impl Syncer {
    const EVERY: usize = 16 << 20;

    fn start(file: &File) -> io::Result<Self> {
        let (file, (wake, woken)) = (file.try_clone()?, mpsc::sync_channel(1));
        let thread = thread::Builder::new().spawn(move || woken.iter().try_for_each(|()| file.sync_data()))?;
        Ok(Self { wake, thread })
    }

    /// The system reports a failed write to one sync only, so this thread's result counts.
    fn finish(self) -> io::Result<()> {
        drop(self.wake);
        self.thread.join().expect("syncing does not panic")
    }
}

impl Staged {
    pub fn beside(path: &Path) -> io::Result<Self> {
        // A missing folder is reported as that, not under a temporary name.
        fs::metadata(folder_of(path))?;
        let mut progress = progress();
        let made = tempfile::Builder::new().prefix(".sealane-").suffix(".tmp").tempfile_in(folder_of(path));
        let (file, temporary) = made.map_err(|error| io::Error::from(error.kind()))?.into_parts();
        *progress = Progress::Writing(temporary);
        Ok(Self { file, unsynced: 0, syncer: None })
    }

    pub fn commit(mut self, path: &Path, replace: bool) -> io::Result<()> {
        // The user may delete the original next, and some file systems report a full disk only now.
        self.syncer.take().map_or(Ok(()), Syncer::finish)?;
        self.file.sync_all()?;
        stop_if_signalled();
        let mut progress = progress();
        let Progress::Writing(temporary) = std::mem::replace(&mut *progress, Progress::NoFile) else {
            unreachable!("the file stays until this value is dropped");
        };
        if replace { temporary.persist(path) } else { temporary.persist_noclobber(path) }
            .map_err(|failed| failed.error)?;
        *progress = Progress::Committed;
        // The output is in place. A folder that cannot be read or synced is no reason to say otherwise.
        let _ = File::open(folder_of(path)).and_then(|folder| folder.sync_all());
        Ok(())
    }
}

impl Write for Staged {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        let count = self.file.write_vectored(parts)?;
        self.unsynced += count;
        if self.unsynced >= Syncer::EVERY {
            self.unsynced = 0;
            // It only saves time, so a syncer that cannot start or is still busy is no failure.
            self.syncer = self.syncer.take().or_else(|| Syncer::start(&self.file).ok());
            let _ = self.syncer.as_ref().map(|syncer| syncer.wake.try_send(()));
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        let mut progress = progress();
        if let Progress::Writing(_) = *progress {
            *progress = Progress::NoFile;
        }
    }
}

/// From here on, a signal removes the temporary file and says so before it ends the process.
pub fn handle_signals() -> io::Result<()> {
    let mut fatal = vec![SIGINT, SIGTERM, SIGQUIT, SIGHUP, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU];
    fatal.retain(|signal| !is_ignored(*signal));
    // Catching SIGXFSZ turns a file size limit into an ordinary failed write.
    let mut signals = Signals::new(fatal.iter().chain(&[SIGXFSZ]))?;
    for signal in fatal {
        flag::register_usize(signal, CAUGHT.clone(), signal as usize)?;
    }
    let watch = move || signals.forever().filter(|signal| *signal != SIGXFSZ).for_each(die_of);
    thread::Builder::new().spawn(watch).map(drop)
}

/// Ctrl-C also ends the command that feeds a pipe. That end of input must not be taken for the real one, just because
/// the watching thread has not run yet.
pub fn stop_if_signalled() {
    match CAUGHT.load(Ordering::SeqCst) {
        0 => {}
        signal => die_of(signal as i32),
    }
}

/// Returns only if the output is in place already.
fn die_of(signal: i32) {
    let mut progress = progress();
    let outcome = match *progress {
        Progress::NoFile => "the output is incomplete",
        Progress::Writing(_) => "nothing was written",
        Progress::Committed => return,
    };
    *progress = Progress::NoFile;
    let clear_bar = if io::stderr().is_terminal() { "\r\x1b[2K" } else { "" };
    // Standard error may be a full pipe, which must not keep the process alive.
    let (said, wait) = mpsc::sync_channel(1);
    let _ = thread::Builder::new()
        .spawn(move || said.send(writeln!(io::stderr(), "{clear_bar}sealane: interrupted; {outcome}")));
    let _ = wait.recv_timeout(Duration::from_secs(1));
    // Dying of the signal, and not by an exit code, is what stops a shell's loop.
    let _ = emulate_default_handler(signal);
}

/// Whether the parent, such as `nohup`, asked for the signal to be ignored.
#[allow(unsafe_code, reason = "no safe interface reads a signal's disposition")]
fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros are a valid `sigaction`, and with no new action the call only fills in the old one.
    unsafe {
        let mut old: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut old) == 0 && old.sa_sigaction == libc::SIG_IGN
    }
}
