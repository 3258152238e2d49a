//! When each message is tried. The spool is the record; this is rebuilt from it at every start.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};
use std::{io, thread};

use super::Relay;
use super::deliver::{Progress, deliver};

const WORKERS: usize = 4;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    due: Instant,
    id: String,
    /// The wait before this try.
    waited: Duration,
}

#[derive(Default)]
pub(super) struct Queue {
    entries: Mutex<BinaryHeap<Reverse<Entry>>>,
    changed: Condvar,
}

impl Queue {
    pub fn add(&self, id: String) {
        self.add_after(id, Duration::ZERO);
    }

    fn add_after(&self, id: String, wait: Duration) {
        self.entries.lock().expect("no holder panics").push(Reverse(Entry {
            due: Instant::now() + wait,
            id,
            waited: wait,
        }));
        self.changed.notify_all();
    }

    fn next(&self) -> Entry {
        let mut entries = self.entries.lock().expect("no holder panics");
        loop {
            let wait = entries
                .peek()
                .map_or(Duration::from_secs(3600), |first| first.0.due.saturating_duration_since(Instant::now()));
            if wait.is_zero()
                && let Some(Reverse(entry)) = entries.pop()
            {
                return entry;
            }
            entries = self.changed.wait_timeout(entries, wait).expect("no holder panics").0;
        }
    }
}

pub(super) fn start(relay: &Arc<Relay>) -> io::Result<()> {
    (0..WORKERS)
        .map(|_| relay.clone())
        .try_for_each(|relay| thread::Builder::new().spawn(move || work(&relay)).map(drop))
}

fn work(relay: &Relay) {
    loop {
        let Entry { id, waited, .. } = relay.queue.next();
        let _span = tracing::info_span!("mail", %id).entered();
        // A fault that one message brings out must cost neither that message nor the thread.
        match catch_unwind(AssertUnwindSafe(|| deliver(relay, &id))) {
            Ok(Ok(Progress::Finished)) => continue,
            Ok(Ok(Progress::Waiting)) => {}
            Ok(Err(error)) => tracing::error!(%error, "cannot work on this message; it stays in the queue"),
            Err(_) => tracing::error!("working on this message failed; it stays in the queue"),
        }
        relay.queue.add_after(id, (2 * waited).max(Duration::from_secs(1)).min(relay.config.max_retry_interval));
    }
}
