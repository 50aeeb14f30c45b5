//! `verify` and `salvage`, and the other commands on a damaged store.

use crate::support::*;

/// A store whose `jobs` has three messages. The body of the second, whose id it returns, is damaged.
fn damaged() -> (TempDir, MessageId) {
    let (dir, sent) = store_with(|broker| {
        let jobs = broker.queue("jobs").build().unwrap();
        let sent = ["first", "a victim", "last"].map(|body| jobs.send(body).unwrap());
        // Opening checks all of the newest segments, so these must be in an older one.
        let filler = broker.queue("filler").build().unwrap();
        (0..8).for_each(|_| _ = filler.send(vec![0; 10_000]).unwrap());
        sent
    });
    damage(&dir, "victim");
    (dir, sent[1].id())
}

/// Changes a bit where `text` first occurs in each file.
fn damage(dir: &TempDir, text: &str) {
    for (path, mut bytes) in files(dir) {
        if let Some(at) = bytes.windows(text.len()).position(|it| it == text.as_bytes()) {
            bytes[at] ^= 1;
            fs::write(path, bytes).unwrap();
        }
    }
}

#[test]
fn verify_names_the_damage_and_fails() {
    let (dir, _) = damaged();
    assert_refused(&dir, "verify", "is damaged at offset");
    let (code, report, _) = outcome(&mut command(&dir, "verify --json"));
    let report: Value = serde_json::from_str(&report).unwrap();
    assert_eq!((code, &report["intact"]), (1, &json!(false)));
    assert!(fs::exists(report["damage"]["file"].as_str().unwrap()).unwrap());
    assert_eq!(outcome(command(&dir, "verify --json").stdout(closed_pipe())).0, 1);
}

#[test]
fn peek_shows_the_readable_messages_and_fails() {
    let (dir, _) = damaged();
    let (code, messages, error) = outcome(&mut command(&dir, "peek jobs --json"));
    assert!(code == 1 && error.contains("damaged"), "{error}");
    assert_eq!(column(&serde_json::from_str(&messages).unwrap(), "body"), json!(["first", "last"]));
}

#[test]
fn a_damaged_message_can_be_removed() {
    let (dir, id) = damaged();
    assert_eq!(run(&dir, &format!("remove jobs {id} --yes")), "removed 1 message\n");
    assert_eq!(bodies(&dir, "jobs"), ["first", "last"]);
}

#[test]
fn salvage_asks_first_and_reports_what_was_lost() {
    let (dir, _) = damaged();
    assert_refused(&dir, "salvage", "add --yes");
    let report = run_json(&dir, "salvage --yes");
    assert_eq!(report["messages"], 8 + 2);
    assert!(report["losses"][0]["end"].as_u64() > report["losses"][0]["start"].as_u64());
    assert_eq!(run(&dir, "verify"), "the store is intact\n");
    assert_eq!(bodies(&dir, "jobs"), ["first", "last"]);
}

#[test]
fn salvage_lists_the_payloads_of_lost_messages() {
    let store = inqueue::MemoryStore::new();
    let (dir, _) = store_with(|broker| {
        let payloads = inqueue::Payloads::new(store.clone()).threshold(0);
        payloads.attach(broker.queue("jobs").build().unwrap()).send("a victim").unwrap()
    });
    damage(&dir, "s3BucketName");
    assert_eq!(run_json(&dir, "salvage --yes")["payloads"], json!([store.keys()[0].as_str()]));
}
