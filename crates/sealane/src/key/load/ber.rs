//! Rewrites BER, which NSS and most mail clients write, as the DER that the parsing crates want.

use zeroize::Zeroizing;

const MAX_DEPTH: usize = 32;
const CONSTRUCTED: u8 = 0x20;
const OCTET_STRING: u8 = 0x04;

/// The first value in `ber`, with definite, minimal lengths and each OCTET STRING in one piece. Nothing is reordered,
/// so DER comes out as it went in.
pub fn ber_to_der(mut ber: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
    let (tag, content) = read_value(&mut ber, MAX_DEPTH)?;
    let mut der = Zeroizing::new(Vec::with_capacity(content.len() + 10));
    write_value(&mut der, tag, &content);
    Some(der)
}

fn read_value(input: &mut &[u8], depth: usize) -> Option<(u8, Zeroizing<Vec<u8>>)> {
    let &[tag, first] = input.split_off(..2)? else { return None };
    // Neither keys nor mail use tag numbers above 30.
    if tag == 0 || tag & 0x1f == 0x1f {
        return None;
    }
    let length = match first {
        0..0x80 => Some(usize::from(first)),
        0x80 => None,
        _ => {
            let digits = input.split_off(..usize::from(first & 0x7f))?;
            Some(digits.iter().try_fold(0usize, |sum, digit| sum.checked_mul(256)?.checked_add((*digit).into()))?)
        }
    };
    if tag & CONSTRUCTED == 0 {
        return Some((tag, Zeroizing::new(input.split_off(..length?)?.to_vec())));
    }
    let mut members = match length {
        Some(length) => input.split_off(..length)?,
        None => *input,
    };
    let is_string = tag == OCTET_STRING | CONSTRUCTED;
    let mut content = Zeroizing::new(Vec::with_capacity(length.unwrap_or(0)));
    while if length.is_some() { !members.is_empty() } else { !members.starts_with(&[0, 0]) } {
        let (member_tag, member) = read_value(&mut members, depth.checked_sub(1)?)?;
        reserve(&mut content, member.len() + 10);
        match (is_string, member_tag) {
            (true, OCTET_STRING) => content.extend_from_slice(&member),
            (true, _) => return None,
            (false, _) => write_value(&mut content, member_tag, &member),
        }
    }
    if length.is_none() {
        *input = &members[2..];
    }
    Some((if is_string { OCTET_STRING } else { tag }, content))
}

/// Grows a buffer without leaving a copy of a key behind.
fn reserve(buffer: &mut Zeroizing<Vec<u8>>, more: usize) {
    if buffer.capacity() - buffer.len() < more {
        let mut larger = Zeroizing::new(Vec::with_capacity(2 * buffer.len() + more));
        larger.extend_from_slice(buffer);
        *buffer = larger;
    }
}

fn write_value(der: &mut Vec<u8>, tag: u8, content: &[u8]) {
    let digits = content.len().to_be_bytes();
    let digits = &digits[content.len().leading_zeros() as usize / 8..];
    der.push(tag);
    match content.len() {
        short @ 0..0x80 => der.push(short as u8),
        _ => {
            der.push(0x80 | digits.len() as u8);
            der.extend_from_slice(digits);
        }
    }
    der.extend_from_slice(content);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lengths_become_definite_and_strings_whole() {
        let ber = [0x30, 0x80, 0x24, 0x80, 4, 1, 7, 4, 0x82, 0, 2, 8, 9, 0, 0, 0x31, 0x81, 2, 5, 0, 0, 0, 0xff];
        let der = [0x30, 9, 4, 3, 7, 8, 9, 0x31, 2, 5, 0];
        assert_eq!(**ber_to_der(&ber).unwrap(), der);
        assert_eq!(**ber_to_der(&der).unwrap(), der);
        assert!((0..ber.len() - 1).all(|length| ber_to_der(&ber[..length]).is_none()));
    }

    #[test]
    fn deep_nesting_is_refused() {
        let nested = |depth| [[0x30, 0x80].repeat(depth), [0, 0].repeat(depth)].concat();
        assert!(ber_to_der(&nested(MAX_DEPTH)).is_some());
        assert!(ber_to_der(&nested(100_000)).is_none());
    }
}
