//! Accepting connections and routing their requests.

use super::body::BodyReader;
use super::guard::BrowserGuard;
use super::{ServerBuilder, control};
use crate::error::Result;
use crate::sqs::protocol::error::{ACCESS_DENIED, ApiError};
use crate::sqs::protocol::{Codec, RequestHead};
use crate::sqs::{LostReply, Sqs};
use bytes::Bytes;
use http::header::CONNECTION;
use http::request::Parts;
use http::{HeaderValue, Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{Semaphore, oneshot};

/// How many connections the system holds before they are accepted.
const BACKLOG: u32 = 4096;

/// The size at which a request line and headers that are still incomplete are refused.
const MAX_HEAD_SIZE: usize = 64 << 10;

/// How long a connection can stay open without sending a complete request head.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);

const ACCEPT_RETRY: Duration = Duration::from_millis(50);

const TOO_MANY_CONNECTIONS: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\n\
    connection: close\r\ncontent-type: text/plain\r\ncontent-length: 49\r\n\r\n\
    The server has too many connections. Close some.\n";

pub(super) struct Listener {
    sqs: Sqs,
    guard: BrowserGuard,
    bodies: BodyReader,
    connections: Arc<Semaphore>,
}

impl Listener {
    pub(super) fn new(settings: ServerBuilder) -> Result<Self> {
        let max_connections = settings.max_connections.min(Semaphore::MAX_PERMITS);
        Ok(Self {
            sqs: settings.sqs,
            guard: BrowserGuard::new(&settings.allowed_hosts)?,
            bodies: BodyReader::new(settings.body_timeout),
            connections: Arc::new(Semaphore::new(max_connections)),
        })
    }

    /// Binds `address`, reports the outcome to `bound`, and serves on this thread until `stopped`
    /// completes. Dropping the runtime then closes every socket.
    pub(super) fn run(
        self,
        address: SocketAddr,
        bound: oneshot::Sender<io::Result<SocketAddr>>,
        stopped: oneshot::Receiver<()>,
    ) {
        let runtime = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => runtime,
            Err(cause) => return drop(bound.send(Err(cause))),
        };
        runtime.block_on(async {
            _ = bound.send(bind(address).and_then(|socket| {
                let local_addr = socket.local_addr()?;
                tokio::spawn(Arc::new(self).accept(socket));
                Ok(local_addr)
            }));
            _ = stopped.await;
        });
    }

    async fn accept(self: Arc<Self>, socket: TcpListener) {
        loop {
            let Ok((stream, _)) = socket.accept().await else {
                // Usually the process is out of file descriptors, until some connections close.
                tokio::time::sleep(ACCEPT_RETRY).await;
                continue;
            };
            if let Ok(permit) = self.connections.clone().try_acquire_owned() {
                let listener = self.clone();
                tokio::spawn(async move {
                    listener.serve_connection(stream).await;
                    drop(permit);
                });
            } else if let Ok(mut stream) = stream.into_std() {
                _ = stream.write_all(TOO_MANY_CONNECTIONS);
            }
        }
    }

    async fn serve_connection(&self, stream: TcpStream) {
        _ = stream.set_nodelay(true);
        let service =
            service_fn(|request| async { self.respond(request).await.map(|it| it.map(Full::new)) });
        // When a client disconnects, hyper drops its call, so an abandoned poll takes no message.
        // An error concerns this connection alone, and closes it.
        _ = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .max_buf_size(MAX_HEAD_SIZE)
            .serve_connection(TokioIo::new(stream), service)
            .await;
    }

    /// Answers one request. An error closes the connection without a response.
    async fn respond(&self, request: Request<Incoming>) -> Result<Response<Bytes>, LostReply> {
        let (head, incoming) = request.into_parts();
        if let Err(reason) = self.guard.check(&head) {
            self.sqs.service.calls.note(format!("The server refused a request. {reason}"));
            return Ok(self.refuse(&head, ACCESS_DENIED.with(reason)));
        }
        let body = match self.bodies.read(incoming).await {
            Ok(body) => body,
            Err(error) => return Ok(self.refuse(&head, error)),
        };
        if let Some(response) = control::respond(&self.sqs, &head) {
            return Ok(response);
        }
        let response = self.sqs.handle(Request::from_parts(head, body)).await;
        match response.extensions().get::<LostReply>() {
            Some(&lost) => Err(lost),
            None => Ok(response),
        }
    }

    /// Builds the response to a request whose body was not read. Its connection cannot be reused.
    fn refuse(&self, head: &Parts, error: ApiError) -> Response<Bytes> {
        let request_id = self.sqs.service.request_id().into();
        let codec = Codec::without_body(&RequestHead::of(head), request_id);
        let mut response = codec.respond(Err(error));
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        response
    }
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // Lets a stopped server's port be bound again at once. On Windows it would share a live one.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}
