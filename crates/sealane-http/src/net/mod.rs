//! Sockets, TLS and HTTP connections, in both directions. Nothing here knows about sealing.

pub mod endpoint;
mod guarded_io;
pub mod listener;
mod patient_io;
pub mod pool;
mod seldom;
pub mod server;
pub mod tls;
pub mod upstream;
pub mod wire_log;

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use arrayvec::ArrayVec;
use tokio::io::{AsyncRead, AsyncWrite};

pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// The most that one HTTP/1.1 connection buffers in each direction, and so the largest head.
const MAX_BUFFER: usize = 128 * 1024;
const H2_STREAM_WINDOW: u32 = 1 << 20;
/// Many times a stream's, so that a few stalled streams do not stop the rest.
const H2_CONNECTION_WINDOW: u32 = 32 << 20;

/// Joins the parts of a short message, since the kernel's `send` is much cheaper than its `writev`.
fn poll_write_parts(
    io: &mut (impl AsyncWrite + Unpin),
    cx: &mut Context<'_>,
    parts: &[IoSlice<'_>],
) -> Poll<io::Result<usize>> {
    let mut joined = ArrayVec::<u8, 4000>::new();
    if parts.iter().map(|part| part.len()).sum::<usize>() > joined.capacity() {
        return Pin::new(io).poll_write_vectored(cx, parts);
    }
    parts.iter().for_each(|part| joined.try_extend_from_slice(part).expect("there is room"));
    Pin::new(io).poll_write(cx, &joined)
}
