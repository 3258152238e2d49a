//! `Sealane-Headers`: a message's own headers, in a form that nothing on the way rewrites.

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::bhttp::{MAX_FIELDS, MAX_HEAD};
use crate::crypto::base64;
use crate::{Code, Refusal};

fn check_size(text: &str, fields: usize) -> Result<(), Refusal> {
    if text.len() > MAX_HEAD || fields > MAX_FIELDS {
        let detail = format!("the headers are over {MAX_HEAD} bytes once encoded, or more than {MAX_FIELDS}");
        return Err(Refusal::new(Code::TooLarge, detail));
    }
    Ok(())
}

/// The header's text.
pub fn encode(headers: &HeaderMap) -> Result<String, Refusal> {
    let latin1 = |value: &HeaderValue| value.as_bytes().iter().copied().map(char::from).collect::<String>();
    let pairs: Vec<_> = headers.iter().map(|(name, value)| (name.as_str(), latin1(value))).collect();
    let text = crate::jws::encode_json(&pairs);
    check_size(&text, pairs.len()).map(|()| text)
}

/// The headers that `text` stands for. With no text, a body is JSON.
pub fn decode(text: &str, has_body: bool) -> Result<HeaderMap, Refusal> {
    let mut headers = HeaderMap::new();
    if text.is_empty() {
        headers.extend(has_body.then_some((http::header::CONTENT_TYPE, HeaderValue::from_static("application/json"))));
        return Ok(headers);
    }
    let malformed =
        || Refusal::malformed("Sealane-Headers is not base64url of a JSON list of valid [name, value] pairs");
    check_size(text, 0)?;
    let pairs: Vec<(String, String)> =
        base64::decode_url(text).and_then(|json| serde_json::from_slice(&json).ok()).ok_or_else(malformed)?;
    check_size(text, pairs.len())?;
    for (name, value) in pairs {
        let bytes: Option<Vec<u8>> = value.chars().map(|c| u8::try_from(c).ok()).collect();
        let value = bytes.and_then(|bytes| HeaderValue::from_bytes(bytes.trim_ascii()).ok()).ok_or_else(malformed)?;
        headers.append(HeaderName::from_bytes(name.as_bytes()).map_err(|_| malformed())?, value);
    }
    Ok(headers)
}
