//! inqueue's HTTP server and a bare hyper server, each in a child process, and a client for both.
//!
//! The child is this program again. It serves until its standard input closes.

use std::convert::Infallible;
use std::env;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::{self, Child, Command, Stdio};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use inqueue::sqs::Sqs;
use tokio::net::TcpListener;
use tokio::sync::OnceCell;

/// The environment variable that makes this program a server.
const ROLE: &str = "INQUEUE_COMPARE_SERVER";

pub const QUEUE: &str = "bench";
pub const IDLE_QUEUE: &str = "idle";

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Inqueue,
    /// Hyper on one thread, repeating inqueue's first reply to each action.
    Canned,
}

/// If this process was started as a server, serves and never returns.
pub fn serve_if_child() {
    let Ok(role) = env::var(ROLE) else { return };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let sqs = Sqs::builder().history_limit(1_000_000).build().unwrap();
        for name in [QUEUE, IDLE_QUEUE] {
            sqs.create_queue(name, []).unwrap();
        }
        let _server;
        if role == format!("{:?}", Kind::Inqueue) {
            _server = sqs.serve(0).await.unwrap();
            println!("{}", _server.local_addr().port());
        } else {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
            println!("{}", listener.local_addr().unwrap().port());
            tokio::spawn(serve_canned(listener, sqs));
        }
        _ = tokio::task::spawn_blocking(|| io::stdin().read(&mut [0])).await;
        process::exit(0);
    })
}

async fn serve_canned(listener: TcpListener, sqs: Sqs) {
    /// The replies to a delete, a list, a receive and a send.
    static REPLIES: [OnceCell<Response<Bytes>>; 4] = [const { OnceCell::const_new() }; 4];
    async fn reply(sqs: Sqs, request: Request<Incoming>) -> Response<Full<Bytes>> {
        let (head, body) = request.into_parts();
        let body = body.collect().await.unwrap().to_bytes();
        let initial = head.headers["x-amz-target"].as_bytes()["AmazonSQS.".len()];
        let reply = &REPLIES["DLRS".find(char::from(initial)).unwrap()];
        let reply = reply.get_or_init(|| sqs.handle(Request::from_parts(head, body))).await;
        reply.clone().map(Full::new)
    }
    while let Ok((stream, _)) = listener.accept().await {
        stream.set_nodelay(true).unwrap();
        let sqs = sqs.clone();
        let service = service_fn(move |request| {
            let reply = reply(sqs.clone(), request);
            async { Ok::<_, Infallible>(reply.await) }
        });
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

pub struct Process {
    child: Child,
    port: u16,
}

impl Process {
    pub fn start(kind: Kind) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command.env(ROLE, format!("{kind:?}")).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next();
        Self { child, port: line.unwrap().unwrap().parse().unwrap() }
    }

    pub fn connect(&self) -> Connection {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).unwrap();
        stream.set_nodelay(true).unwrap();
        Connection(BufReader::new(stream))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Waiting closes the child's standard input first.
        self.child.wait().unwrap();
    }
}

/// A minimal HTTP client, so that most of the time measured is the server's.
pub struct Connection(BufReader<TcpStream>);

impl Connection {
    pub fn call(&mut self, action: &str, body: &str) -> String {
        self.start_call(action, body);
        self.read_reply()
    }

    pub fn start_call(&mut self, action: &str, body: &str) {
        let request = format!(
            "POST / HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/x-amz-json-1.0\r\n\
             x-amz-target: AmazonSQS.{action}\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        );
        self.0.get_mut().write_all(request.as_bytes()).unwrap();
    }

    pub fn report(&mut self) -> String {
        let request = b"GET /_inqueue/report HTTP/1.1\r\nhost: localhost\r\n\r\n";
        self.0.get_mut().write_all(request).unwrap();
        self.read_reply()
    }

    fn read_reply(&mut self) -> String {
        let mut head = (&mut self.0).lines().map(Result::unwrap).take_while(|it| !it.is_empty());
        assert_eq!(head.next().unwrap(), "HTTP/1.1 200 OK");
        let length = |line: String| line.strip_prefix("content-length: ")?.parse().ok();
        let mut body = vec![0; head.filter_map(length).last().unwrap()];
        self.0.read_exact(&mut body).unwrap();
        String::from_utf8(body).unwrap()
    }
}
