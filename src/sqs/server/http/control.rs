//! The endpoints through which a test in another process controls the service.

use crate::error::Error;
use crate::sqs::Sqs;
use bytes::Bytes;
use http::header::{ALLOW, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::request::Parts;
use http::{HeaderValue, Method, Response, StatusCode};
use std::time::Duration;

type Outcome = Result<String, (StatusCode, String)>;

const OK: &str = "ok\n";

/// Answers a request for a control endpoint. Returns `None` for any other path.
pub(super) fn respond(sqs: &Sqs, head: &Parts) -> Option<Response<Bytes>> {
    let (method, run): (_, fn(&Sqs, &Parts) -> Outcome) =
        match head.uri.path().trim_end_matches('/') {
            // A POST to this path is a call on a queue named "health".
            "/health" if head.method != Method::POST => ("GET", |_, _| Ok(OK.into())),
            "/_inqueue/report" => ("GET", |sqs, _| Ok(sqs.report())),
            "/_inqueue/advance" => ("POST", advance),
            "/_inqueue/reset" => ("POST", reset),
            path if path.starts_with("/_inqueue/") => {
                let help = "The endpoints under /_inqueue are advance, reset and report.\n";
                return Some(text_response(StatusCode::NOT_FOUND, help.into()));
            }
            _ => return None,
        };
    if head.method != method && !(head.method == Method::HEAD && method == "GET") {
        let help = format!("This endpoint needs the method {method}.\n");
        let mut response = text_response(StatusCode::METHOD_NOT_ALLOWED, help);
        response.headers_mut().insert(ALLOW, HeaderValue::from_static(method));
        return Some(response);
    }
    Some(match run(sqs, head) {
        Ok(text) => text_response(StatusCode::OK, text),
        Err((status, reason)) => text_response(status, reason + "\n"),
    })
}

fn advance(sqs: &Sqs, head: &Parts) -> Outcome {
    let mut parameters = head.uri.query().unwrap_or_default().split('&');
    let seconds = parameters.find_map(|parameter| parameter.strip_prefix("seconds="));
    let span = seconds.and_then(|text| Duration::try_from_secs_f64(text.parse().ok()?).ok());
    let help = "Give a number of seconds that is not negative, as in /_inqueue/advance?seconds=30.";
    match sqs.advance(span.ok_or((StatusCode::BAD_REQUEST, help.into()))?) {
        Ok(()) => Ok(OK.into()),
        Err(Error::SystemClock) => Err((
            StatusCode::CONFLICT,
            "These queues run on the system clock, which cannot be advanced. Serve queues in \
             memory instead."
                .into(),
        )),
        Err(error) => Err((StatusCode::BAD_REQUEST, error.to_string())),
    }
}

fn reset(sqs: &Sqs, _: &Parts) -> Outcome {
    if sqs.service.is_durable() {
        let reason = "These queues are on disk, and a reset would destroy them. Delete them one by \
                      one, or serve queues in memory instead.";
        return Err((StatusCode::CONFLICT, reason.into()));
    }
    sqs.reset();
    Ok(OK.into())
}

fn text_response(status: StatusCode, text: String) -> Response<Bytes> {
    let mut response = Response::new(text.into());
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    // The report quotes users' text, which a browser must not take for HTML.
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
