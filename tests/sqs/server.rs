//! The HTTP server, driven through plain sockets on loopback.

use crate::support::*;
use inqueue::sqs::{Action, Server};
use inqueue::{Broker, Error};
use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::TcpStream;

const SOON: Duration = Duration::from_secs(15);
const HOST: &str = "Host: localhost\r\n";

fn connect(url: &str) -> TcpStream {
    let port: u16 = url.strip_prefix("http://127.0.0.1:").unwrap().parse().unwrap();
    let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.set_read_timeout(Some(SOON)).unwrap();
    stream
}

fn start(url: &str, line: &str, headers: &str, body: &str) -> TcpStream {
    let mut stream = connect(url);
    write!(stream, "{line} HTTP/1.1\r\nConnection: close\r\n{headers}\r\n{body}").unwrap();
    stream
}

fn action_headers(action: &str, length: usize) -> String {
    format!(
        "Content-Type: application/x-amz-json-1.0\r\nX-Amz-Target: AmazonSQS.{action}\r\n\
         Content-Length: {length}\r\n"
    )
}

fn start_call(url: &str, headers: &str, action: &str, body: Value) -> TcpStream {
    let body = body.to_string();
    start(url, "POST /", &(action_headers(action, body.len()) + headers), &body)
}

/// Returns the response's status and body. The status is 0 if the connection closed without one.
fn finish(mut stream: TcpStream) -> (u16, String) {
    let mut response = String::new();
    if let Err(error) = stream.read_to_string(&mut response) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    }
    let Some((head, body)) = response.split_once("\r\n\r\n") else { return (0, response) };
    (head[9..12].parse().unwrap(), body.into())
}

pub fn call(url: &str, action: &str, body: Value) -> (u16, String) {
    finish(start_call(url, HOST, action, body))
}

pub fn control(url: &str, line: &str, headers: &str) -> (u16, String) {
    finish(start(url, line, if headers.is_empty() { HOST } else { headers }, ""))
}

async fn serve_jobs() -> (Sqs, Server) {
    let sqs = Sqs::new();
    sqs.create_queue("jobs", []).unwrap();
    let server = sqs.serve(0).await.unwrap();
    (sqs, server)
}

async fn open_poll(sqs: &Sqs, server: &Server) -> TcpStream {
    let body = json!({"QueueUrl": "jobs", "WaitTimeSeconds": 20});
    let stream = start_call(server.url(), HOST, "ReceiveMessage", body);
    sqs.wait_until(SOON, |sqs| sqs.report().contains("1 poll waiting")).await.unwrap();
    stream
}

#[tokio::test]
async fn the_server_shares_the_queues_history_and_faults() {
    let (sqs, server) = serve_jobs().await;
    let send = json!({"QueueUrl": server.queue_url("jobs"), "MessageBody": "a"});
    sqs.lose_next_reply(Action::SendMessage);
    assert_eq!(call(server.url(), "SendMessage", send.clone()).0, 0);
    assert_eq!(call(server.url(), "SendMessage", send).0, 200);
    assert_eq!((sqs.sent("jobs").len(), sqs.calls().len()), (2, 2));
    let (_, listed) = call(server.url(), "ListQueues", json!({}));
    assert!(listed.contains("http://localhost/123456789012/jobs"), "{listed}");
}

#[tokio::test]
async fn env_names_the_endpoint_the_region_and_dummy_credentials() {
    let server = Sqs::builder().region("eu-west-1").build().unwrap().serve(0).await.unwrap();
    let env: HashMap<_, _> = server.env().into_iter().collect();
    assert_eq!(env["AWS_ENDPOINT_URL"], format!("http://127.0.0.1:{}", server.local_addr().port()));
    assert_eq!((&*env["AWS_REGION"], &*env["AWS_ACCESS_KEY_ID"]), ("eu-west-1", "test"));
    assert_eq!(env["AWS_EC2_METADATA_DISABLED"], "true");
}

#[tokio::test]
async fn a_stopped_server_ends_its_polls_and_restarts_on_its_port() {
    let (sqs, server) = serve_jobs().await;
    let (port, poll) = (server.local_addr().port(), open_poll(&sqs, &server).await);
    assert!(matches!(sqs.serve(port).await, Err(Error::Listen { .. })));
    server.stop().await;
    assert_eq!(finish(poll).0, 0);
    sqs.broker().get("jobs").unwrap().send_message("kept".into()).unwrap();

    drop(sqs.serve(port).await.unwrap());
    let server = sqs.serve(port).await.unwrap();
    assert!(call(server.url(), "ReceiveMessage", json!({"QueueUrl": "jobs"})).1.contains("kept"));
}

#[tokio::test]
async fn a_client_that_disconnects_ends_its_poll() {
    let (sqs, server) = serve_jobs().await;
    drop(open_poll(&sqs, &server).await);
    sqs.wait_until(SOON, |sqs| sqs.calls().iter().any(|call| call.cancelled())).await.unwrap();
}

#[tokio::test]
async fn the_control_endpoints_advance_report_and_reset() {
    let (sqs, server) = serve_jobs().await;
    let control = |line: &str| control(server.url(), line, "");
    assert_eq!(control("GET /health").0, 200);
    let poll = open_poll(&sqs, &server).await;
    assert_eq!(control("POST /_inqueue/advance?seconds=20.5").0, 200);
    assert_eq!(finish(poll), (200, "{}".into()));
    assert_eq!(control("GET /_inqueue/report"), (200, sqs.report()));

    for seconds in ["", "-1", "soon", "NaN", "1e15", "1e300"] {
        assert_eq!(control(&format!("POST /_inqueue/advance?seconds={seconds}")).0, 400);
    }
    assert_eq!(control("GET /_inqueue/reset").0, 405);
    assert_eq!(control("POST /_inqueue/rest").0, 404);
    assert_eq!(sqs.broker().list(""), ["jobs"]);
    assert_eq!(control("POST /_inqueue/reset").0, 200);
    assert!(sqs.broker().list("").is_empty());
}

#[tokio::test]
async fn the_system_clock_is_not_advanced_over_http() {
    let server = Sqs::with_broker(Broker::new()).serve(0).await.unwrap();
    assert_eq!(control(server.url(), "POST /_inqueue/advance?seconds=1", "").0, 409);
}

#[tokio::test]
async fn requests_that_a_web_page_could_send_are_refused() {
    let (sqs, server) = serve_jobs().await;
    for headers in [
        "Host: site.test\r\n",
        "Host: 127.0.0.1.site.test:9324\r\n",
        "Host: localhost.site.test\r\n",
        "Host: localhost\r\nOrigin: https://site.test\r\n",
        "Host: localhost:9324\r\nOrigin: http://localhost:3000\r\n",
        "Host: localhost\r\nOrigin: null\r\n",
        "Host: localhost\r\nSec-Fetch-Site: cross-site\r\n",
        "Host: localhost\r\nSec-Fetch-Site: same-origin\r\n",
    ] {
        let delete = start_call(server.url(), headers, "DeleteQueue", json!({"QueueUrl": "jobs"}));
        assert_eq!(finish(delete).0, 403, "{headers}");
        assert_eq!(control(server.url(), "POST /_inqueue/reset", headers).0, 403, "{headers}");
    }
    assert_eq!(sqs.broker().list(""), ["jobs"]);
    assert!(sqs.report().contains(r#"The host "site.test" is not allowed"#));

    let in_process = request("ListQueues").header("origin", "https://site.test").body("{}");
    assert_eq!(sqs.handle(in_process.unwrap()).await.status(), 200);
}

#[tokio::test]
async fn local_names_and_allowed_hosts_are_accepted() {
    let builder = Sqs::new().server().allow_host("SQS.site.test");
    let server = builder.allow_host(" http://other.site.test:4566/ ").serve(0).await.unwrap();
    for headers in [
        "Host: 127.0.0.1:9324\r\n",
        "Host: [::ffff:127.0.0.1]:9324\r\n",
        "Host: queues:9324\r\n",
        "Host: sqs.site.test.:9324\r\n",
        "Host: other.site.test\r\n",
        "Host: localhost:9324\r\nOrigin: http://localhost:9324\r\nSec-Fetch-Site: none\r\n",
    ] {
        assert_eq!(control(server.url(), "GET /health", headers).0, 200, "{headers}");
    }
    let wildcard = Sqs::new().server().allow_host("*.site.test").serve(0).await;
    assert!(matches!(wildcard, Err(Error::InvalidName { .. })));
}

#[tokio::test]
async fn bodies_that_stall_time_out_and_delay_no_other_call() {
    let server = Sqs::new().server().body_timeout(Duration::from_secs(1)).serve(0).await.unwrap();
    let (headers, part) = (action_headers("SendMessage", 8 * MIB) + HOST, " ".repeat(20_000));
    let stalled: Vec<_> = (0..60).map(|_| start(server.url(), "POST /", &headers, &part)).collect();
    assert_eq!(call(server.url(), "ListQueues", json!({})).0, 200);
    for stream in stalled {
        assert_eq!(finish(stream).0, 408);
    }
}

#[tokio::test]
async fn the_largest_message_passes_and_an_oversized_request_is_refused_unread() {
    let (_sqs, server) = serve_jobs().await;
    let send = json!({"QueueUrl": "jobs", "MessageBody": "x".repeat(MIB)});
    assert_eq!(call(server.url(), "SendMessage", send).0, 200);
    let headers = action_headers("SendMessage", 8 * MIB + 1) + HOST;
    let mut status = [0; 12];
    start(server.url(), "POST /", &headers, "").read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 413");
}

#[tokio::test]
async fn oversized_headers_are_refused() {
    let (_sqs, server) = serve_jobs().await;
    let request = format!("GET /health HTTP/1.1\r\n{HOST}Padding: {}", "x".repeat(64 << 10));
    let mut stream = connect(server.url());
    stream.write_all(request.as_bytes()).unwrap();
    assert_eq!(finish(stream).0, 431);
}

#[tokio::test]
async fn a_connection_past_the_limit_is_refused() {
    let sqs = Sqs::new();
    sqs.create_queue("jobs", []).unwrap();
    let server = sqs.server().max_connections(1).serve(0).await.unwrap();
    let _poll = open_poll(&sqs, &server).await;
    let refusal = "The server has too many connections. Close some.\n";
    assert_eq!(finish(connect(server.url())), (503, refusal.into()));
}

#[tokio::test]
async fn oversized_fields_are_refused_before_a_policy_is_evaluated() {
    let statement = json!({"Effect": "Deny", "Principal": "*", "Action": "sqs:*", "Resource": "*"});
    let policy = json!({"Version": "2012-10-17", "Statement": [statement]}).to_string();
    let sqs = Sqs::new();
    sqs.create_queue("jobs", [("Policy", &*policy)]).unwrap();
    let (long, huge) = ("k".repeat(129), "k".repeat(MIB));
    let cases = [
        ("TagQueue", json!({"Tags": {"key": "value"}}), 403),
        ("TagQueue", json!({"Tags": {&long: "value"}}), 400),
        ("TagQueue", json!({"Tags": {&huge: "value"}}), 413),
        ("UntagQueue", json!({"TagKeys": [long]}), 400),
        ("UntagQueue", json!({"TagKeys": vec!["k"; 1001]}), 400),
        ("ReceiveMessage", json!({"MessageAttributeNames": vec!["name"; 5000]}), 413),
    ];
    for (action, mut body, status) in cases {
        body["QueueUrl"] = "jobs".into();
        assert_eq!(raw(&sqs, action, body).await.0, status, "{action}");
    }
}
