//! TLS on every hop, with a CA of one's own and client certificates.

use crate::support::Sandbox;
use crate::support::servers::eventually;

#[test]
fn every_hop_can_be_mutual_tls() {
    let sandbox = Sandbox::with_keys();
    sandbox.make_certificates();
    let api = sandbox.start_api();
    let verify = "ssl_certificate server.pem; ssl_certificate_key server.key; ssl_client_certificate ca.pem; ssl_verify_client on;";
    let tls_api = sandbox.start_nginx("ssl", &format!("{verify} location / {{ proxy_pass {}; }}", api.url()));
    let serve = "--tls-cert server.pem --tls-key server.key --client-ca ca.pem";
    let connect = "--upstream-ca ca.pem --upstream-cert client.p12";
    let gateway = sandbox.start_gateway(&format!("https://{}", tls_api.address), &format!("{serve} {connect}"));
    let proxy = sandbox.start_proxy(&format!("https://{}", gateway.address), &format!("{serve} {connect}"));
    let curl = format!("--cacert ca.pem --cert client.pem --key client.key https://{}/", proxy.address);
    for version in ["--http1.1", "--http2"] {
        assert_eq!(sandbox.curl(&format!("{version} {curl}")).api_saw("sealane-sender"), ["shop"]);
    }
    assert_eq!(sandbox.ok(&format!("curl -so out -w '%{{http_version}}' {curl}")), "2");

    let call = format!("sealane call https://{}/ --key shop.key --to api.pub", gateway.address);
    sandbox.ok(&format!("{call} --upstream-ca ca.pem --upstream-cert client.pem --upstream-key client.key"));
    sandbox.fails(&format!("{call} --upstream-cert client.p12"), 1, "UnknownIssuer");
    sandbox.fails(&format!("{call} --upstream-ca ca.pem"), 1, "unreachable");
    gateway.wait_for_log("TLS handshake failed");
    assert_eq!(sandbox.api_requests().len(), 4);

    // A renewed certificate is taken up without a restart.
    sandbox.make_certificates();
    eventually("the new certificate", || sandbox.run(&format!("curl -so out {curl}")).status.success().then_some(()));
    let mismatched =
        "--upstream http://127.0.0.1:1 --key api.key --peers peers --tls-cert server.pem --tls-key client.key";
    sandbox.fails(&format!("sealane gateway --listen 0 --check {mismatched}"), 2, "not that of the TLS key");
}

#[test]
fn http2_is_negotiated_unless_http1_is_asked_for() {
    let sandbox = Sandbox::with_keys();
    sandbox.make_certificates();
    let answer = "ssl_certificate server.pem; ssl_certificate_key server.key; return 200 $server_protocol;";
    let api = sandbox.start_nginx("ssl http2", answer);
    for (option, version) in [("", "HTTP/2.0"), ("--upstream-http1", "HTTP/1.1")] {
        let gateway =
            sandbox.start_gateway(&format!("https://{}", api.address), &format!("--upstream-ca ca.pem {option}"));
        let proxy = sandbox.start_proxy(&gateway.url(), "");
        assert_eq!(sandbox.curl(&proxy.url()).text(), version);
    }
    let both = "--key shop.key --to api.pub --upstream-http1 --upstream-http2";
    sandbox.fails(&format!("sealane call https://127.0.0.1:1/ {both}"), 2, "not both");
}
