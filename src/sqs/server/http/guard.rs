//! Refusing requests that a web page could have sent.
//!
//! The server authenticates nobody, and any page that a developer opens can send requests to
//! loopback. A browser marks those with `Origin` or `Sec-Fetch-Site`. A page that points its own
//! domain at loopback (DNS rebinding) avoids both, but the `Host` then names that domain.

use crate::config::limits::check_name;
use crate::error::{NameKind, Result};
use crate::util::text::excerpt;
use http::Uri;
use http::header::{HOST, ORIGIN};
use http::request::Parts;
use http::uri::Authority;
use std::borrow::Cow;
use std::net::Ipv4Addr;

pub(super) struct BrowserGuard {
    allowed_hosts: Vec<String>,
}

impl BrowserGuard {
    /// Each allowed host may also be given with a port, or as a URL.
    pub(super) fn new(allowed_hosts: &[String]) -> Result<Self> {
        let parse = |text: &String| {
            let uri = text.trim().parse::<Uri>().ok();
            let host = uri.as_ref().and_then(Uri::host).unwrap_or(text).trim_end_matches('.');
            check_name(NameKind::Host, host).map(|()| host.to_owned())
        };
        Ok(Self { allowed_hosts: allowed_hosts.iter().map(parse).collect::<Result<_>>()? })
    }

    /// Returns the reason to refuse the request, if there is one.
    pub(super) fn check(&self, head: &Parts) -> Result<(), String> {
        let target = head.uri.authority().map(|authority| authority.as_str().into());
        let mut hosts = values(head, HOST.as_str()).chain(target);
        if let Some(host) = hosts.find(|host| !self.allows(host)) {
            return Err(format!(
                "The host {:?} is not allowed. Connect by IP address or by a name without dots, or \
                 allow this name with `--allow-host` or `ServerBuilder::allow_host`.",
                excerpt(&host)
            ));
        }
        let is_ours = |origin: &str| {
            values(head, HOST.as_str()).any(|host| origin.strip_prefix("http://") == Some(&host))
        };
        if let Some(origin) = values(head, ORIGIN.as_str()).find(|origin| !is_ours(origin)) {
            return Err(from_web_page("Origin", &origin));
        }
        match values(head, "sec-fetch-site").find(|site| site != "none") {
            Some(site) => Err(from_web_page("Sec-Fetch-Site", &site)),
            None => Ok(()),
        }
    }

    fn allows(&self, authority: &str) -> bool {
        let Ok(authority) = authority.parse::<Authority>() else { return false };
        let host = authority.host();
        let is_listed = |name: &str| name.eq_ignore_ascii_case(host.trim_end_matches('.'));
        // Only an IPv6 address is written in brackets.
        host.starts_with('[')
            || host.parse::<Ipv4Addr>().is_ok()
            || !host.contains('.')
            || is_listed("localhost")
            || self.allowed_hosts.iter().any(|name| is_listed(name))
    }
}

fn values<'a>(head: &'a Parts, name: &str) -> impl Iterator<Item = Cow<'a, str>> + use<'a> {
    head.headers.get_all(name).into_iter().map(|value| String::from_utf8_lossy(value.as_bytes()))
}

fn from_web_page(header: &str, value: &str) -> String {
    format!(
        "Requests from web pages are not allowed, and this one has the header {header}: {:?}.",
        excerpt(value)
    )
}
