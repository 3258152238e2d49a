//! The papers' figures, as they are printed there.

use crate::results::{Paper, Published};
use crate::units::{KB, MB};

type Rows = &'static [(&'static str, &'static [&'static str])];

const fn table(source: &'static str, unit: &'static str, at: &'static [usize], rows: Rows) -> Published {
    Published { source, unit, at, rows }
}

pub const REST: Paper = Paper {
    title: "Design and Evaluation of a Hybrid AES-ECC Model for Secure Server Communication using REST API",
    hardware: "PHP 8.2 and OpenSSL, on an Intel Core i5 and an Intel Xeon",
};
const REST_SIZES: &[usize] = &[KB, 10 * KB, 100 * KB, MB];
pub const REST_SEAL: Published = table(
    "tables 2 and 6",
    "ms",
    REST_SIZES,
    &[("AES alone", &["0.09", "0.08", "0.35", "3.12"]), ("aes-ecc", &["1.45", "1.51", "2.91", "15.95"])],
);
pub const REST_OPEN: Published = table(
    "tables 2 and 6",
    "ms",
    REST_SIZES,
    &[("AES alone", &["0.03", "0.06", "0.19", "1.37"]), ("aes-ecc", &["0.66", "0.45", "2.09", "19.15"])],
);
pub const REST_SEAL_MEMORY: Published =
    table("table 3", "KB", REST_SIZES, &[("aes-ecc", &["2.66", "16.91", "156.91", "1560.91"])]);
pub const REST_OPEN_MEMORY: Published =
    table("table 3", "KB", REST_SIZES, &[("aes-ecc", &["1.85", "12.6", "116.6", "1172.6"])]);
pub const REST_PAYLOAD: Published =
    table("table 4", "KB", REST_SIZES, &[("aes-ecc", &["1.39", "11.89", "117.30", "1197.84"])]);
pub const REST_OVERHEAD: Published = table(
    "table 7",
    "%",
    REST_SIZES,
    &[("AES alone", &["2.5997", "0.1458", "0.0222", "0.0023"]), ("aes-ecc", &["20.797", "1.946", "0.202", "0.020"])],
);
/// Table 5.
pub const REST_THREATS: [&str; 7] = ["Accepted", "Rejected", "Rejected", "Rejected", "Rejected", "Rejected", "Safe"];

pub const LOAD: Paper = Paper {
    title: "Performance impact of Hybrid Cryptography in securing RESTful API messages using ECIES",
    hardware: "a payment system in Go and Rust, driven by k6; its hardware is not stated",
};
const USERS: &[usize] = &[100, 200, 500];
pub const LOAD_MEAN: Published = table(
    "table 2",
    "ms",
    USERS,
    &[("plain", &["162.14", "328.21", "637.87"]), ("sealed", &["174.36", "345.75", "663.70"])],
);
pub const LOAD_MIN: Published = table(
    "table 2",
    "ms",
    USERS,
    &[("plain", &["124.23", "179.89", "257.68"]), ("sealed", &["136.69", "198.25", "278.90"])],
);
pub const LOAD_MAX: Published = table(
    "table 2",
    "ms",
    USERS,
    &[("plain", &["255.69", "651.90", "1733.10"]), ("sealed", &["311.99", "725.54", "2003.48"])],
);
/// The text gives the two ends of the figure, the second as "2.776 seconds (46 minutes and 16 seconds)".
pub const LOAD_TIME: Published = table("figure 8", "s", &[10_000, 240_000], &[("sealed", &["115", "2776"])]);

pub const MAIL: Paper = Paper {
    title: "Hybrid Algorithm using Rivest-Shamir-Adleman and Elliptic Curve Cryptography for Secure Email Communication",
    hardware: "RSA-2048 and secp224r1, on Intel i7 laptops and an Intel Xeon server",
};
const MAIL_SIZES: &[usize] = &[10 * MB, 50 * MB, 100 * MB, 200 * MB, 500 * MB];
pub const MAIL_KEY_EXCHANGE: Published = table(
    "tables I and VI",
    "s",
    &[1, 2, 3, 4, 5],
    &[
        ("RSA", &["0.172268", "0.164218", "0.179985", "0.177888", "0.164782"]),
        ("ECC", &["0.101002", "0.102000", "0.091002", "0.102220", "0.091001"]),
        ("hybrid", &["0.064191", "0.112602", "0.070835", "0.068739", "0.067263"]),
    ],
);
pub const MAIL_ENCRYPT: Published = table(
    "tables II and VII",
    "s",
    MAIL_SIZES,
    &[
        ("RSA", &["0.024308", "0.106565", "0.235220", "0.481745", "0.938921"]),
        ("ECC", &["0.028219", "0.094268", "0.173252", "0.375365", "0.866455"]),
        ("hybrid", &["0.020769", "0.091153", "0.156722", "0.327086", "0.832917"]),
    ],
);
pub const MAIL_DECRYPT: Published = table(
    "tables III and VII",
    "s",
    MAIL_SIZES,
    &[
        ("RSA", &["0.018158", "0.092173", "0.146187", "0.311700", "0.707802"]),
        ("ECC", &["0.016994", "0.068401", "0.153054", "0.308217", "0.753799"]),
        ("hybrid", &["0.014005", "0.062974", "0.140040", "0.307289", "0.636395"]),
    ],
);
pub const MAIL_SIGN: Published = table(
    "tables IV and VII",
    "s",
    MAIL_SIZES,
    &[
        ("RSA", &["0.030329", "0.127694", "0.278920", "0.451833", "1.239319"]),
        ("ECC", &["0.064428", "0.173007", "0.242878", "0.436492", "1.093490"]),
        ("hybrid", &["0.026106", "0.130278", "0.238006", "0.430858", "1.073605"]),
    ],
);
pub const MAIL_VERIFY: Published = table(
    "tables V and VII",
    "s",
    MAIL_SIZES,
    &[
        ("RSA", &["0.028464", "0.146251", "0.274981", "0.535547", "1.236818"]),
        ("ECC", &["0.030986", "0.144860", "0.236938", "0.544687", "1.253438"]),
        ("hybrid", &["0.026000", "0.120312", "0.262419", "0.423738", "1.160965"]),
    ],
);

pub const MODES: Paper = Paper {
    title: "Performance Evaluation and the Impact of File Size on Various AES Encryption Modes",
    hardware: "Python and PyCryptodome, on an Intel i5-4670",
};
const MODES_SIZES: &[usize] = &[KB, 10 * KB, 100 * KB, 1000 * KB];
pub const MODES_ENCRYPT: Published = table(
    "table I",
    "ms",
    MODES_SIZES,
    &[
        ("CBC", &["2.016", "3.9", "23.292", "57.321"]),
        ("EAX", &["0.301", "0.546", "1.908", "10.706"]),
        ("ECB", &["0.095", "0.108", "1.087", "2.77"]),
        ("GCM", &["0.331", "0.474", "2.311", "9.226"]),
        ("SIV", &["1.984", "1.797", "4.87", "17.618"]),
    ],
);
pub const MODES_RATE: Published = table(
    "table II",
    "ops/s",
    MODES_SIZES,
    &[("CBC", &["500", "294.12", "43.48", "17.54"]), ("ECB", &["11111.11", "10000", "534.76", "361.02"])],
);
pub const MODES_EFFICIENCY: Published =
    table("equation 2", "%", MODES_SIZES, &[("ECB over CBC", &["95.50", "97.06", "91.85", "95.14"])]);

pub const CASCADE: Paper = Paper {
    title: "Simulation Based Performance Analysis of Hybrid Advanced Encryption Standard, Data Encryption Standard and Rivest Shamir Adleman Algorithms",
    hardware: "Python and PyCryptodome, on a laptop",
};
const CASCADE_SIZES: &[usize] = &[32 * KB, 64 * KB, 128 * KB, 256 * KB, 512 * KB, 1024 * KB];
pub const CASCADE_MEMORY: Published = table(
    "table 1",
    "MB",
    CASCADE_SIZES,
    &[
        ("AES", &["0.71119", "0.25234", "0.47891", "0.7881", "1.51562", "2.08297"]),
        ("DES", &["0.73438", "0.26216", "0.4525", "0.83281", "1.51953", "2.09172"]),
        ("RSA", &["0.71328", "0.26797", "0.53438", "0.78438", "1.50000", "3.28125"]),
        ("hybrid", &["0.67578", "0.26172", "0.44141", "0.76953", "1.27344", "2.07031"]),
    ],
);
pub const CASCADE_THROUGHPUT: Published = table(
    "table 2",
    "Bps",
    CASCADE_SIZES,
    &[
        ("AES", &["150.390", "600.500", "491.600", "600.700", "1800.600", "4006.840"]),
        ("DES", &["138.160", "278.500", "364.900", "402.200", "1700.200", "2564.100"]),
        ("RSA", &["107.200", "211.700", "121.730", "173.270", "1240.200", "1234.940"]),
        ("hybrid", &["150.770", "613.610", "575.050", "655.270", "1909.190", "5224.890"]),
    ],
);
pub const CASCADE_GAIN: Published = table(
    "table 5",
    "%",
    CASCADE_SIZES,
    &[
        ("AES", &["0.252", "2.137", "14.512", "8.328", "5.688", "23.313"]),
        ("DES", &["8.364", "54.613", "36.545", "38.621", "10.947", "50.925"]),
        ("RSA", &["28.898", "65.564", "78.831", "73.558", "35.041", "76.384"]),
    ],
);
