//! The profiles by name: the one place that knows which there are.

use clap::ValueEnum;

#[derive(Clone, Copy, PartialEq, Eq, Debug, ValueEnum)]
pub enum Profile {
    /// The whole message, streamed; post-quantum by default
    Lane,
}

impl Profile {
    pub fn name(self) -> &'static str {
        match self {
            Self::Lane => "lane",
        }
    }
}
