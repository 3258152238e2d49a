//! The Rust crates' warnings and errors, queued for Python's `logging`.

use std::fmt::{Debug, Write};
use std::sync::Mutex;

use pyo3::prelude::*;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

use crate::process::lock;

const MOST_WAITING: usize = 1000;

/// Whether each is an error, and its text.
static WAITING: Mutex<Vec<(bool, String)>> = Mutex::new(Vec::new());

struct Queue;

impl Subscriber for Queue {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && *metadata.level() <= Level::WARN
    }

    fn event(&self, event: &Event<'_>) {
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            let _ = match field.name() {
                "message" => write!(text, "{value:?} "),
                name => write!(text, "{name}={value:?} "),
            };
        });
        let mut waiting = lock(&WAITING);
        if waiting.len() < MOST_WAITING {
            waiting.push((*event.metadata().level() == Level::ERROR, text.trim_end().into()));
        }
    }

    // No span is ever enabled.
    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

pub fn start() {
    // It fails only if this has run before: the module has its own copy of `tracing`.
    let _ = tracing::subscriber::set_global_default(Queue);
}

#[pyfunction]
pub fn take_log() -> Vec<(bool, String)> {
    std::mem::take(&mut lock(&WAITING))
}
