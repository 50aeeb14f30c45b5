//! The parts of a request, other than its body, that bear on the answer.

use super::access::Principal;
use http::request::Parts;
use http::uri::Authority;

/// Borrowed, so that the SDK's own type of request need not be converted first.
pub(super) struct Head<'a> {
    pub(super) method: &'a str,
    pub(super) content_type: Option<&'a str>,
    pub(super) target: Option<&'a str>,
    pub(super) trace_id: Option<&'a str>,
    pub(super) query: Option<&'a str>,
    pub(super) scheme: Option<&'a str>,
    /// The host and port that the caller used. `None` in process.
    pub(super) authority: Option<&'a str>,
    /// `None` for the account's administrator.
    pub(super) caller: Option<&'a Principal>,
}

impl<'a> Head<'a> {
    pub(super) fn in_process(
        method: &'a str,
        headers: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> Self {
        let (content_type, target, trace_id, query, scheme, authority, caller) = Default::default();
        let mut head =
            Self { method, content_type, target, trace_id, query, scheme, authority, caller };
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

    pub(super) fn of(Parts { method, uri, headers, extensions, .. }: &'a Parts) -> Self {
        let text =
            headers.iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        let host = || headers.get(http::header::HOST)?.to_str().ok();
        Self {
            query: uri.query(),
            scheme: uri.scheme_str(),
            authority: uri.authority().map(Authority::as_str).or_else(host),
            caller: extensions.get(),
            ..Self::in_process(method.as_str(), text)
        }
    }
}
