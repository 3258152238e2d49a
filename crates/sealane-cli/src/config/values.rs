//! Parsers for the kinds of value that several options take.

use std::time::Duration;

/// Seconds, or a number with `ms`, `s`, `m` or `h`.
pub fn duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let scale = match unit.trim() {
        "ms" => Some(0.001),
        "" | "s" => Some(1.0),
        "m" | "min" => Some(60.0),
        "h" => Some(3600.0),
        _ => None,
    };
    let seconds = number.parse::<f64>().ok().zip(scale).map(|(number, scale)| number * scale);
    let seconds = seconds.ok_or("expected a time such as 30, 30s, 500ms, 5m or 1h")?;
    if seconds > 366.0 * 86_400.0 { Err("it is over a year".into()) } else { Ok(Duration::from_secs_f64(seconds)) }
}

pub fn positive_duration(text: &str) -> Result<Duration, String> {
    Some(duration(text)?).filter(|time| !time.is_zero()).ok_or_else(|| "it must be above zero".into())
}

/// A path that matches whole segments; kept without a trailing slash, so `/` becomes empty.
pub fn path_prefix(text: &str) -> Result<String, String> {
    let is_path = text.starts_with('/') && text.parse::<http::uri::PathAndQuery>().is_ok();
    if !is_path || text.contains(['?', '#', '*']) {
        return Err("expected a path such as /payments, which covers all below it; no query and no *".into());
    }
    Ok(text.trim_end_matches('/').into())
}

/// As a browser sends it.
pub fn origin(text: &str) -> Result<String, String> {
    let origin = text.trim().trim_end_matches('/').to_ascii_lowercase();
    match origin.split_once("://") {
        Some((scheme, host)) if !host.contains(['/', '*']) && host.parse::<http::uri::Authority>().is_ok() => {
            let default_port = if scheme == "https" { ":443" } else { ":80" };
            Ok(origin.strip_suffix(default_port).unwrap_or(&origin).into())
        }
        _ => Err("expected an origin such as https://app.example.com, with no path".into()),
    }
}

pub fn origin_or_any(text: &str) -> Result<String, String> {
    if text == "*" { Ok(text.into()) } else { origin(text) }
}

pub fn method(text: &str) -> Result<http::Method, String> {
    text.trim().to_ascii_uppercase().parse().map_err(|_| "expected a method such as GET".into())
}
