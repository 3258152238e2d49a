use std::io;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, StatusCode, Uri, header};
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER: usize = 256 * 1024;

/// The body of `path` on the server of `base`, or `None` if that says there is none. Redirects are not followed.
pub(super) fn get(base: &Uri, path: &str) -> io::Result<Option<Bytes>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let answer = runtime.block_on(async { tokio::time::timeout(TIMEOUT, connect_and_ask(base, path)).await });
    // A name lookup that hangs is not waited for.
    runtime.shutdown_background();
    answer.unwrap_or_else(|_| Err(io::Error::other("no answer in 10 seconds")))
}

async fn connect_and_ask(base: &Uri, path: &str) -> io::Result<Option<Bytes>> {
    let is_https = base.scheme_str() == Some("https");
    let host = base.host().unwrap_or_default().trim_matches(['[', ']']);
    let stream = TcpStream::connect((host, base.port_u16().unwrap_or(if is_https { 443 } else { 80 }))).await?;
    if !is_https {
        return ask(stream, base, path).await;
    }
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let config = rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions();
    let config = config.map_err(io::Error::other)?.with_root_certificates(roots).with_no_client_auth();
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    ask(tokio_rustls::TlsConnector::from(std::sync::Arc::new(config)).connect(name, stream).await?, base, path).await
}

async fn ask(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    base: &Uri,
    path: &str,
) -> io::Result<Option<Bytes>> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
    tokio::spawn(connection);
    let request = Request::get(path).header(header::HOST, base.authority().map_or("", |authority| authority.as_str()));
    let request = request.body(Empty::<Bytes>::new()).map_err(io::Error::other)?;
    let response = sender.send_request(request).await.map_err(io::Error::other)?;
    match response.status() {
        StatusCode::OK => {
            let body = Limited::new(response.into_body(), MAX_ANSWER).collect().await;
            Ok(Some(body.map_err(io::Error::other)?.to_bytes()))
        }
        StatusCode::NOT_FOUND | StatusCode::GONE => Ok(None),
        status => Err(io::Error::other(format!("the server answered {status}"))),
    }
}
