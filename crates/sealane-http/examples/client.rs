//! Makes two sealed calls, and prints their answers.
//!
//!     cargo run -p sealane-http --example client -- http://127.0.0.1:8443 shop.key api.pub

use http::Request;
use sealane::KeyFile;
use sealane_http::{Client, ClientOptions};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [url, key, to] = &arguments[..] else { return Err("usage: client URL KEY TO".into()) };

    let own = KeyFile::parse(&std::fs::read(key)?)?.identity()?;
    let gateway_keys = KeyFile::parse(&std::fs::read(to)?)?.public();
    let client = Client::new(url, own, gateway_keys, ClientOptions::default())?;

    for request in [Request::get("/hello").body("")?, Request::post("/echo").body("amount=10.10")?] {
        // An error is a `Refusal`, whose `code()` says why no authentic answer came.
        let (head, body) = client.send(request).await?.into_parts();
        println!("{} {}", head.status.as_u16(), String::from_utf8_lossy(&body.bytes(1 << 20).await?));
    }
    Ok(())
}
