use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use http::{request, response};

use super::chunk::{ChunkReader, Wire};
use super::schedule::{Head, LaneSecret};
use super::token::MAX_LIFE;
use super::{Opener, Sealer};
use crate::bhttp::encode;
use crate::crypto::random;
use crate::{Identity, KeyId, KeyUse, Peers, Policy, Refusal, ReplayClaim, Sender};

/// The gateway's end of a lane: what it may cache.
pub struct AcceptedLane {
    pub(super) sender: Sender,
    pub(super) signer: KeyId,
    pub(super) recipient: KeyId,
    pub(super) issued: u64,
    pub(super) expires: u64,
    pub(super) secret: Arc<LaneSecret>,
}

impl AcceptedLane {
    /// Who opened the lane.
    pub fn sender(&self) -> &Sender {
        &self.sender
    }

    /// Whether a cached lane may still be used: it has not expired, its key is still held, and its sender is still
    /// who it was. If not, verify the token again, which gives the refusal or a new lane.
    pub fn is_valid(&self, own: &Identity, peers: &Peers, policy: &Policy, now: SystemTime) -> bool {
        let same_sender = match peers.find(self.signer, KeyUse::Sign) {
            Some((sender, _)) => sender == self.sender,
            None => self.sender.name.is_none() && policy.allow_anonymous,
        };
        same_sender
            && own.find(self.recipient, KeyUse::Encrypt).is_some()
            && policy.check_validity(self.issued, self.expires, MAX_LIFE, now).is_ok()
    }

    /// Starts to receive one request.
    pub fn arrival(&self) -> Arrival {
        Arrival { secret: self.secret.clone(), signer: self.signer, wire: Wire::default(), keyed: None }
    }
}

/// A request that is arriving, of which nothing is known yet.
pub struct Arrival {
    secret: Arc<LaneSecret>,
    signer: KeyId,
    wire: Wire,
    keyed: Option<(Head, ChunkReader)>,
}

/// A request that is on time and whose first chunk is its sender's.
#[non_exhaustive]
pub struct Authenticated {
    /// To be admitted by a replay store before anything else is done.
    pub claim: ReplayClaim,
    /// Opens the request; push the rest of it here.
    pub opener: Opener<request::Parts>,
    /// Seals the answer.
    pub responder: Responder,
}

fn time_ms(head: &Head) -> u64 {
    u64::from_be_bytes(head[16..24].try_into().expect("8 bytes"))
}

impl Arrival {
    /// Adds sealed bytes.
    pub fn push(&mut self, sealed: Bytes) {
        self.wire.push(sealed);
    }

    /// Says that no more will arrive.
    pub fn end(&mut self) {
        self.wire.end();
    }

    /// Checks the time and opens the first chunk. `Ok(None)` means that more input is needed.
    /// After anything else, the arrival is spent.
    pub fn authenticate(&mut self, policy: &Policy, now: SystemTime) -> Result<Option<Authenticated>, Refusal> {
        let (head, mut chunks) = match self.keyed.take() {
            Some(keyed) => keyed,
            None => match self.wire.array()? {
                Some(head) => (head, ChunkReader::new(&self.secret.request_key(&head), false)),
                None => return Ok(None),
            },
        };
        policy.check_time(time_ms(&head), now)?;
        let Some(first_chunk) = chunks.read(&mut self.wire)? else {
            self.keyed = Some((head, chunks));
            return Ok(None);
        };
        Ok(Some(Authenticated {
            claim: ReplayClaim::new("lane", self.signer.as_bytes(), &head[..16], time_ms(&head), time_ms(&head)),
            opener: Opener::for_request(std::mem::take(&mut self.wire), chunks, first_chunk),
            responder: Responder { secret: self.secret.clone(), head },
        }))
    }
}

/// Seals an answer that only the request's sender can open, and only as the answer to that request.
pub struct Responder {
    secret: Arc<LaneSecret>,
    head: Head,
}

impl Responder {
    /// Starts the response. Each call has a key of its own, so a failed attempt can be followed by another.
    pub fn seal(&self, response: &response::Parts) -> Result<Sealer, Refusal> {
        let salt = random();
        Ok(Sealer::new(&self.secret.response_key(&self.head, &salt), &salt, &encode::response_head(response)?, true))
    }
}
