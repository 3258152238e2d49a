//! Keeps mail that nothing authenticates from being shown as live HTML.
//!
//! Whoever holds a CBC ciphertext can splice HTML around its plaintext, and a reader that shows the result sends that
//! plaintext to their server (the Efail attack). They also choose the MIME structure, and could use any difference
//! between this parser and the reader's. So this does not parse: each line that any reader could take for a
//! `Content-Type` field must name a type that is known to be inert, or is rewritten to one.

use std::io::{self, Write};

use super::ContentType;

const NAME: &[u8] = b"content-type";
/// A longer field is rewritten unread.
const MAX_FIELD: usize = 16 * 1024;

enum State {
    /// The start of a line is held, until it is known whether it starts the field.
    LineStart,
    OtherLine,
    /// The field is held, until a line comes that does not continue it.
    InField {
        at_line_start: bool,
    },
}

/// Rewrites what is written to it.
pub(crate) struct Inert<W> {
    output: W,
    state: State,
    held: Vec<u8>,
    ready: Vec<u8>,
    changed: bool,
}

impl<W: Write> Inert<W> {
    pub fn new(output: W) -> Self {
        Self { output, state: State::LineStart, held: Vec::new(), ready: Vec::new(), changed: false }
    }

    /// Returns whether anything was rewritten.
    pub fn finish(mut self) -> io::Result<bool> {
        match self.state {
            State::InField { .. } => self.release_field(),
            _ => self.ready.append(&mut self.held),
        }
        self.output.write_all(&self.ready).map(|()| self.changed)
    }

    fn release_field(&mut self) {
        let value = self.held.splitn(2, |byte| *byte == b':').nth(1).unwrap_or_default();
        match replacement(value).or_else(|| (self.held.len() >= MAX_FIELD).then(|| "text/plain".into())) {
            Some(inert) => {
                let line_end = if self.held.ends_with(b"\n") && !self.held.ends_with(b"\r\n") { "\n" } else { "\r\n" };
                self.ready.extend(format!("Content-Type: {inert}{line_end}").bytes());
                self.changed = true;
                self.held.clear();
            }
            None => self.ready.append(&mut self.held),
        }
    }

    /// Takes some of `bytes`, perhaps none, and returns how many.
    fn step(&mut self, bytes: &[u8]) -> usize {
        let line = || memchr::memchr2(b'\r', b'\n', bytes).map_or((bytes, false), |end| (&bytes[..=end], true));
        match self.state {
            State::LineStart => {
                let (byte, matched) = (bytes[0], self.held.len());
                match NAME.get(matched) {
                    Some(expected) if byte.eq_ignore_ascii_case(expected) => {}
                    None if byte == b':' || matched >= MAX_FIELD => {
                        self.state = State::InField { at_line_start: false }
                    }
                    None if matches!(byte, b' ' | b'\t') => {}
                    _ => {
                        self.ready.append(&mut self.held);
                        self.state = State::OtherLine;
                        return 0;
                    }
                }
                self.held.push(byte);
                1
            }
            State::OtherLine => {
                let (line, ended) = line();
                self.ready.extend_from_slice(line);
                self.state = if ended { State::LineStart } else { State::OtherLine };
                line.len()
            }
            State::InField { at_line_start } => {
                let completes_crlf = bytes[0] == b'\n' && self.held.ends_with(b"\r");
                if at_line_start && !completes_crlf && !matches!(bytes[0], b' ' | b'\t') {
                    self.release_field();
                    self.state = State::LineStart;
                    return 0;
                }
                let (line, ended) = line();
                self.held.extend_from_slice(line);
                if self.held.len() > MAX_FIELD + 2 {
                    // The last two bytes stay, to show how the line ended.
                    self.held.drain(MAX_FIELD..self.held.len() - 2);
                }
                self.state = State::InField { at_line_start: ended };
                line.len()
            }
        }
    }
}

impl<W: Write> Write for Inert<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut rest = bytes;
        while !rest.is_empty() {
            rest = &rest[self.step(rest)..];
        }
        self.output.write_all(&self.ready)?;
        self.ready.clear();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// What a `Content-Type` value has to become, unless it may stay.
fn replacement(value: &[u8]) -> Option<String> {
    let parsed = ContentType::parse(value);
    let written = value.split(|byte| *byte == b';').next().unwrap_or_default().trim_ascii();
    let (family, subtype) = parsed.name.split_once('/').unwrap_or_default();
    // Readers guess the type of an unknown attachment from its name.
    let name = parsed.word("name");
    let has_live_name = [".htm", ".html", ".xhtml", ".svg", ".mht", ".eml"].iter().any(|end| name.ends_with(end));
    let is_markup = ["html", "xml", "pkcs7-mime"].iter().any(|live| subtype.ends_with(live));
    let is_inert = match family {
        "text" => matches!(subtype, "plain" | "csv" | "calendar" | "vcard"),
        // A digest's parts are messages without saying so.
        "multipart" => matches!(subtype, "mixed" | "alternative" | "related" | "signed" | "report"),
        "application" | "image" | "audio" | "video" | "font" => !is_markup && !has_live_name,
        _ => false,
    };
    if is_inert && written.eq_ignore_ascii_case(parsed.name.as_bytes()) {
        return None;
    }
    let token = |name: &str| {
        let value = str::from_utf8(parsed.parameter(name)?).ok()?;
        let is_plain =
            value.len() <= 80 && value.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.:=+/ ".contains(&b));
        is_plain.then(|| format!("; {name}=\"{value}\""))
    };
    Some(match token("boundary") {
        Some(boundary) if family == "multipart" && subtype != "digest" => format!("multipart/mixed{boundary}"),
        _ => format!("text/plain{}{}", token("charset").unwrap_or_default(), token("name").unwrap_or_default()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn inert(text: &str) -> String {
        let results = [1, 7, usize::MAX].map(|size| {
            let mut output = Vec::new();
            let mut filter = Inert::new(&mut output);
            text.as_bytes().chunks(size).for_each(|piece| filter.write_all(piece).unwrap());
            assert_eq!(filter.finish().unwrap(), output != text.as_bytes());
            String::from_utf8(output).unwrap()
        });
        assert!(results.iter().all(|result| *result == results[0]));
        results[0].clone()
    }

    #[test]
    fn live_types_become_text_however_they_are_spelled() {
        let long = format!("Content-Type:{}text/html", " ".repeat(40_000));
        for field in [
            "Content-Type: text/html",
            "CONTENT-TYPE \t:\r\n\tText/HTML",
            "content-type: (text/plain) text/html",
            "Content-Type: text/plain text/html",
            "Content-Type: image/svg+xml",
            "Content-Type: message/rfc822",
            "Content-Type: multipart/digest; boundary=b",
            &long,
        ] {
            assert_eq!(inert(&format!("A: b\r{field}\r\n\r\n<img>")), "A: b\rContent-Type: text/plain\r\n\r\n<img>");
        }
        assert_eq!(
            inert("Content-Type: text/html; charset=utf-8\n\n"),
            "Content-Type: text/plain; charset=\"utf-8\"\n\n"
        );
    }

    #[test]
    fn inert_mail_is_not_touched() {
        let mail = "Content-Type: multipart/mixed;\r\n boundary=b\r\n\r\n--b\r\nContent-Type: application/pdf\r\n\r\nContent-typed";
        assert_eq!(inert(mail), mail);
    }
}
