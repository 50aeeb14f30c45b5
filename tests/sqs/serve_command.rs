//! The program `inqueue serve`.

use crate::server::{call, control};
use crate::support::json;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

fn serve_command(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_inqueue"));
    command.args(["serve", "--port", "0"]).args(arguments);
    command
}

struct Program {
    child: Child,
    url: String,
}

impl Program {
    fn start(arguments: &[&str]) -> Self {
        let mut child = serve_command(arguments).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        Self { url: output.lines().next().unwrap().unwrap(), child }
    }

    #[cfg(unix)]
    fn terminate(mut self) {
        use rustix::process::{Pid, Signal, kill_process};
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
        assert!(self.child.wait().unwrap().success());
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

#[test]
fn the_options_configure_the_service() {
    let options = "--account 000000000000 --region eu-west-1 --no-quotas --queue jobs \
                   --queue orders.fifo --allow-host sqs.site.test --bind localhost";
    let program = Program::start(&options.split(' ').collect::<Vec<_>>());
    let url = &program.url;
    let request = json!({"QueueUrl": "orders.fifo", "AttributeNames": ["QueueArn"]});
    let (_, attributes) = call(url, "GetQueueAttributes", request);
    assert!(attributes.contains("arn:aws:sqs:eu-west-1:000000000000:orders.fifo"), "{attributes}");
    for _ in 0..2 {
        assert_eq!(call(url, "PurgeQueue", json!({"QueueUrl": "jobs"})).0, 200);
    }
    assert_eq!(control(url, "GET /health", "Host: sqs.site.test\r\n").0, 200);
    assert_eq!(control(url, "POST /_inqueue/advance?seconds=60", "").0, 200);
    assert!(control(url, "GET /_inqueue/report", "").1.contains("2 x PurgeQueue on jobs"));
}

#[cfg(unix)]
#[test]
fn a_store_refuses_advance_and_reset_and_survives_a_termination() {
    let dir = tempfile::tempdir().unwrap();
    let arguments = ["--store", dir.path().to_str().unwrap(), "--queue", "jobs"];
    let program = Program::start(&arguments);
    call(&program.url, "SendMessage", json!({"QueueUrl": "jobs", "MessageBody": "kept"}));
    assert_eq!(control(&program.url, "POST /_inqueue/advance?seconds=1", "").0, 409);
    assert_eq!(control(&program.url, "POST /_inqueue/reset", "").0, 409);
    program.terminate();

    let program = Program::start(&arguments);
    assert!(call(&program.url, "ReceiveMessage", json!({"QueueUrl": "jobs"})).1.contains("kept"));
}

#[test]
fn a_topic_delivers_to_a_queue_with_no_policy_only_if_the_check_is_off() {
    let arn = |service, name| format!("arn:aws:{service}:us-east-1:123456789012:{name}");
    let (topic, queue) = (arn("sns", "t"), arn("sqs", "jobs"));
    for switch in [&[][..], &["--no-topic-policies"]] {
        let program = Program::start(&[&["--queue", "jobs"], switch].concat());
        for form in [
            "CreateTopic&Name=t".into(),
            format!("Subscribe&TopicArn={topic}&Protocol=sqs&Endpoint={queue}"),
            format!("Publish&TopicArn={topic}&Message=parcel"),
        ] {
            let line = format!("GET /?Version=2010-03-31&Action={form}");
            assert_eq!(control(&program.url, &line, "").0, 200, "{form}");
        }
        let (_, received) = call(&program.url, "ReceiveMessage", json!({"QueueUrl": "jobs"}));
        assert_eq!(received.contains("parcel"), !switch.is_empty(), "{received}");
    }
}

#[test]
fn a_bad_setting_is_named_and_creates_no_store() {
    let dir = tempfile::tempdir().unwrap();
    let store = dir.path().join("store");
    for (option, value) in [("--account", "12"), ("--queue", "two words"), ("--bind", "nowhere")] {
        let output = serve_command(&[option, value]).arg("--store").arg(&store).output().unwrap();
        assert!(!output.status.success() && output.stdout.is_empty());
        assert!(String::from_utf8(output.stderr).unwrap().contains(value));
        assert!(!store.exists());
    }
}
