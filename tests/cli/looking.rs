//! `list` and `peek`, and what all commands do with a store that they cannot open.

use crate::support::*;
use inqueue::{Attribute, ManualClock};
use std::time::SystemTime;

#[test]
fn list_counts_the_messages_in_each_state() {
    let (dir, _) = sample();
    let mut queues = run_json(&dir, "list");
    assert!(queues[1]["oldest_age_seconds"].take().is_u64());
    let jobs = json!({
        "name": "jobs", "kind": "standard", "visible": 1, "in_flight": 1, "delayed": 1,
        "oldest_age_seconds": null, "dead_letter_queue": "failed", "max_receives": 3,
    });
    assert_eq!(queues[1], jobs);

    let table = run(&dir, "list");
    let lines: Vec<_> = table.lines().collect();
    assert!(lines[0].starts_with("QUEUE   KIND      VISIBLE  IN FLIGHT  DELAYED"), "{table}");
    assert!(lines[1].starts_with("failed  standard  3        0          0"), "{table}");
}

#[test]
fn peek_shows_all_messages_or_the_chosen_ones() {
    let (dir, ids) = sample();
    let jobs = run_json(&dir, "peek jobs");
    assert_eq!(column(&jobs, "state"), json!(["in_flight", "visible", "delayed"]));
    assert!(jobs[2]["visible_at"].as_str() > jobs[2]["sent_at"].as_str());

    let chosen = |options: &str| column(&run_json(&dir, &format!("peek failed {options}")), "body");
    assert_eq!(chosen("--group a"), json!(["a1", "a2"]));
    assert_eq!(chosen("--group c"), json!([]));
    assert_eq!(chosen(&ids[1].to_string().to_uppercase()), json!(["b1"]));
    assert_eq!(chosen(&format!("\"{}\"\r\n", ids[1])), json!(["b1"]));
    let details = run(&dir, &format!("peek failed {}", ids[1]));
    assert!(details.contains("dead_letter_reason  no address\n"), "{details}");
}

#[test]
fn peek_shows_when_a_scheduled_job_is_due() {
    let due = SystemTime::UNIX_EPOCH + Duration::from_secs(10_000_000_000);
    let message = Message::new("report").deliver_at(due).unique_key("weekly");
    let (dir, _) = store_with(|it| it.queue("jobs").build().unwrap().send(message).unwrap());
    let message = &run_json(&dir, "peek jobs")[0];
    assert_eq!(message["visible_at"], "2286-11-20T17:46:40.000Z");
    assert_eq!(message["unique_key"], "weekly");
}

#[test]
fn peek_says_when_it_leaves_messages_out() {
    let (dir, ()) = store_with(|broker| {
        let jobs = broker.queue("jobs").build().unwrap();
        (0..101).for_each(|number| _ = jobs.send(number.to_string()).unwrap());
    });
    for (options, rows) in [("", 100), (" -n 2", 2), (" --limit 101", 101), (" --all", 101)] {
        let (_, table, note) = outcome(&mut command(&dir, &format!("peek jobs{options}")));
        assert_eq!((table.lines().count() - 1, note.contains("--all")), (rows, rows < 101));
    }
}

#[test]
fn stored_text_cannot_control_the_terminal() {
    let text = "\x1b[2J\x07\r\n\t\x7f\u{9b}1m\u{202e}\\n \"é\" नमस्ते";
    let (dir, id) = store_with(|broker| {
        let failed = broker.queue("failed").build().unwrap();
        let jobs = broker.queue("jobs").dead_letter_queue(&failed, 1).build().unwrap();
        let message = Message::new(text).attribute("text", "\u{9b}\r");
        jobs.send(message.attribute("raw", Attribute::binary(text))).unwrap();
        let delivery = jobs.receive().unwrap().unwrap();
        jobs.dead_letter(&delivery, text).unwrap();
        jobs.send(vec![0x9b, 0xff, b'a']).unwrap();
        delivery.id()
    });
    let is_plain =
        |output: &str| !output.contains(|c: char| (c.is_control() && c != '\n') || c == '\u{202e}');
    let escaped = r#"\u{1b}[2J\u{7}\r\n\t\u{7f}\u{9b}1m\u{202e}\\n "é" नमस्ते"#;
    for line in ["peek failed".into(), format!("peek failed {id}")] {
        let output = run(&dir, &line);
        assert!(is_plain(&output) && output.contains(escaped), "{output:?}");
        assert!(is_plain(&run(&dir, &format!("{line} --json"))));
        let message = &run_json(&dir, &line)[0];
        assert_eq!([&message["body"], &message["dead_letter_reason"]], [text; 2]);
    }
    assert!(run(&dir, "peek jobs").ends_with("  \\x9b\\xffa\n"));
    assert_eq!(run_json(&dir, "peek jobs")[0]["body_base64"], "m/9h");

    for line in ["peek \x1b[2J", "list --key-file \x1b[2J"] {
        let (code, _, error) = outcome(&mut command(&dir, line));
        assert!(code == 1 && is_plain(&error) && error.contains(r"\u{1b}[2J"), "{error:?}");
    }
}

#[test]
fn only_the_table_cuts_a_long_body_short() {
    let body = "é".repeat(1000);
    let (dir, sent) = store_with(|it| it.queue("jobs").build().unwrap().send(body.clone()));
    assert!(run(&dir, "peek jobs").ends_with(&format!("  {}…\n", "é".repeat(60))));
    assert!(run(&dir, &format!("peek jobs {}", sent.unwrap().id())).contains(&body));
}

#[test]
fn looking_expires_nothing_and_changes_no_file() {
    let dir = tempdir().unwrap();
    let clock = ManualClock::starting_at(SystemTime::now() - Duration::from_secs(3600));
    let broker = Broker::builder().clock(&clock).segment_size(1 << 14).open(&dir).unwrap();
    broker.queue("jobs").retention(Duration::from_secs(60)).build().unwrap().send("old").unwrap();
    broker.close().unwrap();

    let before = files(&dir);
    assert_eq!(run_json(&dir, "list")[0]["visible"], 1);
    assert_eq!(run_json(&dir, "peek jobs")[0]["body"], "old");
    assert_eq!(run_json(&dir, "verify"), json!({"intact": true}));
    let intact = json!({"messages": 1, "losses": [], "renamed": [], "payloads": []});
    assert_eq!(run_json(&dir, "salvage"), intact);
    assert!(files(&dir) == before);
}

#[test]
fn looking_at_a_store_of_version_1_does_not_convert_it() {
    let dir = fixture("v1-plain");
    let before = files(&dir);
    let names = json!(["by-id.fifo", "failed", "jobs", "orders.fifo"]);
    assert_eq!(column(&run_json(&dir, "list"), "name"), names);
    let message = &run_json(&dir, "peek jobs 5b4bc840-11fe-4523-92e9-d184230ccd55")[0];
    assert_eq!(message["body_base64"], "AP8=");
    assert_eq!(message["attributes"]["raw"], json!({"type": "Binary", "value_base64": "/w=="}));
    assert_eq!(message["attributes"]["text"], json!({"type": "String", "value": "é"}));
    assert_eq!(run(&dir, "verify"), "the store is intact\n");
    assert_eq!(run(&dir, "salvage --yes"), "the store is intact, and holds 14 messages\n");
    assert!(files(&dir) == before);
}

#[test]
fn a_mistyped_path_creates_no_store() {
    let (empty, other) = (tempdir().unwrap(), tempdir().unwrap());
    fs::write(other.path().join("notes.txt"), "mine").unwrap();
    for line in EVERY_COMMAND {
        assert_refused(empty.path().join("missing"), line, "there is no store in");
        assert_refused(&empty, line, "there is no store in");
        assert_refused(&other, line, "\"notes.txt\"; check the path");
        assert_refused(other.path().join("notes.txt"), line, "is a file");
    }
    assert!(!empty.path().join("missing").exists());
}

#[test]
fn a_store_that_a_service_holds_is_refused() {
    let (dir, _) = sample();
    let _service = Broker::open(&dir).unwrap();
    for line in EVERY_COMMAND {
        let (code, _, error) = outcome(&mut command(&dir, line));
        assert!(code == 1 && error.contains("in use by another process"), "{line}: {error}");
    }
}

#[test]
fn a_mistyped_queue_name_gets_a_suggestion() {
    let (dir, _) = sample();
    assert_refused(&dir, "purge Jobs --yes", "did you mean \"jobs\"?");
    assert_refused(&dir, "redrive failed --to jbos", "did you mean \"jobs\"?");
    assert_refused(&dir, "peek other", "`inqueue list` shows the names");
    assert_eq!(run_json(&dir, "peek failed\r")[0]["body"], "a1");
}

#[test]
fn a_closed_pipe_is_not_an_error() {
    let (dir, _) = sample();
    for line in ["list", "peek jobs", "peek jobs --json", "verify", "purge jobs --yes"] {
        let (code, _, error) = outcome(command(&dir, line).stdout(closed_pipe()));
        assert_eq!((code, &*error), (0, ""), "{line}");
    }
    assert!(bodies(&dir, "jobs").is_empty());
    assert_eq!(outcome(command(&dir, "peek other").stderr(closed_pipe())).0, 1);
}

#[cfg(target_os = "linux")]
#[test]
fn output_that_cannot_be_saved_is_an_error() {
    let (dir, _) = sample();
    for line in ["peek jobs", "peek jobs --json"] {
        let full = fs::File::options().write(true).open("/dev/full").unwrap();
        assert_eq!(outcome(command(&dir, line).stdout(full)).0, 1);
    }
}
