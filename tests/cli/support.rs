//! What the tests share.

pub use inqueue::{Broker, Message, MessageId};
pub use serde_json::{Value, json};
use std::collections::BTreeMap;
pub use std::fs;
use std::path::Path;
use std::process::{Command, Output, Stdio};
pub use std::time::Duration;
pub use tempfile::{TempDir, tempdir};

/// Builds `inqueue SUBCOMMAND DIR ARGUMENTS...` from a line that leaves out the directory.
pub fn command(dir: impl AsRef<Path>, line: &str) -> Command {
    let mut words = line.split(' ');
    let mut command = Command::new(env!("CARGO_BIN_EXE_inqueue"));
    command.args(words.next()).arg(dir.as_ref()).args(words).stdin(Stdio::null());
    command
}

/// Runs a command, and returns its exit code, standard output and standard error.
pub fn outcome(command: &mut Command) -> (i32, String, String) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    (status.code().unwrap(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
}

/// Returns the output of a command that must succeed.
#[track_caller]
pub fn run(dir: impl AsRef<Path>, line: &str) -> String {
    let (code, stdout, stderr) = outcome(&mut command(dir, line));
    assert_eq!(code, 0, "{line}: {stderr}");
    stdout
}

#[track_caller]
pub fn run_json(dir: impl AsRef<Path>, line: &str) -> Value {
    serde_json::from_str(&run(dir, &format!("{line} --json"))).unwrap()
}

/// Checks that a command fails with an error that contains `cause`, and changes no file.
#[track_caller]
pub fn assert_refused(dir: impl AsRef<Path>, line: &str, cause: &str) {
    let before = files(&dir);
    let (code, _, stderr) = outcome(&mut command(&dir, line));
    assert!(matches!(code, 1 | 2) && stderr.contains(cause), "{line}: {code}: {stderr}");
    assert!(files(&dir) == before, "{line} changed the store");
}

pub const EVERY_COMMAND: [&str; 7] = [
    "list",
    "peek jobs",
    "redrive failed --yes",
    "remove jobs --group a --yes",
    "purge jobs --yes",
    "verify",
    "salvage --yes",
];

pub fn files(dir: impl AsRef<Path>) -> BTreeMap<std::path::PathBuf, Vec<u8>> {
    let paths = fs::read_dir(dir).into_iter().flatten().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

/// Copies a store that was written in format version 1.
pub fn fixture(name: &str) -> TempDir {
    let dir = tempdir().unwrap();
    let home = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/durable/fixtures");
    for (path, bytes) in files(home.join(name)) {
        fs::write(dir.path().join(path.file_name().unwrap()), bytes).unwrap();
    }
    dir
}

/// Creates a store with small files, and has `fill` put something in it.
pub fn store_with<T>(fill: impl FnOnce(&Broker) -> T) -> (TempDir, T) {
    let dir = tempdir().unwrap();
    let broker = Broker::builder().segment_size(1 << 14).sync_sends(false).open(&dir).unwrap();
    let value = fill(&broker);
    broker.close().unwrap();
    (dir, value)
}

/// A store whose `jobs` has a message in each state, and whose `failed` has three dead letters.
/// It also returns the ids of those.
pub fn sample() -> (TempDir, [MessageId; 3]) {
    store_with(|broker| {
        let failed = broker.queue("failed").build().unwrap();
        let jobs = broker.queue("jobs").visibility_timeout(Duration::from_secs(3600));
        let jobs = jobs.dead_letter_queue(&failed, 3).build().unwrap();
        let ids = [("a", "a1"), ("b", "b1"), ("a", "a2")].map(|(group, body)| {
            let id = jobs.send(Message::new(body).group(group)).unwrap().id();
            jobs.dead_letter(jobs.receive().unwrap().unwrap(), "no address").unwrap();
            id
        });
        jobs.send_batch(["running", "waiting"]).unwrap();
        jobs.receive().unwrap().unwrap();
        jobs.send(Message::new("later").delay(Duration::from_secs(900))).unwrap();
        ids
    })
}

/// Returns a queue's bodies, as the library reads them.
pub fn bodies(dir: impl AsRef<Path>, queue: &str) -> Vec<String> {
    let queue = Broker::open_read_only(dir).unwrap().get(queue).unwrap();
    queue.scan().map(|it| String::from_utf8_lossy(it.unwrap().body()).into()).collect()
}

/// Returns one field of each object in an array.
pub fn column(array: &Value, field: &str) -> Value {
    array.as_array().unwrap().iter().map(|it| it[field].clone()).collect()
}

/// A pipe that nothing reads.
pub fn closed_pipe() -> Stdio {
    std::io::pipe().unwrap().1.into()
}
