//! Small DER values in memory: taking them apart and putting them together.

use der::asn1::{AnyRef, GeneralizedTime, ObjectIdentifier as Oid, UtcTime};
use der::{Decode, Encode};

pub(crate) const INTEGER: u8 = 0x02;
pub(crate) const BIT_STRING: u8 = 0x03;
pub(crate) const OCTET_STRING: u8 = 0x04;
pub(crate) const OID: u8 = 0x06;
pub(crate) const SEQUENCE: u8 = 0x30;
pub(crate) const SET: u8 = 0x31;
pub(crate) const CONSTRUCTED: u8 = 0x20;
pub(crate) const NULL: &[u8] = &[5, 0];

/// The tag `[number]` of a constructed value.
pub(crate) const fn context(number: u8) -> u8 {
    0xa0 | number
}

/// The tag `[number]` of a primitive value.
pub(crate) const fn primitive(number: u8) -> u8 {
    0x80 | number
}

/// One value.
#[derive(Clone, Copy)]
pub(crate) struct Node<'a> {
    pub tag: u8,
    pub content: &'a [u8],
    /// The tag, length and content.
    pub raw: &'a [u8],
}

impl<'a> Node<'a> {
    pub fn parse(der: &'a [u8]) -> Option<Self> {
        Members(der).next()
    }

    pub fn members(self) -> Members<'a> {
        Members(self.content)
    }

    pub fn first(self) -> Option<Self> {
        self.members().next()
    }

    pub fn oid(self) -> Option<Oid> {
        Oid::from_der(self.raw).ok()
    }

    /// An AlgorithmIdentifier's OID and parameters, or an Attribute's type and values.
    pub fn typed(self) -> Option<(Oid, Option<Self>)> {
        let mut members = self.members();
        Some((members.next()?.oid()?, members.next()))
    }

    pub fn number(self) -> Option<u32> {
        u32::from_der(self.raw).ok()
    }

    pub fn time(self) -> Option<i64> {
        let utc = UtcTime::from_der(self.raw).map(|time| time.to_unix_duration());
        let time = utc.or_else(|_| GeneralizedTime::from_der(self.raw).map(|time| time.to_unix_duration()));
        time.ok()?.as_secs().try_into().ok()
    }
}

/// The members of a constructed value that have not been taken yet. They end early at a damaged one.
#[derive(Clone)]
pub(crate) struct Members<'a>(&'a [u8]);

impl<'a> Members<'a> {
    /// Takes the next member only if it has this tag.
    pub fn tagged(&mut self, tag: u8) -> Option<Node<'a>> {
        (self.0.first() == Some(&tag)).then(|| self.next())?
    }
}

impl<'a> Iterator for Members<'a> {
    type Item = Node<'a>;

    fn next(&mut self) -> Option<Node<'a>> {
        let (value, rest) = AnyRef::from_der_partial(self.0).ok()?;
        let raw = self.0.split_off(..self.0.len() - rest.len())?;
        Some(Node { tag: raw[0], content: value.value(), raw })
    }
}

pub(crate) fn head(tag: u8, length: usize) -> Vec<u8> {
    let length = der::Length::try_from(length).and_then(|length| length.to_der());
    [&[tag], &length.expect("what is built in memory is far below 4 GiB")[..]].concat()
}

pub(crate) fn value(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let mut der = head(tag, parts.iter().map(|part| part.len()).sum());
    parts.iter().for_each(|part| der.extend_from_slice(part));
    der
}

pub(crate) fn sequence(parts: &[&[u8]]) -> Vec<u8> {
    value(SEQUENCE, parts)
}

/// A SET OF under any tag, in DER's order.
pub(crate) fn set_of(tag: u8, mut members: Vec<Vec<u8>>) -> Vec<u8> {
    members.sort();
    members.dedup();
    value(tag, &[&members.concat()])
}

pub(crate) fn octets(bytes: &[u8]) -> Vec<u8> {
    value(OCTET_STRING, &[bytes])
}

pub(crate) fn small_number(number: u8) -> Vec<u8> {
    number.to_der().expect("a byte is an INTEGER")
}

pub(crate) fn oid(oid: Oid) -> Vec<u8> {
    value(OID, &[oid.as_bytes()])
}

/// An AlgorithmIdentifier. `parameters` may be empty.
pub(crate) fn algorithm(identifier: Oid, parameters: &[u8]) -> Vec<u8> {
    sequence(&[&oid(identifier), parameters])
}

/// UTCTime through 2049 and GeneralizedTime after, as RFC 5652 section 11.3 has it.
pub(crate) fn time(seconds: i64) -> Option<Vec<u8>> {
    let since = std::time::Duration::from_secs(seconds.try_into().ok()?);
    match UtcTime::from_unix_duration(since) {
        Ok(time) => time.to_der().ok(),
        Err(_) => GeneralizedTime::from_unix_duration(since).ok()?.to_der().ok(),
    }
}
