//! The Cryptographic Message Syntax (RFC 5652, RFC 5083). Content streams; what surrounds it is small and capped.

pub(crate) mod ber;
pub(crate) mod decrypt;
pub(crate) mod encrypt;
pub(crate) mod sign;
pub(crate) mod verify;

use crate::asn1::{self, Node, context, primitive};
use crate::x509::Certificate;

/// Whether a signer's or recipient's identifier means this certificate.
fn identifies(id: Node<'_>, certificate: &Certificate) -> bool {
    match id.tag {
        asn1::SEQUENCE => id.content == certificate.issuer_and_serial(),
        tag if tag == primitive(0) => certificate.has_key_id(id.content),
        // A RecipientKeyIdentifier.
        tag if tag == context(0) => id.first().is_some_and(|key_id| certificate.has_key_id(key_id.content)),
        _ => false,
    }
}
