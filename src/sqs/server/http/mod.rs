//! Serving an [`Sqs`] over HTTP.
//!
//! `listener` accepts connections on a thread of its own. Each request passes the browser checks in
//! `guard`, and then goes to `control` or, once `body` has read it, to [`Sqs::handle`].

mod body;
mod control;
mod guard;
mod listener;

use super::service::Sqs;
use crate::error::{Error, Result};
use crate::sqs::protocol::Address;
use crate::util::runtime::unblock;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fmt, io};
use tokio::sync::oneshot;

/// # Serving over HTTP
///
/// These need the feature `server`.
impl Sqs {
    /// Serves this service on 127.0.0.1, for other processes and for code that only takes an
    /// endpoint URL. Port 0 picks a free port.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> inqueue::Result<()> {
    /// let sqs = inqueue::sqs::Sqs::new();
    /// let server = sqs.serve(0).await?;
    /// assert!(server.url().starts_with("http://127.0.0.1:"));
    ///
    /// let mut service = std::process::Command::new("./service");
    /// service.envs(server.env());
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Listen`] if the port is taken.
    pub async fn serve(&self, port: u16) -> Result<Server> {
        self.server().serve(port).await
    }

    /// Returns a builder for a server with another address or other limits.
    pub fn server(&self) -> ServerBuilder {
        ServerBuilder {
            sqs: self.clone(),
            ip: Ipv4Addr::LOCALHOST.into(),
            allowed_hosts: Vec::new(),
            max_connections: 16_384,
            body_timeout: Duration::from_secs(10),
        }
    }
}

/// A builder for a [`Server`], returned by [`Sqs::server`].
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until `serve` is called"]
pub struct ServerBuilder {
    sqs: Sqs,
    ip: IpAddr,
    allowed_hosts: Vec<String>,
    max_connections: usize,
    body_timeout: Duration,
}

impl ServerBuilder {
    /// Sets the address to listen on. The default is 127.0.0.1. The server authenticates nobody, so
    /// anyone who can reach the address can read and delete every queue.
    pub fn bind(mut self, ip: impl Into<IpAddr>) -> Self {
        self.ip = ip.into();
        self
    }

    /// Accepts requests addressed to this host name, on any port. IP addresses and names without a
    /// dot, such as `localhost`, are always accepted.
    pub fn allow_host(mut self, host: impl Into<String>) -> Self {
        self.allowed_hosts.push(host.into());
        self
    }

    /// Sets how many connections can be open. Any more get status 503. The default is 16,384.
    pub fn max_connections(mut self, max: usize) -> Self {
        self.max_connections = max;
        self
    }

    /// Sets how long a request's body can take to arrive, in real time. A slower one gets status
    /// 408. The default is 10 seconds.
    pub fn body_timeout(mut self, timeout: Duration) -> Self {
        self.body_timeout = timeout;
        self
    }

    /// Starts the server. Port 0 picks a free port.
    ///
    /// # Errors
    ///
    /// [`Error::Listen`] if the address cannot be bound, [`Error::InvalidName`] for a malformed
    /// allowed host, and [`Error::Spawn`] if the server's thread cannot be started.
    pub async fn serve(self, port: u16) -> Result<Server> {
        let (requested, address) =
            (SocketAddr::new(self.ip, port), self.sqs.service.address.clone());
        // A clock that has no runtime yet must follow the caller's, not the server's.
        self.sqs.service.now();
        let listener = listener::Listener::new(self)?;
        let (bound_sender, bound) = oneshot::channel();
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new()
            .name("inqueue-server".into())
            .spawn(move || listener.run(requested, bound_sender, stopped))
            .map_err(Error::Spawn)?;
        let bound = bound.await.unwrap_or_else(|cause| Err(io::Error::other(cause)));
        let local_addr = bound.map_err(|cause| Error::Listen { address: requested, cause })?;
        Ok(Server { url: url_of(local_addr), local_addr, address, running: Some((stop, thread)) })
    }
}

/// Returns a URL at which a client on this machine reaches the listening address.
fn url_of(mut address: SocketAddr) -> String {
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    format!("http://{address}")
}

/// A running HTTP server, returned by [`Sqs::serve`]. Dropping it stops it.
///
/// It runs on a thread of its own, so it answers even while the test blocks, for example on a child
/// process. It authenticates nobody, and refuses any request that a web page could have sent.
///
/// | Besides SQS's protocol | Does |
/// |---|---|
/// | `GET /health` | Answers with status 200 |
/// | `POST /_inqueue/advance?seconds=N` | [`Sqs::advance`] |
/// | `POST /_inqueue/reset` | [`Sqs::reset`], unless the queues are on disk |
/// | `GET /_inqueue/report` | [`Sqs::report`] |
#[must_use = "the server stops when it is dropped"]
pub struct Server {
    url: String,
    local_addr: SocketAddr,
    address: Address,
    /// The thread runs until the sender is dropped.
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Server {
    /// Returns the endpoint URL, such as `http://127.0.0.1:9324`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Returns the address that the server listens on.
    pub fn local_addr(&self) -> SocketAddr {
        self.local_addr
    }

    /// Returns the URL of the named queue on this server.
    pub fn queue_url(&self, name: impl AsRef<str>) -> String {
        self.address.url(&self.url, name.as_ref())
    }

    /// Returns the environment variables that point an AWS SDK at this server: the endpoint, the
    /// region and dummy credentials. Pass them to [`Command::envs`](std::process::Command::envs).
    ///
    /// The endpoint applies to every service, so that no call reaches AWS. To send one service
    /// elsewhere, also set its own variable, such as `AWS_ENDPOINT_URL_S3`.
    pub fn env(&self) -> Vec<(&'static str, String)> {
        let variables = [
            ("AWS_ENDPOINT_URL", self.url()),
            ("AWS_ENDPOINT_URL_SQS", self.url()),
            ("AWS_ENDPOINT_URL_SNS", self.url()),
            ("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "false"),
            ("AWS_REGION", &self.address.region),
            ("AWS_DEFAULT_REGION", &self.address.region),
            ("AWS_ACCESS_KEY_ID", "test"),
            ("AWS_SECRET_ACCESS_KEY", "test"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ];
        variables.into_iter().map(|(name, value)| (name, value.into())).collect()
    }

    /// Closes the port and every connection. An open long poll ends without taking a message. The
    /// queues are kept, and can be served again on the same port.
    pub async fn stop(self) {
        unblock(move || drop(self)).await;
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let Some((stop, thread)) = self.running.take() else { return };
        drop(stop);
        if thread.thread().id() != thread::current().id() {
            // The thread has already reported any panic of its own.
            _ = thread.join();
        }
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("url", &self.url).finish_non_exhaustive()
    }
}
