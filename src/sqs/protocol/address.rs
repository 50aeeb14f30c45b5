//! Queue URLs and ARNs.

use crate::util::search::any_byte;
use http::uri::Authority;

/// The account and region that appear in a service's URLs and ARNs.
#[derive(Clone, Debug)]
pub(crate) struct Address {
    pub(crate) account: String,
    pub(crate) region: String,
}

impl Default for Address {
    fn default() -> Self {
        Self { account: "123456789012".into(), region: "us-east-1".into() }
    }
}

impl Address {
    /// Returns the origin used for in-process calls. Names under `.invalid` never resolve.
    pub(crate) fn in_process_origin(&self) -> String {
        format!("http://sqs.{}.inqueue.invalid", self.region)
    }

    /// Returns the origin that a request was sent to. Falls back to the in-process origin if that
    /// is unknown or is an AWS host.
    pub(crate) fn origin(&self, scheme: Option<&str>, authority: Option<&str>) -> String {
        let is_aws = |authority: &Authority| {
            let host = authority.host().to_ascii_lowercase();
            host.split('.').any(|label| label == "amazonaws") || host.contains("api.aws")
        };
        match authority.and_then(|text| text.parse().ok()) {
            Some(authority) if !is_aws(&authority) => {
                format!("{}://{authority}", scheme.unwrap_or("http"))
            }
            _ => self.in_process_origin(),
        }
    }

    pub(crate) fn url(&self, origin: &str, queue: &str) -> String {
        format!("{origin}/{}/{queue}", self.account)
    }

    /// Returns the partition that the region belongs to, which is the second field of an ARN.
    pub(crate) fn partition(&self) -> &'static str {
        match &self.region {
            region if region.starts_with("us-gov-") => "aws-us-gov",
            region if region.starts_with("cn-") => "aws-cn",
            _ => "aws",
        }
    }

    pub(crate) fn arn(&self, queue: &str) -> String {
        self.arn_in("sqs", queue)
    }

    pub(crate) fn topic_arn(&self, topic: &str) -> String {
        self.arn_in("sns", topic)
    }

    fn arn_in(&self, service: &str, name: &str) -> String {
        ["arn", self.partition(), service, &self.region, &self.account, name].join(":")
    }

    /// Returns the queue name, if `arn` is a queue ARN in this account and region.
    pub(crate) fn queue_in_arn<'a>(&self, arn: &'a str) -> Option<&'a str> {
        let arn = QueueArn::parse(arn)?;
        (arn.partition == self.partition()
            && arn.region == self.region
            && arn.account == self.account)
            .then_some(arn.queue)
    }
}

/// The parts of a queue's ARN.
#[derive(Clone, Copy)]
pub(crate) struct QueueArn<'a> {
    partition: &'a str,
    region: &'a str,
    account: &'a str,
    queue: &'a str,
}

impl<'a> QueueArn<'a> {
    pub(crate) fn parse(text: &'a str) -> Option<Self> {
        let (partition, rest) = text.strip_prefix("arn:")?.split_once(':')?;
        let (region, rest) = rest.strip_prefix("sqs:")?.split_once(':')?;
        let (account, queue) = rest.split_once(':')?;
        let is_complete = partition.starts_with("aws")
            && ![region, account, queue].contains(&"")
            && !queue.contains(':');
        is_complete.then_some(Self { partition, region, account, queue })
    }

    #[cfg(feature = "lambda")]
    pub(crate) fn address(self) -> Address {
        Address { account: self.account.into(), region: self.region.into() }
    }
}

/// Returns the last path segment of a queue URL. A bare queue name is returned unchanged.
pub(crate) fn queue_in_url(url: &str) -> &str {
    let ends_path = |byte| (byte == b'?') | (byte == b'#');
    let end = any_byte(url, ends_path).then(|| url.bytes().position(ends_path)).flatten();
    let path = url[..end.unwrap_or(url.len())].trim_end_matches(['/']);
    &path[path.bytes().rposition(|byte| byte == b'/').map_or(0, |slash| slash + 1)..]
}
