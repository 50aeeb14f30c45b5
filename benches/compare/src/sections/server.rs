//! The HTTP server: the cycle over loopback, many open polls, starting up, and the cost of the
//! Query protocol.

use std::thread;
use std::time::{Duration, Instant};

use hyper::Request;
use inqueue::sqs::Sqs;

use super::Section;
use crate::peers::server::{IDLE_QUEUE, Kind, Process, QUEUE};
use crate::row::Row;
use crate::target::Target;
use crate::workloads::{BODY_LEN, Workload};

const CANNED: &str = "hyper with canned replies";

pub fn section() -> Section {
    let plain = || cycle(Kind::Inqueue, 0);
    Section {
        title: "Over HTTP",
        note: "Time for a message's send + receive + delete on one loopback connection, with the \
               history on and the server in another process. The waiting polls are on a second \
               queue, each with a connection of its own. The Query row times `Sqs::handle` alone, \
               with no socket.",
        rows: vec![
            Row::compare("Single messages", plain, CANNED, || cycle(Kind::Canned, 0))
                .target(Target::ratio(1.25)),
            Row::compare(
                "The Query protocol",
                || handle_cycle(Protocol::Query),
                "the JSON protocol",
                || handle_cycle(Protocol::Json),
            )
            .target(Target::ratio(1.5)),
            Row::compare("10,000 polls waiting", || cycle(Kind::Inqueue, 10_000), "none", plain),
            Row::compare(
                "From starting the process to its first reply",
                || start_up(Kind::Inqueue),
                CANNED,
                || start_up(Kind::Canned),
            )
            .target(Target::at_most(20e6, None)),
        ],
    }
}

fn cycle(kind: Kind, polls: usize) -> Workload {
    let open_files = polls as u64 + 100;
    let limit = rlimit::increase_nofile_limit(open_files).unwrap();
    assert!(limit >= open_files, "this row needs {open_files} open files: raise `ulimit -Hn`");
    let server = Process::start(kind);
    let poll = format!(r#"{{"QueueUrl":"{IDLE_QUEUE}","WaitTimeSeconds":20}}"#);
    let mut waiting: Vec<_> = (0..polls).map(|_| server.connect()).collect();
    waiting.iter_mut().for_each(|connection| connection.start_call("ReceiveMessage", &poll));

    let (mut client, start) = (server.connect(), Instant::now());
    while polls > 0 && !client.report().contains(&format!(" {polls} polls waiting")) {
        assert!(start.elapsed() < Duration::from_secs(10), "the server holds too few polls");
        thread::sleep(Duration::from_millis(10));
    }
    let send = format!(r#"{{"QueueUrl":"{QUEUE}","MessageBody":"{}"}}"#, "x".repeat(BODY_LEN));
    let receive = format!(r#"{{"QueueUrl":"{QUEUE}"}}"#);
    Workload::new(1, move |steps| {
        let _kept_open = (&server, &waiting);
        let start = Instant::now();
        for _ in 0..steps {
            client.call("SendMessage", &send);
            let received = client.call("ReceiveMessage", &receive);
            let mut strings = received.split('"').skip_while(|&text| text != "ReceiptHandle");
            let receipt = strings.nth(2).unwrap();
            let delete = format!(r#"{{"QueueUrl":"{QUEUE}","ReceiptHandle":"{receipt}"}}"#);
            client.call("DeleteMessage", &delete);
        }
        start.elapsed()
    })
}

#[derive(Clone, Copy)]
enum Protocol {
    Json,
    Query,
}

impl Protocol {
    /// Builds a call on the queue, with at most one more parameter, which needs no escaping.
    fn request(self, action: &str, parameter: Option<(&str, &str)>) -> Request<String> {
        let more = parameter.map_or(String::new(), |(name, value)| match self {
            Self::Json => format!(r#","{name}":"{value}""#),
            Self::Query => format!("&{name}={value}"),
        });
        let request = match self {
            Self::Json => Request::post("/")
                .header("content-type", "application/x-amz-json-1.0")
                .header("x-amz-target", format!("AmazonSQS.{action}"))
                .body(format!(r#"{{"QueueUrl":"http://localhost/123456789012/{QUEUE}"{more}}}"#)),
            Self::Query => Request::post("/")
                .header("content-type", "application/x-www-form-urlencoded; charset=utf-8")
                .body(format!(
                    "Action={action}&Version=2012-11-05\
                     &QueueUrl=http%3A%2F%2Flocalhost%2F123456789012%2F{QUEUE}{more}"
                )),
        };
        request.unwrap()
    }

    fn receipt_in(self, reply: &str) -> &str {
        let (before, after) = match self {
            Self::Json => (r#""ReceiptHandle":""#, '"'),
            Self::Query => ("<ReceiptHandle>", '<'),
        };
        reply.split_once(before).unwrap().1.split_once(after).unwrap().0
    }
}

/// The cycle through `Sqs::handle`. Building requests and reading replies is not timed.
fn handle_cycle(protocol: Protocol) -> Workload {
    const ROUND: usize = 100;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let sqs = Sqs::new();
    sqs.create_queue(QUEUE, []).unwrap();
    let body = "x".repeat(BODY_LEN);
    Workload::new(ROUND, move |steps| {
        let mut elapsed = Duration::ZERO;
        let mut call_all = |requests: Vec<Request<String>>| {
            let (mut replies, start) = (Vec::with_capacity(ROUND), Instant::now());
            runtime.block_on(async {
                for request in requests {
                    let response = sqs.handle(request).await;
                    assert_eq!(response.status(), 200);
                    replies.push(response.into_body());
                }
            });
            elapsed += start.elapsed();
            replies
        };
        for _ in 0..steps {
            call_all(vec![protocol.request("SendMessage", Some(("MessageBody", &body))); ROUND]);
            let receive = protocol.request("ReceiveMessage", None);
            let replies = call_all(vec![receive; ROUND]);
            let receipts =
                replies.iter().map(|it| protocol.receipt_in(str::from_utf8(it).unwrap()));
            let delete =
                |receipt| protocol.request("DeleteMessage", Some(("ReceiptHandle", receipt)));
            call_all(receipts.map(delete).collect());
        }
        elapsed
    })
}

fn start_up(kind: Kind) -> Workload {
    let once = move || {
        let start = Instant::now();
        let server = Process::start(kind);
        server.connect().call("ListQueues", "{}");
        start.elapsed()
    };
    Workload::new(1, move |steps| (0..steps).map(|_| once()).sum())
}
