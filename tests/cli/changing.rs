//! `redrive`, `remove` and `purge`.

use crate::support::*;
use inqueue::Dedup;

#[test]
fn redrive_moves_all_dead_letters_or_the_chosen_ones() {
    let (dir, ids) = sample();
    assert_eq!(run(&dir, &format!("redrive failed {}", ids[2])), "moved 1 message\n");
    assert_eq!(run_json(&dir, "redrive failed --group b"), json!({"moved": 1, "left": 0}));
    assert_eq!(bodies(&dir, "failed"), ["a1"]);
    assert_eq!(run(&dir, "redrive failed"), "moved 1 message\n");
    assert_eq!(run(&dir, "redrive failed"), "moved 0 messages\n");
    assert_eq!(bodies(&dir, "jobs")[3..], ["a2", "b1", "a1"]);
}

#[test]
fn redrive_takes_a_message_from_the_middle_of_a_fifo_group() {
    let (dir, ids) = store_with(|broker| {
        let failed = broker.fifo_queue("failed.fifo").build().unwrap();
        let jobs = broker.fifo_queue("jobs.fifo").dedup(Dedup::ByContent);
        let jobs = jobs.dead_letter_queue(&failed, 1).build().unwrap();
        ["1", "2", "3"].map(|body| {
            let id = jobs.send("g", body).unwrap().id();
            jobs.dead_letter(jobs.receive().unwrap().unwrap(), "no").unwrap();
            id
        })
    });
    run(&dir, &format!("redrive failed.fifo {}", ids[1]));
    assert_eq!(bodies(&dir, "jobs.fifo"), ["2"]);
    assert_eq!(bodies(&dir, "failed.fifo"), ["1", "3"]);
}

#[test]
fn a_redrive_that_leaves_messages_fails_and_says_why() {
    let (dir, _) = sample();
    let (code, report, error) = outcome(&mut command(&dir, "redrive jobs"));
    assert_eq!((code, &*report), (1, "moved 0 messages, and left 3\n"));
    assert!(error.contains("name one with --to"), "{error}");

    let (code, report, error) = outcome(&mut command(&dir, "redrive jobs --to failed"));
    assert_eq!((code, &*report), (1, "moved 1 message, and left 2\n"));
    assert!(error.contains("delayed or in flight"), "{error}");
    assert_eq!(bodies(&dir, "failed"), ["a1", "b1", "a2", "waiting"]);
    assert_eq!(outcome(command(&dir, "redrive jobs").stdout(closed_pipe())).0, 1);
}

#[test]
fn remove_deletes_only_the_chosen_messages() {
    let (dir, ids) = sample();
    let twice = format!("remove failed {0} {0} --yes", ids[1]);
    assert_eq!(run_json(&dir, &twice), json!({"removed": 1}));
    assert_eq!(bodies(&dir, "failed"), ["a1", "a2"]);
    assert_eq!(run(&dir, "remove failed --group b -y"), "removed 0 messages\n");
    assert_eq!(run(&dir, "remove failed --group a -y"), "removed 2 messages\n");
    assert_eq!(bodies(&dir, "jobs").len(), 3);
}

#[test]
fn remove_deletes_nothing_unless_every_id_is_in_the_queue() {
    let (dir, [id, ..]) = sample();
    let unknown = "00000000-0000-4000-8000-000000000000";
    assert_refused(&dir, "remove failed --yes", "required");
    assert_refused(&dir, "remove failed 12 --yes", "expected a UUID");
    assert_refused(&dir, &format!("remove failed {id} {unknown} --yes"), unknown);
    assert_refused(&dir, &format!("remove jobs {id} --yes"), "it is in \"failed\"");
}

#[test]
fn purge_empties_one_queue_and_keeps_its_settings() {
    let (dir, _) = sample();
    assert_eq!(run(&dir, "purge jobs --yes"), "removed 3 messages\n");
    assert_eq!((bodies(&dir, "jobs").len(), bodies(&dir, "failed").len()), (0, 3));
    assert_eq!(run_json(&dir, "list")[1]["max_receives"], 3);
}

#[test]
fn without_a_terminal_nothing_is_deleted_unless_told_yes() {
    let (dir, [id, ..]) = sample();
    assert_refused(&dir, "purge jobs", "add --yes");
    assert_refused(&dir, &format!("remove failed {id}"), "add --yes");
}

#[test]
fn a_store_of_version_1_is_converted_only_with_consent() {
    let dir = fixture("v1-plain");
    assert_refused(&dir, "redrive failed", "format version 2");
    assert_refused(&dir, "purge job --yes", "did you mean");
    assert_eq!(run(&dir, "redrive failed --yes"), "moved 1 message\n");
    assert_eq!(bodies(&dir, "jobs").last().unwrap(), "dead");
    assert_eq!(bodies(&dir, "orders.fifo").len(), 8);
}

#[cfg(unix)]
#[test]
fn root_may_look_at_another_users_store_but_not_change_it() {
    if !rustix::process::geteuid().is_root() {
        return eprintln!("skipped: only root can give files away");
    }
    let (dir, _) = sample();
    files(&dir).keys().for_each(|path| std::os::unix::fs::chown(path, Some(1234), None).unwrap());
    assert_eq!(run_json(&dir, "list")[0]["visible"], 3);
    assert_refused(&dir, "redrive failed --yes", "sudo -u '#1234'");
}
