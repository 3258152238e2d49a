use std::fmt;
use std::io::{self, Write};

use super::armor::Sink;
use super::batch::{Batch, Body};
use super::signature::Signer;
use super::{Error, Result};

/// Seals what is written to it.
///
/// Only [`finish`](Self::finish) ends the file. Dropping the writer abandons it: every reader refuses the output as
/// cut short, so that an export that failed halfway never passes for a whole one.
#[must_use = "the file is incomplete until `finish` is called"]
pub struct Writer<W> {
    body: Body<Signer>,
    sink: Sink<W>,
    batch: Batch,
    broken: bool,
}

impl<W: Write> Writer<W> {
    pub(super) fn new(body: Body<Signer>, sink: Sink<W>) -> Self {
        Self { batch: Batch::new(&body, body.layout.span), body, sink, broken: false }
    }

    /// Writes the last chunk, flushes, and returns the output.
    pub fn finish(mut self) -> Result<W> {
        self.emit_if_full()?;
        self.batch.last = true;
        self.emit()?;
        self.sink.finish()
    }

    fn emit_if_full(&mut self) -> Result {
        if self.broken {
            return Err(Error::Write(io::Error::other("an earlier write to this sealed file failed")));
        }
        if self.batch.spare().is_empty() { self.emit() } else { Ok(()) }
    }

    fn emit(&mut self) -> Result {
        // Sealing a batch a second time, after a failure, would use its nonces again.
        self.broken = true;
        self.batch.seal(&self.body)?;
        self.batch.write_sealed(self.body.layout, &mut self.sink)?;
        self.batch.start(self.batch.first + self.batch.chunks as u64);
        self.broken = false;
        Ok(())
    }
}

impl<W: Write> Write for Writer<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.emit_if_full()?;
        let count = self.batch.spare().write(bytes)?;
        self.batch.plain_len += count;
        Ok(count)
    }

    /// Chunks have a fixed size, so a part of one (of a segment, if signed) stays here until more comes.
    fn flush(&mut self) -> io::Result<()> {
        self.emit_if_full()?;
        self.sink.flush()
    }
}

impl<W> fmt::Debug for Writer<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer").field("cipher", &self.body.cipher).finish_non_exhaustive()
    }
}
