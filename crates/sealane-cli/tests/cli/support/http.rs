//! Requests from tests: through curl, byte for byte, or sealed by hand.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, SystemTime};

use sealane::KeyFile;
use sealane::lane::{Lane, LaneOptions, Opener, Piece, Stamp};

use super::Sandbox;

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    /// Names in lower case; values as Latin-1.
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Reply {
    #[track_caller]
    pub fn parse(bytes: &[u8]) -> Self {
        let end = bytes.windows(4).position(|four| four == b"\r\n\r\n").expect("an HTTP answer");
        let head: String = bytes[..end].iter().map(|byte| char::from(*byte)).collect();
        let field =
            |line: &str| line.split_once(':').map(|(name, value)| (name.to_lowercase(), value.trim().to_owned()));
        match head.split(' ').nth(1).unwrap()[..3].parse().unwrap() {
            100 => Self::parse(&bytes[end + 4..]),
            status => Self {
                status,
                headers: head.split("\r\n").skip(1).filter_map(field).collect(),
                body: bytes[end + 4..].into(),
            },
        }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|field| field.0 == name).map(|field| field.1.as_str())
    }

    /// The status and `Sealane-Error`.
    pub fn outcome(&self) -> (u16, &str) {
        (self.status, self.header("sealane-error").unwrap_or_default())
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("status {}: {}", self.status, self.text()))
    }

    /// The values of a request header, as the test API reports them.
    #[track_caller]
    pub fn api_saw(&self, name: &str) -> Vec<String> {
        let seen = self.json();
        let fields = seen["headers"].as_array().unwrap_or_else(|| panic!("not the API's answer: {seen}"));
        fields.iter().filter(|field| field[0] == name).map(|field| field[1].as_str().unwrap().into()).collect()
    }
}

impl Sandbox {
    #[track_caller]
    pub fn curl(&self, arguments: &str) -> Reply {
        let output = self.run(&format!("curl -sSig --max-time 120 {arguments}"));
        assert!(output.status.success(), "curl {arguments}: {}", String::from_utf8_lossy(&output.stderr));
        Reply::parse(&output.stdout)
    }

    /// A lane from `NAME.key` to `api.pub`.
    pub fn lane(&self, name: &str, opened: SystemTime) -> Lane {
        let own = KeyFile::parse(&self.read(&format!("{name}.key"))).unwrap().identity().unwrap();
        Lane::open(&own, &KeyFile::parse(&self.read("api.pub")).unwrap().public(), &LaneOptions::default(), opened)
            .unwrap()
    }
}

pub fn connect(address: &str) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    stream
}

/// Reads until the other side closes.
pub fn read_reply(mut stream: TcpStream) -> Reply {
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer).unwrap();
    Reply::parse(&answer)
}

/// As HTTP/1.0, so that the answer is not chunked. `headers` are whole lines.
pub fn post(address: &str, headers: &str, body: &[u8]) -> Reply {
    let mut stream = connect(address);
    let head = format!("POST / HTTP/1.0\r\ncontent-length: {}\r\n{headers}\r\n", body.len());
    stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
    read_reply(stream)
}

/// A sealed request, to be sent as it is or changed first.
pub struct Sealed {
    pub token: String,
    pub body: Vec<u8>,
    opener: Opener<http::response::Parts>,
}

impl Sealed {
    pub fn new(lane: &Lane, time: SystemTime, request: http::request::Builder, body: &[u8]) -> Self {
        let (mut sealer, opener) = lane.seal(&Stamp::new(time), &request.body(()).unwrap().into_parts().0).unwrap();
        sealer.write(body);
        Self { token: lane.token().into(), body: sealer.finish(None).unwrap().into(), opener }
    }

    pub fn get(lane: &Lane, time: SystemTime, target: &str) -> Self {
        Self::new(lane, time, http::Request::get(target), b"")
    }

    pub fn headers(&self) -> String {
        format!("authorization: Bearer {}\r\ncontent-type: application/sealane\r\n", self.token)
    }

    /// The outer answer.
    pub fn send(&self, address: &str) -> Reply {
        post(address, &self.headers(), &self.body)
    }

    /// The inner answer.
    #[track_caller]
    pub fn call(mut self, address: &str) -> Reply {
        let outer = self.send(address);
        assert_eq!(outer.outcome(), (200, ""), "{}", outer.text());
        self.opener.push(outer.body.into());
        self.opener.end();
        let (head, mut body) = (self.opener.head().unwrap().unwrap(), Vec::new());
        while let Piece::Data(data) = self.opener.body().unwrap().unwrap() {
            body.extend(data);
        }
        let text = |value: &http::HeaderValue| String::from_utf8_lossy(value.as_bytes()).into();
        Reply {
            status: head.status.as_u16(),
            headers: head.headers.iter().map(|(n, v)| (n.to_string(), text(v))).collect(),
            body,
        }
    }
}
