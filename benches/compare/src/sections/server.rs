//! The HTTP server: the cycle over loopback, many open polls, and starting up.

use std::thread;
use std::time::{Duration, Instant};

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
               queue, each with a connection of its own.",
        rows: vec![
            Row::compare("Single messages", plain, CANNED, || cycle(Kind::Canned, 0))
                .target(Target::ratio(1.25)),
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

fn start_up(kind: Kind) -> Workload {
    let once = move || {
        let start = Instant::now();
        let server = Process::start(kind);
        server.connect().call("ListQueues", "{}");
        start.elapsed()
    };
    Workload::new(1, move |steps| (0..steps).map(|_| once()).sum())
}
