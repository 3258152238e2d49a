//! The `lane` profile on the network.

mod client;
mod discovery;
mod opening;
mod sealing;
mod server;

pub use client::LaneClient;
pub use server::{LaneLimits, LaneServer};

const NAME: &str = "lane";
const MEDIA_TYPE: http::HeaderValue = http::HeaderValue::from_static(sealane::lane::MEDIA_TYPE);
