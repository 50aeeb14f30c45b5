//! Decoding HTTP requests and encoding their responses, in AWS JSON 1.0 or the Query protocol.

use super::action::Action;
use super::error::{self, ApiError, Result};
use super::json::{Members, Object, to_text};
use super::json_writer::to_json;
use super::query::Query;
use crate::config::limits::check_name;
use crate::error::NameKind;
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

const REQUEST_ID: HeaderName = HeaderName::from_static("x-amzn-requestid");
const QUERY_ERROR: HeaderName = HeaderName::from_static("x-amzn-query-error");
const CAUSE: HeaderName = HeaderName::from_static("x-inqueue-cause");

/// The body of a successful call's response, from [`Codec::reply`].
pub(crate) struct Reply(Option<Bytes>);

impl Reply {
    /// The reply of an action that has no output.
    pub(crate) const EMPTY: Reply = Reply(None);
}

/// Decodes one request's input, and encodes its response in the same protocol.
pub(crate) struct Codec<'a> {
    protocol: Protocol<'a>,
    request_id: Uuid,
}

enum Protocol<'a> {
    Json { body: &'a [u8] },
    Query(Query<'a>),
}

impl<'a> Codec<'a> {
    /// Identifies the request's protocol. If it has none or cannot be parsed, returns its response.
    /// In the second case it first passes the error to `on_malformed`.
    pub(crate) fn new(
        head: &RequestHead<'a>,
        body: &'a [u8],
        request_id: Uuid,
        on_malformed: impl FnOnce(&ApiError),
    ) -> std::result::Result<Self, Box<Response<Bytes>>> {
        if head.method == "POST" && head.has_media_type(JSON) {
            return Ok(Self { protocol: Protocol::Json { body }, request_id });
        }
        let mut query = Query::from_head(head).ok_or_else(unknown_operation)?;
        let parsed = query.parse(head, body).inspect_err(on_malformed);
        let has_action = !query.action_name().is_empty();
        let codec = Self { protocol: Protocol::Query(query), request_id };
        match parsed {
            Ok(()) if has_action => Ok(codec),
            Ok(()) => Err(unknown_operation().into()),
            Err(error) => Err(codec.respond(Err(error)).into()),
        }
    }

    /// Returns a codec for refusing a request whose body was not read.
    #[cfg(feature = "server")]
    pub(crate) fn without_body(head: &RequestHead<'_>, request_id: Uuid) -> Self {
        let query = Query::from_head(head).filter(|_| !head.has_media_type(JSON));
        Self { protocol: query.map_or(Protocol::Json { body: &[] }, Protocol::Query), request_id }
    }

    /// Returns the request, if it uses the Query protocol.
    pub(crate) fn query(&self) -> Option<&Query<'a>> {
        match &self.protocol {
            Protocol::Json { .. } => None,
            Protocol::Query(query) => Some(query),
        }
    }

    /// Returns the size of the encoded input, in bytes.
    pub(crate) fn input_size(&self) -> usize {
        match &self.protocol {
            Protocol::Json { body } => body.len(),
            Protocol::Query(query) => query.size,
        }
    }

    pub(crate) fn input<T: DeserializeOwned>(&self) -> Result<T> {
        match &self.protocol {
            Protocol::Json { body } => json_input(body),
            Protocol::Query(query) => query.input(),
        }
    }

    /// Encodes an action's output.
    pub(crate) fn reply(&self, output: &impl Serialize) -> Reply {
        Reply(Some(match &self.protocol {
            Protocol::Json { .. } => to_json(output).into(),
            Protocol::Query(query) => self.with_id(|id| query.success(Some(output), id)).into(),
        }))
    }

    /// Encodes an output whose members are all absent.
    pub(crate) fn reply_without_members(&self) -> Reply {
        #[derive(Serialize)]
        struct NoMembers {}

        match self.protocol {
            Protocol::Json { .. } => Reply(Some(Bytes::from_static(b"{}"))),
            Protocol::Query(_) => self.reply(&NoMembers {}),
        }
    }

    pub(crate) fn respond(&self, outcome: Result<Reply>) -> Response<Bytes> {
        self.with_id(|id| {
            let mut response = match (self.query(), outcome) {
                (None, Ok(Reply(body))) => response(200, JSON, body.unwrap_or_default()),
                (None, Err(error)) => json_error(&error),
                (Some(query), Ok(Reply(body))) => {
                    let body = body.unwrap_or_else(|| query.success(None::<&()>, id).into());
                    response(200, query.content_type(), body)
                }
                (Some(query), Err(error)) => {
                    let body = query.failure(&error, id).into();
                    response(error.kind.status, query.content_type(), body)
                }
            };
            set_header(&mut response, REQUEST_ID, id);
            response
        })
    }

    fn with_id<T>(&self, f: impl FnOnce(&str) -> T) -> T {
        f(self.request_id.hyphenated().encode_lower(&mut Uuid::encode_buffer()))
    }
}

/// Builds the response to a request that uses neither protocol.
fn unknown_operation() -> Response<Bytes> {
    // SQS's response body gives no cause, so we report it in a header.
    let mut response = response(404, "text/xml", "<UnknownOperationException/>\n".into());
    let cause = "expected a POST with Content-Type: application/x-amz-json-1.0, or an Action \
        parameter in the URL or in an application/x-www-form-urlencoded body";
    response.headers_mut().insert(CAUSE, HeaderValue::from_static(cause));
    response
}

/// Returns the action that an AWS JSON 1.0 request names.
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

fn json_input<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    // Validating the whole body is faster than validating each of its strings.
    let text = str::from_utf8(body).map_err(|cause| not_json(&cause))?;
    match serde_json::from_str(if text.is_empty() { "{}" } else { text }) {
        Ok(Object(input)) => Ok(input),
        Err(cause) if cause.is_data() => Err(error::SERIALIZATION.with(describe(&cause))),
        Err(cause) => Err(not_json(&cause)),
    }
}

fn not_json(cause: &dyn std::error::Error) -> ApiError {
    error::SERIALIZATION.with(format!("The request is not valid JSON: {cause}"))
}

fn describe(cause: &serde_json::Error) -> String {
    let text = cause.to_string();
    match text.split_once(" at line ") {
        // SQS's text for this error has no line or column.
        Some((cause, _)) if cause.ends_with("converted to Integer") => excerpt(cause),
        _ => excerpt(&text),
    }
}

fn json_error(ApiError { kind, message }: &ApiError) -> Response<Bytes> {
    let body = to_text(&Members(vec![("__type", kind.name), (kind.key, message)]));
    let mut response = response(kind.status, JSON, body.into());
    set_header(&mut response, QUERY_ERROR, &format!("{};{}", kind.code, kind.party()));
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
    pub(super) trace_id: Option<&'a str>,
    pub(crate) accept: Option<&'a str>,
    pub(crate) authorization: Option<&'a str>,
    pub(crate) path: &'a str,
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
                "accept" => head.accept = Some(value),
                "authorization" => head.authorization = Some(value),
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
            path: uri.path(),
            query: uri.query(),
            scheme: uri.scheme_str(),
            authority: uri.authority().map(Authority::as_str).or_else(host),
            ..Self::in_process(method.as_str(), text)
        }
    }

    /// Returns the `X-Amzn-Trace-Id` header. Tracing libraries add it automatically, so a malformed
    /// value is ignored.
    pub(crate) fn trace_header(&self) -> Option<&'a str> {
        self.trace_id.filter(|header| check_name(NameKind::TraceHeader, header).is_ok())
    }

    pub(super) fn has_media_type(&self, expected: &str) -> bool {
        let value = self.content_type.unwrap_or_default().trim_ascii_start();
        value.split_at_checked(expected.len()).is_some_and(|(media_type, rest)| {
            (media_type == expected || media_type.eq_ignore_ascii_case(expected))
                && matches!(rest.trim_ascii_start().as_bytes(), [] | [b';', ..])
        })
    }
}
