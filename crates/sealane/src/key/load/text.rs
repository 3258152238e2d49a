//! Undoes what editors, Windows and shells do to text.

use zeroize::Zeroizing;

/// Decodes UTF-8, or UTF-16 of either byte order, with or without a byte order mark, which is dropped.
/// Bytes that are not valid become U+FFFD.
pub fn decode_text(bytes: &[u8]) -> Zeroizing<String> {
    // Sized for the worst case, so that growing leaves no copy of a secret behind.
    let mut text = Zeroizing::new(String::with_capacity(bytes.len() * 3));
    let mut utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units = bytes.as_chunks::<2>().0.iter().map(|pair| unit(*pair));
        text.extend(char::decode_utf16(units).map(|decoded| decoded.unwrap_or(char::REPLACEMENT_CHARACTER)));
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] | rest @ [1..=0x7f, 0, 1..=0x7f, 0, ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] | rest @ [0, 1..=0x7f, 0, 1..=0x7f, ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => {
            for chunk in rest.utf8_chunks() {
                text.push_str(chunk.valid());
                if !chunk.invalid().is_empty() {
                    text.push(char::REPLACEMENT_CHARACTER);
                }
            }
        }
    }
    text
}

/// White space, and the marks that copying leaves: zero-width characters, a NUL, DOS's end-of-file byte.
pub(super) fn is_blank(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\0' | '\x1a' | '\u{feff}' | '\u{200b}')
}

pub(crate) fn trim(text: &str) -> &str {
    text.trim_matches(is_blank)
}

/// The JSON that `text` is, apart from comment lines before it and a Markdown fence around it.
pub(super) fn json_within(mut text: &str) -> Option<&str> {
    while ["#", "//", "```"].iter().any(|mark| text.starts_with(mark)) {
        text = trim(text.split_once(['\r', '\n'])?.1);
    }
    text.starts_with(['{', '[']).then(|| trim(text.trim_end_matches('`')))
}

/// Turns the `\n`, `\"` and the like of an environment file or a JSON string back into what they stand for.
pub(super) fn unescape(text: &str) -> Zeroizing<String> {
    let mut plain = Zeroizing::new(String::with_capacity(text.len()));
    let mut escaped = false;
    for c in text.chars() {
        match (escaped, c) {
            (_, '\\') => {}
            (true, 'n' | 'r' | 't') => plain.push('\n'),
            _ => plain.push(c),
        }
        escaped = c == '\\';
    }
    plain
}

/// The value inside `NAME=value`, `export NAME=value` or quotes.
pub(super) fn unwrap_shell_value(text: &str) -> Option<Zeroizing<String>> {
    let is_name = |name: &str| !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
    let assigned = text.strip_prefix("export ").unwrap_or(text).split_once('=');
    let value = match assigned {
        // Base64's padding is no assignment.
        Some((name, value)) if is_name(name.trim()) && !value.trim_matches('=').is_empty() => value.trim(),
        _ => text,
    };
    let unquoted = ['"', '\''].iter().find_map(|quote| value.strip_prefix(*quote)?.strip_suffix(*quote));
    let inner = unquoted.unwrap_or(value);
    (inner.len() < text.len() || inner.contains('\\')).then(|| unescape(inner))
}
