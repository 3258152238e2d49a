mod properties;
mod vectors;

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use http::{HeaderMap, request};

use super::{AcceptedLane, Opener, Piece, Responder};
use crate::{Policy, Refusal};

fn at(seconds: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(seconds)
}

/// All that an opener has let out, whatever became of the message.
struct Released<H> {
    head: Option<H>,
    body: Vec<u8>,
    /// The trailers, or why there is no end.
    end: Result<HeaderMap, Refusal>,
}

type TakeHead<H> = fn(&mut Opener<H>) -> Result<Option<H>, Refusal>;

fn drain<H>(mut opener: Opener<H>, take_head: TakeHead<H>, mut pieces: impl Iterator<Item = Bytes>) -> Released<H> {
    let (mut head, mut body, mut ended) = (None, Vec::new(), false);
    let mut run = || loop {
        if head.is_none() {
            head = take_head(&mut opener)?;
        }
        match opener.body()? {
            Some(Piece::Data(data)) => body.extend(data),
            Some(Piece::End(trailers)) => return Ok(trailers),
            None => match pieces.next() {
                Some(piece) => opener.push(piece),
                None => {
                    assert!(!std::mem::replace(&mut ended, true), "the opener wants input after the end");
                    opener.end();
                }
            },
        }
    };
    let end = run();
    Released { head, body, end }
}

fn receive(
    lane: &AcceptedLane,
    policy: &Policy,
    now: SystemTime,
    mut pieces: impl Iterator<Item = Bytes>,
) -> Result<(Released<request::Parts>, Responder), Refusal> {
    let mut arrival = lane.arrival();
    loop {
        match pieces.next() {
            Some(piece) => arrival.push(piece),
            None => arrival.end(),
        }
        if let Some(request) = arrival.authenticate(policy, now)? {
            return Ok((drain(request.opener, Opener::<request::Parts>::head, pieces), request.responder));
        }
    }
}

fn split(bytes: &[u8], size: usize) -> impl Iterator<Item = Bytes> {
    bytes.chunks(size).map(Bytes::copy_from_slice)
}
