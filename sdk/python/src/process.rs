//! Fork safety. A forked child has none of its parent's threads, and must leave its sockets and locks alone.

use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use tokio::runtime::{Builder, Runtime};

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A value that only the process that made it may use or drop.
pub struct Local<T> {
    process: u32,
    value: Option<T>,
}

impl<T> Local<T> {
    pub fn new(value: T) -> Self {
        Self { process: std::process::id(), value: Some(value) }
    }

    pub fn get(&self) -> PyResult<&T> {
        let value = self.value.as_ref().filter(|_| self.process == std::process::id());
        value.ok_or_else(|| PyRuntimeError::new_err("this belongs to the process from which this one was forked"))
    }
}

impl<T> Drop for Local<T> {
    fn drop(&mut self) {
        if self.process != std::process::id() {
            std::mem::forget(self.value.take());
        }
    }
}

/// This process's runtime, for sockets and timers. Its thread never calls into Python.
/// The lock is only taken with the GIL, so no fork finds it held.
pub fn runtime(_: Python<'_>) -> PyResult<&'static Runtime> {
    static RUNTIME: Mutex<Option<Local<&'static Runtime>>> = Mutex::new(None);
    let mut slot = lock(&RUNTIME);
    if let Some(Ok(runtime)) = slot.as_ref().map(Local::get) {
        return Ok(runtime);
    }
    let runtime = Builder::new_multi_thread().worker_threads(1).thread_name("sealane").enable_all().build()?;
    slot.insert(Local::new(Box::leak(Box::new(runtime)))).get().copied()
}
