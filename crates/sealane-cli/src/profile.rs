//! The profiles by name: the one place that knows which there are.

use clap::{Args, ValueEnum};
use sealane::internal::jwe::Dialect;
use sealane_http::internal::BufferLimits;

use crate::failure::{Failure, Outcome};

/// A gateway asks its profiles in this order: those that a request names most clearly come first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug, ValueEnum)]
pub enum Profile {
    /// The whole message, streamed; post-quantum by default
    Lane,
    /// A JSON envelope under a P-256 key and a shared secret, for peers that have only OpenSSL
    AesEcc,
    /// A JSON envelope between two long-lived P-256 keys
    Ecies,
    /// JWE as Visa writes it
    JweVisa,
    /// JWE as Mastercard writes it
    JweMastercard,
    /// JWE as Cybersource writes it
    JweCybersource,
    /// Compact JWE around a signature, for any JOSE library
    Jwe,
}

impl Profile {
    pub fn name(self) -> &'static str {
        match self {
            Self::Lane => "lane",
            Self::AesEcc => "aes-ecc",
            Self::Ecies => "ecies",
            _ => self.dialect().expect("the others are JWE").name(),
        }
    }

    pub fn dialect(self) -> Option<Dialect> {
        match self {
            Self::Lane | Self::AesEcc | Self::Ecies => None,
            Self::JweVisa => Some(Dialect::Visa),
            Self::JweMastercard => Some(Dialect::Mastercard),
            Self::JweCybersource => Some(Dialect::Cybersource),
            Self::Jwe => Some(Dialect::Standard),
        }
    }
}

#[derive(Args, Clone)]
pub struct BufferArgs {
    /// The largest body in the profiles that hold a message in memory: all but lane
    #[arg(long, value_name = "SIZE", default_value = "16MiB", value_parser = size, help_heading = "Limits")]
    max_message: usize,

    /// The memory for all such messages together
    #[arg(long, value_name = "SIZE", default_value = "512MiB", value_parser = size, help_heading = "Limits")]
    max_buffered: usize,
}

pub fn size(text: &str) -> Result<usize, String> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let scale = match unit.trim() {
        "" | "b" => Some(1),
        "k" | "kib" => Some(1 << 10),
        "m" | "mib" => Some(1 << 20),
        "g" | "gib" => Some(1 << 30),
        _ => None,
    };
    let bytes = number.parse::<usize>().ok().zip(scale).and_then(|(number, scale)| number.checked_mul(scale));
    bytes.filter(|bytes| *bytes > 0).ok_or_else(|| "expected a size such as 65536, 512KiB, 16MiB or 1GiB".into())
}

impl BufferArgs {
    pub fn limits(&self) -> Outcome<BufferLimits> {
        let limits = BufferLimits { message: self.max_message, total: self.max_buffered };
        if limits.message > 1 << 30 {
            return Err(Failure::usage("--max-message is 1GiB at most; the lane profile streams any size"));
        }
        if limits.total < limits.least_total() {
            let least = limits.least_total().div_ceil(1 << 20);
            return Err(Failure::usage(format!("--max-buffered must be {least}MiB or more for this --max-message")));
        }
        Ok(limits)
    }
}
