use std::sync::{Arc, LazyLock};

use http::{Request, Response, response};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::*;
use crate::lane::{Lane, LaneOptions, Sealer, Stamp, Token};
use crate::{Code, Identity, KeyKind, KeyUse, Peers, PrivateKey, SecretKey};

const NOW: u64 = 1_798_000_000;
const HEAD: usize = 40;

fn identity(kind: KeyKind, usage: KeyUse) -> Identity {
    [Arc::new(SecretKey::generate(kind, usage).unwrap()) as Arc<dyn PrivateKey>].into_iter().collect()
}

fn peers(name: &str, identity: &Identity) -> Peers {
    let mut peers = Peers::default();
    peers.add(name, &identity.public()).unwrap();
    peers
}

fn both_ends(shop: &Identity, api: &Identity) -> (Lane, AcceptedLane) {
    let (lane, policy) =
        (Lane::open(shop, &api.public(), &LaneOptions::default(), at(NOW)).unwrap(), Policy::default());
    let accepted =
        Token::verify(lane.token(), &peers("shop", shop), &policy, at(NOW)).unwrap().accept(api, &policy).unwrap();
    (lane, accepted)
}

static ENDS: LazyLock<(Lane, AcceptedLane)> =
    LazyLock::new(|| both_ends(&Identity::generate().unwrap(), &Identity::generate().unwrap()));

#[derive(Debug, Clone)]
struct Message {
    /// The length of each write, and whether a flush follows it.
    writes: Vec<(usize, bool)>,
    is_declared: bool,
}

impl Message {
    fn body(&self) -> Vec<u8> {
        (0..251).cycle().take(self.writes.iter().map(|write| write.0).sum()).collect()
    }

    fn headers(&self) -> HeaderMap {
        self.is_declared.then(|| (http::header::CONTENT_LENGTH, self.body().len().into())).into_iter().collect()
    }

    fn write_to(&self, mut sealer: Sealer) -> Vec<u8> {
        let (body, mut wire) = (self.body(), sealer.flush().to_vec());
        let mut rest = &body[..];
        for (length, flush) in &self.writes {
            sealer.write(rest.split_off(..*length).unwrap());
            if *flush {
                wire.extend_from_slice(&sealer.keep_alive());
            }
        }
        [&wire[..], &sealer.finish(None).unwrap()].concat()
    }

    fn seal(&self, lane: &Lane) -> (Vec<u8>, Opener<response::Parts>) {
        let (mut head, ()) = Request::post("/pay").body(()).unwrap().into_parts();
        head.headers = self.headers();
        let (sealer, opener) = lane.seal(&Stamp::new(at(NOW)), &head).unwrap();
        (self.write_to(sealer), opener)
    }

    fn assert_round_trip(&self, (lane, accepted): &(Lane, AcceptedLane), size: usize) {
        let (wire, opener) = self.seal(lane);
        let (request, responder) = receive(accepted, &Policy::default(), at(NOW), split(&wire, size)).unwrap();
        assert!(request.end.is_ok() && request.body == self.body() && request.head.unwrap().headers == self.headers());
        let (mut head, ()) = Response::new(()).into_parts();
        head.headers = self.headers();
        let wire = self.write_to(responder.seal(&head).unwrap());
        let response = drain(opener, Opener::<response::Parts>::head, split(&wire, size));
        assert!(response.end.is_ok() && response.body == self.body() && response.head.is_some());
    }

    /// What gets out of a damaged stream is a true beginning, and never enough to look whole.
    fn assert_refused(&self, wire: &[u8], size: usize) {
        let Ok((released, _)) = receive(&ENDS.1, &Policy::default(), at(NOW), split(wire, size)) else { return };
        assert!(matches!(released.end.unwrap_err().code(), Code::Tampered | Code::Malformed));
        assert!(self.body().starts_with(&released.body));
        assert!(released.head.is_none() || !self.body().is_empty());
        assert!(released.head.is_none() || !self.is_declared || released.body.len() < self.body().len());
    }
}

fn message() -> impl Strategy<Value = Message> {
    let length = prop_oneof![6 => 0..80_usize, 1 => 65_500..65_560_usize];
    (prop::collection::vec((length, any::<bool>()), 0..5), any::<bool>())
        .prop_map(|(writes, is_declared)| Message { writes, is_declared })
}

fn read_size() -> impl Strategy<Value = usize> {
    prop_oneof![1 => 5..40_usize, 2 => 40..200_000_usize]
}

fn chunks(wire: &[u8]) -> Vec<&[u8]> {
    let mut rest = &wire[HEAD..];
    let next = || rest.split_off(..20 + (u32::from_be_bytes(*rest.first_chunk()?) & 0x7fff_ffff) as usize);
    std::iter::from_fn(next).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_writes_and_any_reads_give_the_same_message(message in message(), size in read_size()) {
        message.assert_round_trip(&ENDS, size);
    }

    #[test]
    fn a_cut_stream_is_refused(message in message(), size in read_size(), place: Index, between_chunks: bool) {
        let wire = message.seal(&ENDS.0).0;
        let chunks = chunks(&wire);
        let kept = if between_chunks { HEAD + chunks[..place.index(chunks.len())].concat().len() } else { place.index(wire.len()) };
        message.assert_refused(&wire[..kept], size);
    }

    #[test]
    fn a_changed_bit_is_refused(message in message(), size in read_size(), place: Index, bit in 0..8_u8) {
        let mut wire = message.seal(&ENDS.0).0;
        *place.get_mut(&mut wire) ^= 1 << bit;
        message.assert_refused(&wire, size);
    }

    #[test]
    fn moved_repeated_dropped_and_foreign_chunks_are_refused(message in message(), size in read_size(), a: Index, b: Index, how in 0..4) {
        let (wire, twin) = (message.seal(&ENDS.0).0, message.seal(&ENDS.0).0);
        let mut order = chunks(&wire);
        let (a, b) = (a.index(order.len()), b.index(order.len()));
        match how {
            0 if a != b => order.swap(a, b),
            1 => order.insert(a, order[b]),
            2 => drop(order.remove(a)),
            _ => order[a] = chunks(&twin)[a],
        }
        message.assert_refused(&[&wire[..HEAD], &order.concat()].concat(), size);
    }

    #[test]
    fn anything_after_the_end_is_refused(message in message(), size in read_size(), extra in prop::collection::vec(any::<u8>(), 1..40)) {
        message.assert_refused(&[message.seal(&ENDS.0).0, extra].concat(), size);
    }
}

#[test]
fn sizes_around_a_chunks_edge() {
    for length in (65_525..65_540).chain(131_060..131_075) {
        Message { writes: vec![(length, false)], is_declared: length % 2 == 0 }.assert_round_trip(&ENDS, 65_556);
    }
}

#[test]
fn every_signature_type_works_with_every_kem() {
    for signing in [KeyKind::Ed25519, KeyKind::P256, KeyKind::Rsa] {
        let shop = identity(signing, KeyUse::Sign);
        for kem in [KeyKind::MlKem768X25519, KeyKind::X25519, KeyKind::P256] {
            let ends = both_ends(&shop, &identity(kem, KeyUse::Encrypt));
            Message { writes: vec![(9, true)], is_declared: true }.assert_round_trip(&ends, 1);
        }
    }
}

#[test]
fn a_lane_ends_with_its_time_its_sender_or_its_key() {
    let [shop, api, other] = [(); 3].map(|()| Identity::generate().unwrap());
    let ((lane, accepted), known, policy) = (both_ends(&shop, &api), peers("shop", &shop), Policy::default());
    assert_eq!([NOW - 1, NOW, NOW + 119, NOW + 120].map(|time| lane.is_current(at(time))), [false, true, true, false]);
    assert_eq!([NOW + 300, NOW + 301].map(|time| accepted.is_valid(&api, &known, &policy, at(time))), [true, false]);
    assert!(!accepted.is_valid(&other, &known, &policy, at(NOW)));
    for changed in [Peers::default(), peers("renamed", &shop), peers("shop", &other)] {
        assert!(!accepted.is_valid(&api, &changed, &Policy { allow_anonymous: true, ..Policy::default() }, at(NOW)));
    }
}

#[test]
fn a_clock_that_is_off_is_told_by_how_much() {
    let policy = Policy::default();
    let said = |refusal: Refusal| refusal.detail().split(" the receiver").next().unwrap().to_owned();
    assert_eq!(said(policy.check_time((NOW - 94) * 1000, at(NOW)).unwrap_err()), "the message is dated 94 s behind");
    assert_eq!(
        said(policy.check_validity(NOW + 94, NOW + 99, 9, at(NOW)).unwrap_err()),
        "the message is dated 94 s ahead of"
    );
}
