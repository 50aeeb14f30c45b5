//! AWS JSON 1.0 over HTTP: decoding requests and encoding responses.

use super::action::Action;
use super::error::{self, ApiError, Result};
use super::json::{Members, Object, to_text};
use crate::util::text::excerpt;
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderName, HeaderValue, Response, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

/// Large enough for the biggest batch with every character written as a six-byte escape.
pub(crate) const MAX_REQUEST_SIZE: usize = 8 << 20;

const JSON: &str = "application/x-amz-json-1.0";
const FORM: &str = "application/x-www-form-urlencoded";

const REQUEST_ID: HeaderName = HeaderName::from_static("x-amzn-requestid");
const QUERY_ERROR: HeaderName = HeaderName::from_static("x-amzn-query-error");
const CAUSE: HeaderName = HeaderName::from_static("x-inqueue-cause");

const NO_QUERY_PROTOCOL: &str = "<ErrorResponse><Error><Type>Sender</Type>\
    <Code>AWS.SimpleQueueService.UnsupportedOperation</Code><Message>The Query protocol is not \
    supported. Use AWS JSON 1.0, as AWS SDKs have since November 2023.</Message></Error>\
    </ErrorResponse>";

/// The body of a successful call's response.
pub(crate) struct Reply(Bytes);

impl Reply {
    /// The reply of an action that has no output.
    pub(crate) const EMPTY: Reply = Reply(Bytes::new());

    pub(crate) fn of(output: &impl Serialize) -> Self {
        Self(to_text(output).into())
    }

    /// Builds an output with a single member.
    pub(crate) fn member(name: &str, value: impl Serialize) -> Self {
        Self::of(&Members(vec![(name, value)]))
    }

    /// Builds an output with a single list or map. SQS omits the member if it is empty.
    pub(crate) fn collection(name: &str, value: impl Serialize, is_empty: bool) -> Self {
        if is_empty { Self(Bytes::from_static(b"{}")) } else { Self::member(name, value) }
    }
}

/// Returns an error response if the request does not use AWS JSON 1.0.
pub(crate) fn reject_other_protocols(request: &RequestHead<'_>) -> Option<Response<Bytes>> {
    let media_type =
        request.content_type.and_then(|value| value.split(';').next()).unwrap_or("").trim();
    if request.method == "POST" && media_type.eq_ignore_ascii_case(JSON) {
        return None;
    }
    let names_action = |query: &str| query.split('&').any(|pair| pair.starts_with("Action="));
    if media_type.eq_ignore_ascii_case(FORM) || request.query.is_some_and(names_action) {
        return Some(response(400, "text/xml", NO_QUERY_PROTOCOL.into()));
    }
    // SQS's response body gives no cause, so we report it in a header.
    let mut response = response(404, "text/xml", "<UnknownOperationException/>\n".into());
    let cause = "expected a POST with Content-Type: application/x-amz-json-1.0";
    response.headers_mut().insert(CAUSE, HeaderValue::from_static(cause));
    Some(response)
}

pub(crate) fn action(request: &RequestHead<'_>) -> Result<Action> {
    let target = request.target.unwrap_or_default();
    target.strip_prefix("AmazonSQS.").and_then(Action::from_name).ok_or_else(|| {
        error::UNKNOWN_OPERATION.with(format!(
            "The X-Amz-Target {:?} is not an SQS action. Expected a value such as \"AmazonSQS.SendMessage\".",
            excerpt(target)
        ))
    })
}

pub(crate) fn too_large(limit: usize) -> ApiError {
    let message = format!("The request is too large: it must be at most {limit} bytes.");
    error::REQUEST_TOO_LARGE.with(message)
}

pub(crate) fn input<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    match serde_json::from_slice(if body.is_empty() { b"{}" } else { body }) {
        Ok(Object(input)) => Ok(input),
        Err(cause) => Err(error::SERIALIZATION.with(describe(&cause))),
    }
}

fn describe(cause: &serde_json::Error) -> String {
    let text = cause.to_string();
    match text.split_once(" at line ") {
        // SQS's text for this error has no line or column.
        Some((cause, _)) if cause.ends_with("converted to Integer") => excerpt(cause),
        _ if cause.is_data() => excerpt(&text),
        _ => format!("The request is not valid JSON: {text}"),
    }
}

pub(crate) fn respond(outcome: Result<Reply>, request_id: Uuid) -> Response<Bytes> {
    let mut response = match outcome {
        Ok(Reply(body)) => response(200, JSON, body),
        Err(error) => error_response(&error),
    };
    set_header(
        &mut response,
        REQUEST_ID,
        request_id.hyphenated().encode_lower(&mut Uuid::encode_buffer()),
    );
    response
}

pub(crate) fn error_response(ApiError { kind, message }: &ApiError) -> Response<Bytes> {
    let body = to_text(&Members(vec![("__type", kind.name), (kind.key, message)]));
    let mut response = response(kind.status, JSON, body.into());
    let party = if kind.is_sender_fault() { "Sender" } else { "Receiver" };
    set_header(&mut response, QUERY_ERROR, &format!("{};{party}", kind.code));
    response
}

fn response(status: u16, content_type: &'static str, body: Bytes) -> Response<Bytes> {
    let mut response = Response::new(body);
    *response.status_mut() = StatusCode::from_u16(status).expect("a status has three digits");
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

fn set_header(response: &mut Response<Bytes>, header: HeaderName, value: &str) {
    let value = HeaderValue::from_str(value).expect("ids and codes are printable");
    response.headers_mut().insert(header, value);
}

/// The parts of a request, other than its body, that affect the response. The fields are borrowed
/// so that the SDK's request type can be used without conversion.
#[derive(Default)]
pub(crate) struct RequestHead<'a> {
    pub(crate) method: &'a str,
    pub(crate) content_type: Option<&'a str>,
    pub(crate) target: Option<&'a str>,
    pub(crate) trace_id: Option<&'a str>,
    pub(crate) query: Option<&'a str>,
    pub(crate) scheme: Option<&'a str>,
    /// The host and port that the caller used. `None` in process.
    pub(crate) authority: Option<&'a str>,
}

impl<'a> RequestHead<'a> {
    pub(crate) fn in_process(
        method: &'a str,
        headers: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> Self {
        let mut head = Self { method, ..Self::default() };
        for (name, value) in headers {
            match name {
                "content-type" => head.content_type = Some(value),
                "x-amz-target" => head.target = Some(value),
                "x-amzn-trace-id" => head.trace_id = Some(value),
                _ => {}
            }
        }
        head
    }

    pub(crate) fn of(Parts { method, uri, headers, .. }: &'a Parts) -> Self {
        let text =
            headers.iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        let host = || headers.get(http::header::HOST)?.to_str().ok();
        Self {
            query: uri.query(),
            scheme: uri.scheme_str(),
            authority: uri.authority().map(Authority::as_str).or_else(host),
            ..Self::in_process(method.as_str(), text)
        }
    }
}
