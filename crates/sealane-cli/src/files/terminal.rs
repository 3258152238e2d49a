//! Keeps binary data, and escape sequences that someone else wrote, off a terminal.

use std::io::{self, Write};

/// Passes on UTF-8 text, and fails at the first write that has anything else.
pub struct TextOnly<W> {
    terminal: W,
    /// The start of a character that the next write completes.
    pending: Vec<u8>,
}

fn not_text() -> io::Error {
    io::Error::other("it is a terminal, and the content is not plain text; give -o, or pipe it")
}

impl<W: Write> TextOnly<W> {
    pub fn new(terminal: W) -> Self {
        Self { terminal, pending: Vec::new() }
    }

    pub fn finish(self) -> io::Result<()> {
        if self.pending.is_empty() { Ok(()) } else { Err(not_text()) }
    }
}

impl<W: Write> Write for TextOnly<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.pending.extend_from_slice(bytes);
        if str::from_utf8(&self.pending).is_err_and(|error| error.error_len().is_some()) {
            return Err(not_text());
        }
        let text = self.pending.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        if text.chars().any(|c| c.is_control() && !c.is_ascii_whitespace()) {
            return Err(not_text());
        }
        self.terminal.write_all(text.as_bytes())?;
        self.pending.drain(..text.len());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.terminal.flush()
    }
}
