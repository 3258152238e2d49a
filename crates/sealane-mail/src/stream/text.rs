//! A message as an editor or PowerShell has saved it.

use std::io::{self, Read};

use super::{PIECE, Reader, Source, read_full};

/// Drops a byte order mark, and turns UTF-16 into UTF-8. Any other input passes as it is.
pub(crate) fn as_utf8<'a>(mut input: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut start = vec![0; 4];
    let count = read_full(&mut input, &mut start)?;
    start.truncate(count);
    type Unit = fn([u8; 2]) -> u16;
    let (mark, unit): (_, Option<Unit>) = match start[..] {
        [0xff, 0xfe, ..] => (2, Some(u16::from_le_bytes)),
        [0xfe, 0xff, ..] => (2, Some(u16::from_be_bytes)),
        [b'A'..=b'z', 0, 1..=0x7f, 0] => (0, Some(u16::from_le_bytes)),
        [0, b'A'..=b'z', 0, 1..=0x7f] => (0, Some(u16::from_be_bytes)),
        [0xef, 0xbb, 0xbf, ..] => (3, None),
        _ => (0, None),
    };
    let input = io::Cursor::new(start.split_off(mark)).chain(input);
    Ok(match unit {
        Some(unit) => Box::new(Reader::new(Utf16 { input, unit, half: None })),
        None => Box::new(input),
    })
}

struct Utf16<R> {
    input: R,
    unit: fn([u8; 2]) -> u16,
    /// The first half of a surrogate pair that the last piece ended in.
    half: Option<u16>,
}

impl<R: Read> Source for Utf16<R> {
    fn produce(&mut self, piece: &mut Vec<u8>) -> io::Result<bool> {
        let mut bytes = vec![0; PIECE];
        let count = read_full(&mut self.input, &mut bytes)?;
        let units = bytes[..count].as_chunks::<2>().0.iter().map(|pair| (self.unit)(*pair));
        let mut units: Vec<u16> = self.half.take().into_iter().chain(units).collect();
        self.half = units.pop_if(|last| count == PIECE && (0xd800..0xdc00).contains(last));
        piece.extend_from_slice(String::from_utf16_lossy(&units).as_bytes());
        Ok(count == PIECE)
    }
}
