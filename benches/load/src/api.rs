use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use http::header::{CONTENT_TYPE, HeaderValue};
use http::{Request, Response};
use sealane_http::Body;

use crate::{Listen, Outcome};

/// Only requests with this header are counted, so that a benchmark pays nothing for the counting.
pub const NUMBER: &str = "x-number";

#[derive(Default)]
struct Runs {
    numbers: HashSet<HeaderValue>,
    twice: u64,
    unauthenticated: u64,
}

pub async fn run(listen: &Listen) -> Outcome {
    let runs = Arc::<Mutex<Runs>>::default();
    listen.serve(move |request| answer(runs.clone(), request)).await
}

async fn answer(runs: Arc<Mutex<Runs>>, request: Request<Body>) -> Response<Body> {
    let (head, body) = request.into_parts();
    let body = body.bytes(usize::MAX).await.unwrap_or_default();
    let mut runs = runs.lock().expect("no holder panics");
    if head.uri == "/runs" {
        let Runs { numbers, twice, unauthenticated } = &*runs;
        let counts = serde_json::json!({ "ran": numbers.len(), "twice": twice, "unauthenticated": unauthenticated });
        return Response::new(counts.to_string().into());
    }
    if let Some(number) = head.headers.get(NUMBER) {
        let is_forged = number == "forged" || head.headers.get("sealane-sender").is_none_or(|sender| sender != "shop");
        runs.unauthenticated += u64::from(is_forged);
        // A copy, since the header shares its connection's whole buffer.
        runs.twice += u64::from(!runs.numbers.insert(HeaderValue::from_bytes(number.as_bytes()).expect("it was one")));
    }
    let mut response = Response::new(body.into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}
