//! The worker's record of what crossed the wire, made fit to show.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};

/// Stands wherever the session's token stood.
pub const HIDDEN: &str = "(hidden)";

type Headers = Vec<(String, String)>;

#[derive(Deserialize, Serialize)]
pub struct Exchange {
    pub id: u64,
    request: Message,
    response: Option<Message>,
}

#[derive(Deserialize, Serialize)]
struct Message {
    method: Option<String>,
    url: Option<String>,
    status: Option<u16>,
    headers: Headers,
    /// The inner headers that anyone on the way can read: none on `lane`, all on `ecies`.
    #[serde(skip_deserializing)]
    readable: Headers,
    length: u64,
    body: String,
}

pub fn parse(json: &[u8]) -> Option<Vec<Exchange>> {
    #[derive(Deserialize)]
    struct Record {
        exchanges: Vec<Exchange>,
    }
    let mut exchanges = serde_json::from_slice::<Record>(json).ok()?.exchanges;
    for exchange in &mut exchanges {
        [&mut exchange.request].into_iter().chain(&mut exchange.response).for_each(Message::decode_inner_headers);
    }
    Some(exchanges)
}

impl Message {
    /// `ecies` carries the inner headers in base64, the session's token among them.
    fn decode_inner_headers(&mut self) {
        for (_, encoded) in self.headers.extract_if(.., |(name, _)| name.eq_ignore_ascii_case("sealane-headers")) {
            let json = BASE64_URL_SAFE_NO_PAD.decode(encoded).unwrap_or_default();
            self.readable.extend(serde_json::from_slice::<Headers>(&json).unwrap_or_default());
        }
        for (_, value) in self.readable.iter_mut().filter(|(name, _)| name.eq_ignore_ascii_case("authorization")) {
            *value = format!("Bearer {HIDDEN}");
        }
    }
}
