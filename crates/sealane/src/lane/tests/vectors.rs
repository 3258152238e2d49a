use http::response;
use serde_json::{Value, json};

use super::*;
use crate::lane::Token;
use crate::lane::discovery::KeyDocument;
use crate::lane::schedule::{Head, LaneSecret};
use crate::{KeyFile, Peers};

fn load(text: &str, count: usize) -> (Value, Vec<Value>) {
    let file: Value = serde_json::from_str(text).unwrap();
    let cases = file["cases"].as_array().unwrap().clone();
    assert_eq!(cases.len(), count);
    (file, cases)
}

fn keys(jwk: &Value) -> KeyFile {
    KeyFile::parse(jwk.to_string().as_bytes()).unwrap()
}

fn bytes(value: &Value) -> Vec<u8> {
    hex::decode(value.as_str().unwrap()).unwrap()
}

fn settings(case: &Value) -> (Policy, SystemTime) {
    let service = case["service"].as_str().unwrap().into();
    (
        Policy { service, allow_anonymous: case["allow_anonymous"] == true, ..Policy::default() },
        at(case["now"].as_u64().unwrap()),
    )
}

fn accept(case: &Value, sender: &Value, gateway: &Value) -> Result<AcceptedLane, Refusal> {
    let (mut peers, (policy, now)) = (Peers::default(), settings(case));
    peers.add("shop", &keys(sender).public()).unwrap();
    Token::verify(case["token"].as_str().unwrap(), &peers, &policy, now)?
        .accept(&keys(gateway).identity().unwrap(), &policy)
}

fn open_response(secret: &[u8], head: &[u8], is_head: bool, wire: &[u8], size: usize) -> Released<response::Parts> {
    let secret = LaneSecret::new(secret.try_into().unwrap()).into();
    drain(
        Opener::for_response(secret, head.try_into().unwrap(), is_head),
        Opener::<response::Parts>::head,
        split(wire, size),
    )
}

fn assert_content(case: &Value, headers: &HeaderMap, body: &[u8], trailers: &HeaderMap) {
    let pairs = |fields: &HeaderMap| -> Value {
        fields
            .iter()
            .map(|(name, value)| {
                json!([name.as_str(), value.as_bytes().iter().map(|b| *b as char).collect::<String>()])
            })
            .collect()
    };
    let seen = json!([pairs(headers), hex::encode(body), pairs(trailers)]);
    assert_eq!(seen, json!([case["headers"], case["body"], case["trailers"]]), "{}", case["name"]);
}

fn result<T>(outcome: &Result<T, Refusal>) -> &'static str {
    outcome.as_ref().map_or_else(|refusal| refusal.code().as_str(), |_| "ok")
}

#[test]
fn worked_exchanges() {
    for case in load(include_str!("../../../vectors/lane.json"), 3).1 {
        for side in ["sender", "gateway"] {
            let id = keys(&case[format!("{side}_key")]).public().keys().next().unwrap().id();
            assert_eq!(id.to_string(), case[format!("{side}_key_id")]);
        }
        let (lane, (policy, now)) =
            (accept(&case, &case["sender_key"], &case["gateway_key"]).unwrap(), settings(&case));
        let (request, response) = (bytes(&case["request"]), bytes(&case["response"]));
        let head: &Head = request.first_chunk().unwrap();
        assert_eq!(lane.secret.request_key(head)[..], bytes(&case["request_key"]));
        assert_eq!(lane.secret.response_key(head, response.first_chunk().unwrap())[..], bytes(&case["response_key"]));

        let (opened, _) = receive(&lane, &policy, now, split(&request, 7)).unwrap();
        let inner = opened.head.unwrap();
        assert_eq!(format!("{} {}", inner.method, inner.uri), "POST https://api.example/transfers?dry=1");
        assert_eq!((&opened.body[..], result(&opened.end)), (&br#"{"amount":"10.10","to":"acct-7"}"#[..], "ok"));
        let opened = open_response(&bytes(&case["secret"]), head, false, &response, 7);
        assert_eq!(
            (opened.head.unwrap().status.as_u16(), &opened.body[..], result(&opened.end)),
            (201, &br#"{"id":1}"#[..], "ok")
        );
    }
}

#[test]
fn requests() {
    let (file, cases) = load(include_str!("../../../vectors/lane-requests.json"), 64);
    for (case, size) in cases.iter().flat_map(|case| [(case, 1), (case, 4096)]) {
        let (policy, now) = settings(case);
        let outcome = accept(case, &file["peers"]["shop"], &file["gateway_key"]).and_then(|lane| {
            let (opened, _) = receive(&lane, &policy, now, split(&bytes(&case["request"]), size))?;
            let (trailers, head) = (opened.end?, opened.head.unwrap());
            let seen = json!([lane.sender().name(), head.method.as_str(), head.uri.path_and_query().unwrap().as_str()]);
            assert_eq!(seen, json!([case["sender"], case["method"], case["target"]]), "{}", case["name"]);
            assert_content(case, &head.headers, &opened.body, &trailers);
            Ok(())
        });
        assert_eq!(result(&outcome), case["result"], "{}: {outcome:?}", case["name"]);
    }
}

#[test]
fn responses() {
    let (file, cases) = load(include_str!("../../../vectors/lane-responses.json"), 28);
    for (case, size) in cases.iter().flat_map(|case| [(case, 1), (case, 4096)]) {
        let is_head = case["request_method"] == "HEAD";
        let opened =
            open_response(&bytes(&file["secret"]), &bytes(&file["head"]), is_head, &bytes(&case["response"]), size);
        assert_eq!(result(&opened.end), case["result"], "{}", case["name"]);
        if let (Some(mut head), Ok(trailers)) = (opened.head, opened.end) {
            assert_eq!(head.status.as_u16(), case["status"]);
            if size == 1 && !trailers.is_empty() {
                // Streaming, the length is declared before it is known that there are trailers.
                head.headers.remove("content-length");
            }
            assert_content(case, &head.headers, &opened.body, &trailers);
        }
    }
}

#[test]
fn key_documents() {
    for case in load(include_str!("../../../vectors/lane-key-documents.json"), 15).1 {
        let (pinned, (policy, now)) = (keys(&case["pinned"]).public(), settings(&case));
        let previous = case["previous"].as_str().map(|text| KeyDocument::restore(text, &pinned, "").unwrap());
        let accepted =
            KeyDocument::accept(case["document"].as_str().unwrap(), &pinned, previous.as_ref(), &policy, now);
        let chosen = accepted.ok().map(|document| document.keys().keys().next().unwrap().id().to_string());
        assert_eq!(json!(chosen), case["seals_to"], "{}", case["name"]);
    }
}
