//! The text form: base64 between two marker lines.

use std::io::{self, IoSlice, Write};

use super::{Error, Result};
use crate::crypto::base64;

const BEGIN_LINE: &[u8] = b"-----BEGIN SEALANE FILE-----\n";
const END_LINE: &[u8] = b"-----END SEALANE FILE-----\n";
/// The markers as [`visible`] leaves them.
pub(super) const BEGIN: &[u8] = b"-----BEGINSEALANEFILE-----";
const END: &[u8] = b"-----ENDSEALANEFILE-----";

const LINE_LEN: usize = 64;
const PIECE_LEN: usize = LINE_LEN / 4 * 3 * 1024;

/// Appends the visible ASCII characters of `text`. That one rule undoes line endings, indents, byte order marks,
/// no-break spaces and UTF-16. It hides no change, since what is decoded is authenticated.
pub(super) fn visible(mut text: &[u8], kept: &mut Vec<u8>) {
    // With no early exit, the test of a whole line compiles to vector instructions.
    let is_clean = |line: &[u8; LINE_LEN]| line.iter().fold(true, |clean, byte| clean & byte.is_ascii_graphic());
    while !text.is_empty() {
        let run = match text.split_first_chunk() {
            Some((line, [b'\n' | b'\r', ..])) if is_clean(line) => LINE_LEN,
            _ => text.iter().take_while(|byte| byte.is_ascii_graphic()).count(),
        };
        kept.extend_from_slice(&text[..run]);
        text = text.get(run + 1..).unwrap_or_default();
    }
}

/// Where sealed bytes go: straight to the output, or through armor.
pub(super) struct Sink<W> {
    output: W,
    armor: Option<Encoder>,
}

struct Encoder {
    pending: Vec<u8>,
    text: Vec<u8>,
}

impl Encoder {
    fn write_lines(&mut self, ending: &[u8], output: &mut impl Write) -> io::Result<()> {
        for line in base64::encode(&self.pending).as_bytes().chunks(LINE_LEN) {
            self.text.extend_from_slice(line);
            self.text.push(b'\n');
        }
        self.text.extend_from_slice(ending);
        output.write_all(&self.text)?;
        self.pending.clear();
        self.text.clear();
        Ok(())
    }
}

impl<W: Write> Sink<W> {
    pub fn new(output: W, armored: bool) -> Self {
        Self { output, armor: armored.then(|| Encoder { pending: Vec::new(), text: BEGIN_LINE.to_vec() }) }
    }

    pub fn finish(mut self) -> Result<W> {
        if let Some(encoder) = &mut self.armor {
            encoder.write_lines(END_LINE, &mut self.output).map_err(Error::Write)?;
        }
        self.output.flush().map_err(Error::Write)?;
        Ok(self.output)
    }
}

impl<W: Write> Write for Sink<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(encoder) = &mut self.armor else { return self.output.write(bytes) };
        if encoder.pending.len() == PIECE_LEN {
            encoder.write_lines(&[], &mut self.output)?;
        }
        let count = bytes.len().min(PIECE_LEN - encoder.pending.len());
        encoder.pending.extend_from_slice(&bytes[..count]);
        Ok(count)
    }

    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        match self.armor {
            Some(_) => self.write(parts.iter().find(|part| !part.is_empty()).map_or(&[], |part| part)),
            None => self.output.write_vectored(parts),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}

#[derive(Default, PartialEq)]
enum Stage {
    #[default]
    Begin,
    Base64,
    End,
}

/// Turns pieces of armor, split anywhere, into bytes.
#[derive(Default)]
pub(super) struct Decoder {
    stage: Stage,
    text: Vec<u8>,
}

impl Decoder {
    pub fn push(&mut self, piece: &[u8]) -> Result<Vec<u8>> {
        visible(piece, &mut self.text);
        if self.stage == Stage::Begin && self.text.len() >= BEGIN.len() {
            if !self.text.drain(..BEGIN.len()).eq(BEGIN.iter().copied()) {
                return Err(Error::damaged("its armor's BEGIN line was changed"));
            }
            self.stage = Stage::Base64;
        }
        let mut bytes = Vec::new();
        if self.stage == Stage::Base64 {
            // `contains` is much the faster search, and nearly every piece has no dash.
            let dash = self.text.contains(&b'-').then(|| self.text.iter().position(|byte| *byte == b'-')).flatten();
            let length = dash.unwrap_or(self.text.len() / 4 * 4);
            bytes = base64::decode(&self.text[..length])
                .ok_or_else(|| Error::damaged("its armor is not base64: characters were changed, added or lost"))?;
            if dash.is_some() || self.text[..length].ends_with(b"=") {
                self.stage = Stage::End;
            }
            self.text.drain(..length);
        }
        if self.stage == Stage::End && !END.starts_with(&self.text) {
            return Err(Error::damaged(if self.text.starts_with(END) {
                "more text follows its armor's END line"
            } else {
                "its armor does not close with the END line"
            }));
        }
        Ok(bytes)
    }

    pub fn finish(&self) -> Result {
        if self.stage == Stage::End && self.text == END { Ok(()) } else { Err(Error::Truncated) }
    }
}
