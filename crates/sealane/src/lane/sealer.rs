use bytes::Bytes;
use http::HeaderMap;

use super::chunk::ChunkWriter;
use crate::Refusal;
use crate::bhttp::encode;

/// Seals one message's body. A message that is never [finished](Self::finish) is refused by its receiver.
#[must_use = "a message is not whole until `finish` has been called"]
pub struct Sealer {
    chunks: ChunkWriter,
    is_response: bool,
}

impl Sealer {
    pub(super) fn new(key: &[u8; 32], preamble: &[u8], inner_head: &[u8], is_response: bool) -> Self {
        let mut chunks = ChunkWriter::new(key, preamble);
        chunks.write(inner_head);
        Self { chunks, is_response }
    }

    /// Adds to the body. Memory grows until the next [`flush`](Self::flush).
    pub fn write(&mut self, body: &[u8]) {
        if !body.is_empty() {
            let (length, count) = encode::varint(body.len());
            self.chunks.reserve(body.len());
            self.chunks.write(&length[..count]);
            self.chunks.write(body);
        }
    }

    /// What is to be sent so that the receiver can open all that was written. Empty if nothing is new.
    pub fn flush(&mut self) -> Bytes {
        self.chunks.take()
    }

    /// As [`flush`](Self::flush), but never empty for a response, so that an idle connection is kept open.
    pub fn keep_alive(&mut self) -> Bytes {
        if self.is_response {
            self.chunks.seal(false);
        }
        self.chunks.take()
    }

    /// The rest of the message.
    pub fn finish(mut self, trailers: Option<&HeaderMap>) -> Result<Bytes, Refusal> {
        self.chunks.write(&[0]);
        match trailers {
            Some(fields) => self.chunks.write(&encode::trailers(fields)?),
            None => self.chunks.write(&[0]),
        }
        self.chunks.seal(true);
        Ok(self.chunks.take())
    }
}
