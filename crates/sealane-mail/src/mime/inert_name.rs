//! Attachments' names from which no reader guesses a live type.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, utf8_percent_encode};

use super::ContentType;

const EXTENSIONS: &str = "txt csv ics vcf png jpg jpeg gif webp tif tiff bmp heic mp3 m4a ogg wav mpg mp4 mov webm \
                          pdf zip gz p7s asc docx xlsx pptx odt ods odp";
const MAX_CHARS: usize = 60;

fn has_inert_extension(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, end)| EXTENSIONS.split(' ').any(|inert| end.eq_ignore_ascii_case(inert)))
}

fn is_plain(c: char) -> bool {
    c.is_alphanumeric() || "-_. ".contains(c)
}

/// Whether all that any reader could take for a name in a field's value is inert, and written in the plainest way.
pub(super) fn may_stay(value: &[u8]) -> bool {
    let value = String::from_utf8_lossy(value).to_ascii_lowercase();
    let is_inert = |rest: &str| {
        let written = rest.split(';').next()?.strip_prefix('=')?.trim_ascii();
        let quoted = written.strip_prefix('"').and_then(|name| name.strip_suffix('"'));
        let name = quoted.or((!written.contains(' ')).then_some(written))?;
        Some(name.is_ascii() && name.chars().all(is_plain) && has_inert_extension(name))
    };
    let after_names = value.match_indices("name").map(|(at, word)| value[at + word.len()..].trim_start());
    after_names.filter(|rest| rest.starts_with(['=', '*', '('])).all(|rest| is_inert(rest) == Some(true))
}

/// The parameter `key`, with its `;`, as near to the name in `parsed` as is inert. Empty if there is no name.
pub(super) fn parameter(parsed: &ContentType, key: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');
    let decoded = String::from_utf8_lossy(&decode(parsed, key)).into_owned();
    let excess = decoded.chars().count().saturating_sub(MAX_CHARS);
    let name: String = decoded.chars().skip(excess).map(|c| if is_plain(c) { c } else { '_' }).collect();
    let end = if has_inert_extension(&name) { "" } else { ".txt" };
    match name.as_str() {
        "" => String::new(),
        name if name.is_ascii() => format!("; {key}=\"{name}{end}\""),
        name => format!("; {key}*=utf-8''{}{end}", utf8_percent_encode(name, ESCAPED)),
    }
}

/// Undoes RFC 2231 and RFC 2047 roughly. A mistake here gives an odd name, never a live one.
fn decode(parsed: &ContentType, key: &str) -> Vec<u8> {
    let is_piece = |name: &str| name.strip_prefix(key).is_some_and(|rest| rest.starts_with('*'));
    let pieces = parsed.parameters.iter().filter(|(name, _)| is_piece(name));
    let joined: Vec<u8> = pieces.flat_map(|(_, piece)| piece).copied().collect();
    if !joined.is_empty() {
        return percent_decode(joined.splitn(3, |byte| *byte == b'\'').last().unwrap_or_default()).collect();
    }
    let written = parsed.parameter(key).unwrap_or_default();
    let word = |word: &str| match word.split('?').collect::<Vec<_>>()[..] {
        ["=", _, "b" | "B", text, "="] => sealane::internal::base64::decode_lenient(text),
        ["=", _, "q" | "Q", text, "="] => Some(percent_decode(text.replace('=', "%").as_bytes()).collect()),
        _ => None,
    };
    let words: Option<Vec<_>> = String::from_utf8_lossy(written).split_whitespace().map(word).collect();
    words.map_or_else(|| written.to_vec(), |words| words.concat())
}
