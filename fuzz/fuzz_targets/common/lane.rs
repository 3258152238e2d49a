//! Both ends of one lane and its secret, so that a target can seal any bytes and get past the tags.
#![allow(dead_code, reason = "each target uses a part")]

use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use sealane::internal::{base64, gcm::GcmKey, hash};
use sealane::lane::{AcceptedLane, Lane, LaneOptions, Opener, Piece, Token};
use sealane::{Identity, KeyFile, Peers, Policy, Refusal};

pub struct Ends {
    pub sender: Identity,
    pub gateway: Identity,
    pub peers: Peers,
    pub lane: Lane,
    pub accepted: AcceptedLane,
    secret: [u8; 32],
}

pub const NOW: u64 = 1_798_000_000;

pub fn now() -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(NOW)
}

pub static ENDS: LazyLock<Ends> = LazyLock::new(|| {
    let vectors: serde_json::Value =
        serde_json::from_str(include_str!("../../../crates/sealane/vectors/lane.json")).unwrap();
    let identity =
        |case: usize, name| KeyFile::parse(vectors["cases"][case][name].to_string().as_bytes()).unwrap().identity();
    let (sender, gateway, mut peers) =
        (identity(0, "sender_key").unwrap(), identity(1, "gateway_key").unwrap(), Peers::default());
    peers.add("shop", &sender.public()).unwrap();
    let (lane, policy) =
        (Lane::open(&sender, &gateway.public(), &LaneOptions::default(), now()).unwrap(), Policy::default());
    let accepted = Token::verify(lane.token(), &peers, &policy, now()).unwrap().accept(&gateway, &policy).unwrap();
    let claims: serde_json::Value =
        serde_json::from_slice(&base64::decode_url(lane.token().split('.').nth(1).unwrap()).unwrap()).unwrap();
    let (enc, context) =
        (base64::decode_url(claims["enc"].as_str().unwrap()).unwrap(), hash::sha256(&[lane.token().as_bytes()]));
    let secret = *gateway.keys().next().unwrap().decapsulate(&enc, b"sealane/1 lane\0\0\0\0", &context).unwrap();
    Ends { sender, gateway, peers, lane, accepted, secret }
});

pub fn message_key(info: &[&[u8]]) -> GcmKey {
    GcmKey::new(&hash::Prk::from_uniform(&ENDS.secret).expand(info))
}

pub fn chunk(key: &GcmKey, index: usize, last: bool, plain: &[u8]) -> Vec<u8> {
    let (mut iv, mut data) = ([0; 12], plain.to_vec());
    iv[3..11].copy_from_slice(&(index as u64).to_be_bytes());
    iv[11] = last.into();
    let tag = key.seal(iv, &[], &mut data);
    [&(u32::from(last) << 31 | plain.len() as u32).to_be_bytes()[..], &data, &tag].concat()
}

pub fn head() -> Vec<u8> {
    [&[1; 16][..], &(NOW * 1000).to_be_bytes(), &[2; 16]].concat()
}

/// The body of a whole message. Panics if the opener stalls after the end of its input.
pub fn drain<'a, H>(
    mut opener: Opener<H>,
    take_head: fn(&mut Opener<H>) -> Result<Option<H>, Refusal>,
    mut pieces: impl Iterator<Item = &'a [u8]>,
) -> Result<Vec<u8>, Refusal> {
    let (mut has_head, mut body, mut ended) = (false, Vec::new(), false);
    loop {
        has_head = has_head || take_head(&mut opener)?.is_some();
        match opener.body()? {
            Some(Piece::Data(data)) => body.extend(data),
            Some(_) => return Ok(body),
            None => match pieces.next() {
                Some(piece) => opener.push(piece.to_vec().into()),
                None if std::mem::replace(&mut ended, true) => panic!("input is wanted after the end"),
                None => opener.end(),
            },
        }
    }
}

pub fn open_request(wire: &[u8], read_size: usize) -> Result<Vec<u8>, Refusal> {
    let (mut arrival, mut pieces) = (ENDS.accepted.arrival(), wire.chunks(read_size));
    loop {
        match pieces.next() {
            Some(piece) => arrival.push(piece.to_vec().into()),
            None => arrival.end(),
        }
        if let Some(request) = arrival.authenticate(&Policy::default(), now())? {
            return drain(request.opener, Opener::<http::request::Parts>::head, pieces);
        }
    }
}
