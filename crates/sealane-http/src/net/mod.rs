//! Sockets, TLS and HTTP connections, in both directions. Nothing here knows about sealing.

pub mod endpoint;
mod guarded_io;
pub mod listener;
mod patient_io;
pub mod pool;
pub mod server;
pub mod tls;
pub mod upstream;
pub mod wire_log;

use tokio::io::{AsyncRead, AsyncWrite};

pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// The most that one HTTP/1.1 connection buffers in each direction, and so the largest head.
const MAX_BUFFER: usize = 128 * 1024;
const H2_STREAM_WINDOW: u32 = 1 << 20;
/// Many times a stream's, so that a few stalled streams do not stop the rest.
const H2_CONNECTION_WINDOW: u32 = 32 << 20;
