//! Streams put together from real chunks and raw bytes: only the stream that was sent may open.
#![no_main]

#[path = "common/lane.rs"]
mod common;

use std::sync::LazyLock;

use common::{chunk, head, message_key, open_request};

static CHUNKS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let key = message_key(&[b"sealane/1 request", &head()]);
    let pieces: [&[u8]; 3] = [b"\x02\x03PUT\x00\x00\x01/\x00", b"\x04body", b"\x00\x00"];
    [head()]
        .into_iter()
        .chain(pieces.iter().enumerate().map(|(index, piece)| chunk(&key, index, index == 2, piece)))
        .collect()
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((read_size, mut steps)) = data.split_first() else { return };
    let mut wire = Vec::new();
    while let [step, argument, rest @ ..] = steps {
        let argument = usize::from(*argument);
        match step % 4 {
            0 => wire.extend(&CHUNKS[argument % CHUNKS.len()]),
            1 => wire.push(argument as u8),
            2 => wire.truncate(wire.len().saturating_sub(argument)),
            _ => wire.iter_mut().rev().nth(argument).into_iter().for_each(|byte| *byte ^= step),
        }
        steps = rest;
    }
    let opened = open_request(&wire, usize::from(*read_size) + 1).ok();
    assert_eq!(opened, (wire == CHUNKS.concat()).then(|| b"body".to_vec()));
});
