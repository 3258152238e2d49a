//! Runs batches on all cores, in order and in constant memory.
//!
//! Each thread reads a batch, works on it and writes it, so the bytes stay in one core's cache and nothing is queued.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, PoisonError};
use std::thread;

use super::batch::{Batch, Body, CHUNK_LEN};
use super::{Error, Result};

/// What all threads' batches may hold together.
const MEMORY: usize = 16 << 20;

pub(super) struct Plan<'a, S> {
    pub body: &'a Body<S>,
    pub first_chunk: u64,
    pub batch_chunks: usize,
    /// Zero: one for each core.
    pub threads: usize,
}

struct Input<F> {
    read: F,
    next: u64,
    ended: bool,
}

struct Output<F> {
    write: F,
    turn: u64,
    failure: Option<Error>,
    plain_len: u64,
}

struct Shared<I, O> {
    input: Mutex<Input<I>>,
    output: Mutex<Output<O>>,
    turn_changed: Condvar,
    /// Set only while `output` is locked, so that no waiting thread misses it.
    stopped: AtomicBool,
}

impl<S: Sync> Plan<'_, S> {
    /// Returns the sum of what `work` returned, or the earliest failure in the file, after which nothing is written.
    pub fn run(
        &self,
        read: impl FnMut(&mut Batch) -> Result + Send,
        work: impl Fn(&mut Batch) -> Result<usize> + Sync,
        write: impl FnMut(&Batch) -> Result + Send,
    ) -> Result<u64> {
        let shared = Shared {
            input: Mutex::new(Input { read, next: self.first_chunk, ended: false }),
            output: Mutex::new(Output { write, turn: self.first_chunk, failure: None, plain_len: 0 }),
            turn_changed: Condvar::new(),
            stopped: AtomicBool::new(false),
        };
        let new_batch = || Batch::new(self.body, self.batch_chunks);
        let mut batch = new_batch();
        // A small file is done in one step, with no thread.
        if shared.step(&mut batch, &work) {
            let drain = |mut batch: Batch| {
                let _guard = StopOnPanic(&shared);
                while shared.step(&mut batch, &work) {}
            };
            thread::scope(|scope| {
                for _ in 1..self.thread_count() {
                    // If the system has no more threads, those that it gave do the work.
                    let _ = thread::Builder::new().spawn_scoped(scope, || drain(new_batch()));
                }
                drain(batch);
            });
        }
        let output = shared.output.into_inner().expect("a panic would have ended the scope");
        output.failure.map_or(Ok(output.plain_len), Err)
    }

    fn thread_count(&self) -> usize {
        let cores = || thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let wanted = if self.threads == 0 { cores() } else { self.threads };
        wanted.min(MEMORY / (self.batch_chunks * CHUNK_LEN))
    }
}

impl<I: FnMut(&mut Batch) -> Result, O: FnMut(&Batch) -> Result> Shared<I, O> {
    /// Takes one batch from input to output, and says whether there may be more.
    fn step(&self, batch: &mut Batch, work: &impl Fn(&mut Batch) -> Result<usize>) -> bool {
        let Ok(mut input) = self.input.lock() else { return false };
        if input.ended || self.stopped.load(Ordering::Relaxed) {
            return false;
        }
        batch.start(input.next);
        let read = (input.read)(batch);
        input.next += batch.chunks as u64;
        input.ended = batch.last || read.is_err();
        drop(input);

        let worked = read.and_then(|()| work(batch));

        let stopped = || self.stopped.load(Ordering::Relaxed);
        let waiting = |output: &mut Output<O>| output.turn != batch.first && !stopped();
        let turn = self.output.lock().and_then(|output| self.turn_changed.wait_while(output, waiting));
        let Some(mut output) = turn.ok().filter(|_| !stopped()) else { return false };
        match worked.and_then(|plain_len| (output.write)(batch).map(|()| plain_len)) {
            Ok(plain_len) => output.plain_len += plain_len as u64,
            Err(error) => {
                output.failure = Some(error);
                self.stopped.store(true, Ordering::Relaxed);
            }
        }
        output.turn += batch.chunks as u64;
        drop(output);
        self.turn_changed.notify_all();
        !batch.last && !stopped()
    }
}

/// A caller's reader, writer or key may panic. The other threads must not wait for that one's turn.
struct StopOnPanic<'a, I, O>(&'a Shared<I, O>);

impl<I, O> Drop for StopOnPanic<'_, I, O> {
    fn drop(&mut self) {
        if thread::panicking() {
            let _output = self.0.output.lock().unwrap_or_else(PoisonError::into_inner);
            self.0.stopped.store(true, Ordering::Relaxed);
            self.0.turn_changed.notify_all();
        }
    }
}
