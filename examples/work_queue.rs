//! Checksums every file under a directory, on several threads that share a queue.
//!
//! ```text
//! cargo run --release --example work_queue -- [DIR]
//! ```
//!
//! Each file gets a line as `sha256sum` writes it. The dead letters and the statistics follow as
//! comments, so `sha256sum --check` can read the whole output. A link to a file is followed, and
//! one to a directory is not. The exit status is 1 if DIR could not be searched in full.

use inqueue::{Delivery, Error, Message, Queue};
use sha2::{Digest, Sha256};
use std::ffi::OsString;
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;
use std::{env, fs, thread};

const USAGE: &str = "usage: work_queue [DIR]    (default: the crate's src)";
const WORKERS: usize = 4;
const MAX_RECEIVES: u32 = 3;
const LONG_POLL: Duration = Duration::from_secs(20);
const BACKOFF: Duration = Duration::from_millis(20);

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

fn main() -> ExitCode {
    let outcome = match &env::args_os().skip(1).collect::<Vec<_>>()[..] {
        [] => run(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src")),
        [flag] if flag == "-h" || flag == "--help" => {
            writeln!(io::stdout(), "{USAGE}").map_err(Into::into)
        }
        [root] => run(root.as_ref()),
        _ => Err(USAGE.into()),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    // A reader that has seen enough, such as `head`, is not a failure.
    if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let _ = writeln!(io::stderr(), "work_queue: {error}");
    ExitCode::FAILURE
}

fn run(root: &Path) -> Result {
    let is_dir =
        fs::metadata(root).map_err(|error| format!("cannot read {root:?}: {error}"))?.is_dir();

    let failed = Queue::new("files-failed")?;
    let files = Queue::builder("files")
        // The longest that SQS allows, so that a huge file is not handed to a second worker.
        .visibility_timeout(Duration::from_secs(12 * 3600))
        .dead_letter_queue(&failed, MAX_RECEIVES)
        .capacity(1000)
        .build()?;

    let unsearched = thread::scope(|scope| {
        // A worker that cannot go on stops the others, and the search.
        let worker = || work(&files).inspect_err(|_| files.shutdown());
        let workers: Vec<_> = (0..WORKERS).map(|_| scope.spawn(worker)).collect();
        let unsearched = search(root, is_dir, &files);
        files.close();
        for worker in workers {
            worker.join().map_err(|_| "a worker panicked")??;
        }
        unsearched
    })?;

    report(&files, &failed)?;
    if unsearched.is_empty() { Ok(()) } else { Err(unsearched.join("\n").into()) }
}

/// Queues all but the directories under `root`. Returns what it could not search, and why.
fn search(root: &Path, is_dir: bool, files: &Queue) -> Result<Vec<String>> {
    let mut unsearched = Vec::new();
    let mut pending = vec![(root.to_owned(), is_dir)];
    while let Some((path, is_dir)) = pending.pop() {
        if !is_dir {
            // As an `OsStr`, a name that is not UTF-8 survives the trip through JSON.
            files.send_wait(Message::json(path.as_os_str())?, Duration::MAX)?;
        } else if let Err(error) = list(&path, &mut pending) {
            unsearched.push(format!("cannot search {path:?}: {error}"));
        }
    }
    Ok(unsearched)
}

fn list(dir: &Path, pending: &mut Vec<(PathBuf, bool)>) -> io::Result<()> {
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        pending.push((entry.path(), entry.file_type().is_ok_and(|kind| kind.is_dir())));
    }
    Ok(())
}

/// Takes files until the queue is closed and drained.
fn work(files: &Queue) -> Result {
    loop {
        let job = match files.receive_wait(LONG_POLL) {
            Ok(Some(job)) => job,
            Ok(None) => continue,
            Err(Error::Closed { .. }) => return Ok(()),
            Err(error) => return Err(error.into()),
        };
        let path = path_of(&job)?;
        match checksum(&path) {
            Ok(sum) => {
                io::stdout().write_all(&checksum_line(&sum, &path))?;
                files.delete(&job)?;
            }
            Err(_) if job.receive_count() < MAX_RECEIVES => {
                files.change_visibility(&job, BACKOFF * job.receive_count())?;
            }
            // The next receive would move it anyway, but without the reason.
            Err(error) => files.dead_letter(&job, error)?,
        }
    }
}

fn path_of(job: &Delivery) -> inqueue::Result<PathBuf> {
    job.json::<OsString>().map(PathBuf::from)
}

/// The file's SHA-256, in hex.
fn checksum(path: &Path) -> io::Result<String> {
    // Opening a named pipe would block, and a device may never end.
    match fs::metadata(path)? {
        target if target.is_file() => {}
        target if target.is_dir() => return Err(io::Error::other("a link to a directory")),
        _ => return Err(io::Error::other("not a regular file")),
    }
    let mut file = fs::File::open(path)?;
    let mut hasher = Sha256::new();
    let mut buffer = [0; 64 * 1024];
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect()),
            length => hasher.update(&buffer[..length]),
        }
    }
}

/// As in `sha256sum`, a line whose name needs escapes starts with a backslash.
fn checksum_line(sum: &str, path: &Path) -> Vec<u8> {
    let raw = path.as_os_str().as_encoded_bytes();
    let mut name = Vec::new();
    for &byte in raw {
        match byte {
            b'\\' | b'\n' | b'\r' => name.extend(byte.escape_ascii()),
            _ => name.push(byte),
        }
    }
    let mark = if name == raw { "" } else { "\\" };
    [mark.as_bytes(), sum.as_bytes(), b"  ", &name, b"\n"].concat()
}

fn report(files: &Queue, failed: &Queue) -> Result {
    let mut out = io::stdout().lock();
    writeln!(out, "# dead letters: {}", failed.stats().visible)?;
    while let Some(letter) = failed.receive()? {
        let reason = letter.dead_letter_reason().unwrap_or("timed out");
        writeln!(out, "#   {:?}: {reason}", path_of(&letter)?)?;
        failed.delete(&letter)?;
    }
    let inqueue::Stats { sent, received, deleted, dead_lettered, visible, in_flight, .. } =
        files.stats();
    writeln!(
        out,
        "# statistics: {sent} sent, {received} received, {deleted} deleted, \
         {dead_lettered} dead-lettered, {visible} visible, {in_flight} in flight"
    )?;
    Ok(())
}
