//! The `lane` profile: one key agreement and one signed token, reused for many messages.
//!
//! `docs/protocol.md` gives the bytes. Bodies stream: a [`Sealer`] takes plain pieces and gives sealed ones, and an
//! [`Opener`] does the reverse.
//!
//! ```
//! use std::time::SystemTime;
//! use sealane::lane::{Lane, LaneOptions, Piece, Stamp, Token};
//! use sealane::{Identity, Peers, Policy};
//!
//! let (shop, api) = (Identity::generate()?, Identity::generate()?);
//! let (mut peers, policy, now) = (Peers::default(), Policy::default(), SystemTime::now());
//! peers.add("shop", &shop.public())?;
//!
//! let lane = Lane::open(&shop, &api.public(), &LaneOptions::default(), now)?;
//! let (head, ()) = http::Request::post("/pay").body(())?.into_parts();
//! let (mut sealer, _response_opener) = lane.seal(&Stamp::new(now), &head)?;
//! sealer.write(b"10.10");
//! let wire = sealer.finish(None)?;
//!
//! let accepted = Token::verify(lane.token(), &peers, &policy, now)?.accept(&api, &policy)?;
//! let mut arrival = accepted.arrival();
//! arrival.push(wire);
//! arrival.end();
//! let mut request = arrival.authenticate(&policy, now)?.expect("all of it has arrived");
//! // A gateway passes `request.claim` through its replay store before it goes on.
//! assert_eq!(request.opener.head()?.expect("it is whole").uri, "/pay");
//! assert_eq!(request.opener.body()?, Some(Piece::Data("10.10".into())));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod chunk;
pub(crate) mod discovery;
mod opener;
mod receiver;
mod schedule;
mod sealer;
mod sender;
#[cfg(test)]
mod tests;
mod token;

#[doc(hidden)]
pub use opener::response_opener;
pub use opener::{Opener, Piece};
pub use receiver::{AcceptedLane, Arrival, Authenticated, Responder};
pub use sealer::Sealer;
#[doc(hidden)]
pub use sender::kem_key;
pub use sender::{Lane, LaneOptions, Stamp};
pub use token::Token;

/// The `Content-Type` of a sealed request or response.
pub const MEDIA_TYPE: &str = "application/sealane";
