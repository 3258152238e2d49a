//! Numbers as people read them. As in the papers, a KB is 1024 bytes.

pub const KB: usize = 1 << 10;
pub const MB: usize = 1 << 20;

pub fn size(bytes: usize) -> String {
    match bytes {
        _ if bytes.is_multiple_of(MB) => format!("{} MB", bytes / MB),
        _ if bytes.is_multiple_of(KB) => format!("{} KB", bytes / KB),
        _ => format!("{} B", grouped(bytes as f64)),
    }
}

pub fn grouped(value: f64) -> String {
    let digits = format!("{:.0}", value.abs());
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    format!("{}{}", if value < 0.0 { "-" } else { "" }, groups.join(","))
}

/// Three significant digits or more, and never an exponent.
pub fn number(value: f64) -> String {
    if value == 0.0 || value.abs() >= 100.0 {
        return grouped(value);
    }
    format!("{value:.*}", (2.0 - value.abs().log10().floor()).min(12.0) as usize)
}

/// Milliseconds, in the unit that suits them.
pub fn time(ms: f64) -> String {
    match ms {
        ..1.0 => format!("{} µs", number(ms * 1e3)),
        ..1000.0 => format!("{} ms", number(ms)),
        _ => format!("{} s", number(ms / 1e3)),
    }
}

#[test]
fn numbers_read_well() {
    assert_eq!([0.0, 0.000_123_4, 1.0, 12.34, -1234.5678].map(number), ["0", "0.000123", "1.00", "12.3", "-1,235"]);
    assert_eq!([1000 * KB, MB, 1500].map(size), ["1000 KB", "1 MB", "1,500 B"]);
    assert_eq!([0.0021, 2.0, 2500.0].map(time), ["2.10 µs", "2.00 ms", "2.50 s"]);
}
