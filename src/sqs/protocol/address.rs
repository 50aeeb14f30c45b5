//! Queue URLs and ARNs.

use http::uri::Authority;

/// The account and region that a service stands for.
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
    /// The origin of calls made in process. No resolver knows a name under `.invalid`.
    pub(crate) fn in_process_origin(&self) -> String {
        format!("http://sqs.{}.inqueue.invalid", self.region)
    }

    /// The origin that a request was sent to, unless that is unknown or is AWS's.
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

    pub(crate) fn arn(&self, queue: &str) -> String {
        ["arn:aws:sqs:", &self.region, ":", &self.account, ":", queue].concat()
    }

    /// The name of the queue, if the ARN is of this account and region.
    pub(crate) fn queue_of<'a>(&self, arn: QueueArn<'a>) -> Option<&'a str> {
        (arn.region == self.region && arn.account == self.account).then_some(arn.queue)
    }
}

/// The parts of a queue's ARN.
#[derive(Clone, Copy)]
pub(crate) struct QueueArn<'a> {
    region: &'a str,
    account: &'a str,
    queue: &'a str,
}

impl<'a> QueueArn<'a> {
    pub(crate) fn parse(text: &'a str) -> Option<Self> {
        let (region, rest) = text.strip_prefix("arn:aws:sqs:")?.split_once(':')?;
        let (account, queue) = rest.split_once(':')?;
        let is_complete = ![region, account, queue].contains(&"") && !queue.contains(':');
        is_complete.then_some(Self { region, account, queue })
    }

    #[cfg(feature = "lambda")]
    pub(crate) fn address(self) -> Address {
        Address { account: self.account.into(), region: self.region.into() }
    }
}

/// The last segment of a URL's path. A bare name is its own.
pub(crate) fn queue_in_url(url: &str) -> &str {
    let end = url.bytes().position(|byte| matches!(byte, b'?' | b'#')).unwrap_or(url.len());
    let path = url[..end].trim_end_matches('/');
    path.rsplit('/').next().unwrap_or(path)
}
