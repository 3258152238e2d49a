//! The chunk stream. Each byte is copied once, into the buffer where it is then sealed or opened in place.

use std::collections::VecDeque;

use bytes::{Buf, Bytes};

use crate::Refusal;
use crate::crypto::gcm::{GcmKey, TAG_LEN};

pub(super) const MAX_CHUNK: usize = 65_536;
const PREFIX_LEN: usize = 4;
const LAST: u32 = 1 << 31;

fn iv(index: u64, last: bool) -> [u8; 12] {
    let mut iv = [0; 12];
    iv[3..11].copy_from_slice(&index.to_be_bytes());
    iv[11] = last.into();
    iv
}

pub(super) struct ChunkWriter {
    key: GcmKey,
    index: u64,
    out: Vec<u8>,
    /// Where the prefix of the chunk now being filled is.
    open: Option<usize>,
}

impl ChunkWriter {
    /// `preamble` goes out first, in the clear.
    pub(super) fn new(key: &[u8; 32], preamble: &[u8]) -> Self {
        let mut out = Vec::with_capacity(2048);
        out.extend_from_slice(preamble);
        Self { key: GcmKey::new(key), index: 0, out, open: None }
    }

    /// Makes room for `length` more bytes and a message's end, so that the buffer moves at most once.
    pub(super) fn reserve(&mut self, length: usize) {
        self.out.reserve(length + (length / MAX_CHUNK + 2) * (PREFIX_LEN + TAG_LEN) + 16);
    }

    pub(super) fn write(&mut self, mut plain: &[u8]) {
        while !plain.is_empty() {
            let filled = self.open() + PREFIX_LEN;
            match MAX_CHUNK - (self.out.len() - filled) {
                0 => self.seal(false),
                room => {
                    let (now, later) = plain.split_at(room.min(plain.len()));
                    self.out.extend_from_slice(now);
                    plain = later;
                }
            }
        }
    }

    fn open(&mut self) -> usize {
        *self.open.get_or_insert_with(|| {
            self.out.extend_from_slice(&[0; PREFIX_LEN]);
            self.out.len() - PREFIX_LEN
        })
    }

    /// Ends the current chunk, even an empty one.
    pub(super) fn seal(&mut self, last: bool) {
        let start = self.open();
        let (prefix, plain) = self.out[start..].split_at_mut(PREFIX_LEN);
        prefix.copy_from_slice(&(plain.len() as u32 | if last { LAST } else { 0 }).to_be_bytes());
        let tag = self.key.seal(iv(self.index, last), &[], plain);
        self.out.extend_from_slice(&tag);
        self.index += 1;
        self.open = None;
    }

    /// Everything written so far, sealed.
    pub(super) fn take(&mut self) -> Bytes {
        if self.open.is_some() {
            self.seal(false);
        }
        std::mem::take(&mut self.out).into()
    }
}

/// Sealed bytes as they arrive.
#[derive(Default)]
pub(super) struct Wire {
    pieces: VecDeque<Bytes>,
    /// The item being gathered. Holding it here frees the pieces, each of which may pin a far larger buffer.
    partial: Vec<u8>,
    ended: bool,
}

impl Wire {
    pub(super) fn push(&mut self, piece: Bytes) {
        if !piece.is_empty() {
            self.pieces.push_back(piece);
        }
    }

    pub(super) fn end(&mut self) {
        self.ended = true;
    }

    fn gather(&mut self, length: usize) -> Result<bool, Refusal> {
        self.partial.reserve_exact(length - self.partial.len());
        while let Some(piece) = self.pieces.front_mut().filter(|_| self.partial.len() < length) {
            let count = piece.len().min(length - self.partial.len());
            self.partial.extend_from_slice(&piece[..count]);
            piece.advance(count);
            if piece.is_empty() {
                self.pieces.pop_front();
            }
        }
        if self.partial.len() < length && self.ended {
            return Err(Refusal::malformed("the sealed message is cut short"));
        }
        Ok(self.partial.len() == length)
    }

    pub(super) fn array<const N: usize>(&mut self) -> Result<Option<[u8; N]>, Refusal> {
        if let Some(piece) = self.pieces.front_mut().filter(|piece| self.partial.is_empty() && piece.len() > N) {
            let mut array = [0; N];
            piece.copy_to_slice(&mut array);
            return Ok(Some(array));
        }
        Ok(self.gather(N)?.then(|| std::mem::take(&mut self.partial).try_into().expect("N bytes were gathered")))
    }
}

pub(super) struct ChunkReader {
    key: GcmKey,
    allow_keep_alive: bool,
    index: u64,
    prefix: Option<u32>,
    saw_last: bool,
}

impl ChunkReader {
    pub(super) fn new(key: &[u8; 32], allow_keep_alive: bool) -> Self {
        Self { key: GcmKey::new(key), allow_keep_alive, index: 0, prefix: None, saw_last: false }
    }

    /// The next verified chunk, if all of it has arrived.
    pub(super) fn read(&mut self, wire: &mut Wire) -> Result<Option<Bytes>, Refusal> {
        if self.saw_last {
            return self.check_nothing_follows(wire).map(|()| None);
        }
        if self.prefix.is_none() {
            self.prefix = wire.array()?.map(u32::from_be_bytes);
        }
        let Some(prefix) = self.prefix else { return Ok(None) };
        let (last, length) = (prefix & LAST != 0, (prefix & !LAST) as usize);
        if length > MAX_CHUNK {
            return Err(Refusal::malformed("a chunk is over 65,536 bytes"));
        }
        if length == 0 && !last && !self.allow_keep_alive {
            return Err(Refusal::malformed("a request has an empty chunk before its last"));
        }
        if !wire.gather(length + TAG_LEN)? {
            return Ok(None);
        }
        let mut chunk = std::mem::take(&mut wire.partial);
        self.key.open(iv(self.index, last), &[], &mut chunk).ok_or(Refusal::tampered("a chunk's tag is wrong"))?;
        chunk.truncate(length);
        (self.index, self.prefix, self.saw_last) = (self.index + 1, None, last);
        self.check_nothing_follows(wire)?;
        Ok(Some(chunk.into()))
    }

    fn check_nothing_follows(&self, wire: &Wire) -> Result<(), Refusal> {
        if self.saw_last && !wire.pieces.is_empty() {
            return Err(Refusal::malformed("there are bytes after the last chunk"));
        }
        Ok(())
    }

    pub(super) fn is_finished(&self, wire: &Wire) -> bool {
        self.saw_last && wire.ended && wire.pieces.is_empty()
    }
}
