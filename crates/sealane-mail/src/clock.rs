//! Times are seconds since 1970, passed in from the outermost call.

use std::time::{SystemTime, UNIX_EPOCH};

use time::OffsetDateTime;
use time::format_description::well_known::Rfc2822;

pub(crate) const HOUR: i64 = 3600;
pub(crate) const DAY: i64 = 24 * HOUR;

pub(crate) fn seconds(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs().try_into().unwrap_or(i64::MAX))
}

pub(crate) fn now() -> i64 {
    seconds(SystemTime::now())
}

pub(crate) fn calendar(seconds: i64) -> OffsetDateTime {
    OffsetDateTime::from_unix_timestamp(seconds).unwrap_or(OffsetDateTime::UNIX_EPOCH)
}

pub(crate) fn format_date_header(seconds: i64) -> String {
    calendar(seconds).format(&Rfc2822).unwrap_or_default()
}

pub(crate) fn parse_date_header(value: &str) -> Option<i64> {
    let without_comment = value.split('(').next()?.trim();
    OffsetDateTime::parse(without_comment, &Rfc2822).ok().map(OffsetDateTime::unix_timestamp)
}
