//! Checksums every file under a directory, with a worker that grows with the backlog.
//!
//! ```text
//! cargo run --release --example work_queue -- [DIR]
//! cargo run --release --features durable --example work_queue -- --store STORE [DIR]
//! ```
//!
//! Each file gets a line as `sha256sum` writes it. The dead letters and the statistics follow as
//! comments, so `sha256sum --check` can read the whole output. A link to a file is followed, and
//! one to a directory is not. The exit status is 1 if DIR could not be searched in full.
//!
//! A terminal shows a progress bar. Ctrl-C stops cleanly, with the statistics so far and status
//! 130, and a second one stops at once.
//!
//! With `--store`, the queues are kept in the directory STORE. If the run is stopped or killed, the
//! same command resumes it, and repeats only the files that were in progress. A run that finishes
//! leaves the store empty.

use indicatif::{ProgressBar, ProgressStyle};
use inqueue::{Backoff, Broker, Error, Failure, Job, Limits, Message, Queue, Worker};
use sha2::{Digest, Sha256};
use std::ffi::OsString;
use std::io::{self, ErrorKind, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{self, ExitCode};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{env, fs};

const USAGE: &str = "usage: work_queue [--store STORE] [DIR]    (default DIR: the crate's src)";
const MAX_RECEIVES: u32 = 3;
const BACKOFF: Backoff = Backoff::exponential(Duration::from_millis(20), Duration::from_secs(1));
/// How soon a killed run's files come back. A heartbeat keeps a running job's file hidden.
const VISIBILITY_TIMEOUT: Duration = Duration::from_secs(3);
const INTERRUPTED: u8 = 130;

static CTRL_C: AtomicBool = AtomicBool::new(false);
static OUTPUT_ERROR: OnceLock<io::Error> = OnceLock::new();

type Result<T = (), E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

fn main() -> ExitCode {
    let mut args: Vec<_> = env::args_os().skip(1).collect();
    let option = args.windows(2).position(|pair| pair[0] == "--store");
    let store = option.and_then(|at| args.drain(at..at + 2).next_back()).map(PathBuf::from);
    let outcome = match &args[..] {
        [] => run(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), store),
        [flag] if flag == "-h" || flag == "--help" => {
            writeln!(io::stdout(), "{USAGE}").map_err(Into::into)
        }
        [root] if root != "--store" => run(root.as_ref(), store),
        _ => Err(USAGE.into()),
    };
    let Err(error) = outcome else {
        return if CTRL_C.load(Relaxed) { INTERRUPTED.into() } else { ExitCode::SUCCESS };
    };
    // A reader that has seen enough, such as `head`, is not a failure.
    if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let _ = writeln!(io::stderr(), "work_queue: {error}");
    ExitCode::FAILURE
}

fn run(root: &Path, store: Option<PathBuf>) -> Result {
    let is_dir =
        fs::metadata(root).map_err(|error| format!("cannot read {root:?}: {error}"))?.is_dir();

    let broker = store.map_or_else(|| Ok(Broker::new()), open)?;
    let queue = |name| broker.queue(name).limits(Limits::Relaxed);
    let bookmark =
        Bookmark::open(queue("bookmark").visibility_timeout(Duration::ZERO).build()?, root)?;
    let failed = queue("files-failed").build()?;
    let files = queue("files")
        .dead_letter_queue(&failed, MAX_RECEIVES)
        .visibility_timeout(VISIBILITY_TIMEOUT)
        .capacity(1000)
        .build()?;
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} files, {elapsed}")?;
    let left_over = files.peek(usize::MAX).len();
    let progress = ProgressBar::new(left_over as u64).with_style(style);

    // Shutting the queue down ends the search, stops the worker and tells the running jobs.
    let queue = files.clone();
    ctrlc::set_handler(move || match CTRL_C.swap(true, Relaxed) {
        false => queue.shutdown(),
        true => process::exit(INTERRUPTED.into()),
    })?;

    let (queue, bar) = (files.clone(), progress.clone());
    let worker = Worker::builder(&files)
        .autoscale(2..=8, 50)
        .backoff(BACKOFF)
        .spawn(move |job| work(job, &queue, &bar))?;

    let unsearched = search(root, is_dir, &files, &bookmark, &progress);
    files.close();
    worker.join()?;
    progress.finish_and_clear();
    if let Some(error) = OUTPUT_ERROR.get() {
        return Err(io::Error::new(error.kind(), error.to_string()).into());
    }

    let unsearched = unsearched?;
    report(&files, &failed)?;
    if !CTRL_C.load(Relaxed) {
        bookmark.queue.purge()?;
    }
    broker.close()?;
    if unsearched.is_empty() { Ok(()) } else { Err(unsearched.join("\n").into()) }
}

/// A send need not wait for the disk, since a power cut that lost it would lose the bookmark that
/// follows it too.
#[cfg(feature = "durable")]
fn open(store: PathBuf) -> Result<Broker> {
    Ok(Broker::builder().sync_sends(false).open(store)?)
}

#[cfg(not(feature = "durable"))]
fn open(_: PathBuf) -> Result<Broker> {
    Err("--store needs a build with `--features durable`".into())
}

/// How far the search has come, kept as the newest message of a queue.
struct Bookmark {
    queue: Queue,
    /// The root as it was given, and where that leads.
    search: [OsString; 2],
    /// The last file that an earlier run queued.
    passed: Option<PathBuf>,
}

impl Bookmark {
    fn open(queue: Queue, root: &Path) -> Result<Self> {
        let given: PathBuf = root.components().collect();
        let search = [given.into(), root.canonicalize()?.into()];
        let newest = queue.peek(usize::MAX).pop();
        match newest.map(|it| it.json::<([OsString; 2], OsString)>()).transpose()? {
            Some((other, _)) if other != search => {
                let [given, real] = other;
                Err(format!("the store is for an unfinished run on {given:?} ({real:?}); repeat that command, or name another store").into())
            }
            mark => Ok(Self { queue, search, passed: mark.map(|(_, file)| file.into()) }),
        }
    }

    /// Adds the new mark before it removes the old, so that a kill always leaves one.
    fn set(&self, file: &Path) -> Result {
        let old = self.queue.receive_batch(10)?;
        self.queue.send(Message::json(&(&self.search, file.as_os_str()))?)?;
        Ok(self.queue.delete_batch(&old)?)
    }
}

/// Queues all but the directories under `root`, in order of path, from the bookmark on. Returns
/// what it could not search, and why.
fn search(
    root: &Path,
    is_dir: bool,
    files: &Queue,
    bookmark: &Bookmark,
    progress: &ProgressBar,
) -> Result<Vec<String>> {
    let mut unsearched = Vec::new();
    let mut pending = vec![(root.to_owned(), is_dir)];
    while let Some((path, is_dir)) = pending.pop() {
        if !is_dir {
            if bookmark.passed.as_ref().is_some_and(|passed| path <= *passed) {
                continue;
            }
            // As an `OsStr`, a name that is not UTF-8 survives the trip through JSON.
            let message = Message::json(path.as_os_str())?;
            progress.inc_length(1);
            match files.send_wait(message, Duration::MAX) {
                Err(Error::Closed { .. }) => break,
                sent => sent?,
            };
            bookmark.set(&path)?;
        } else if let Err(error) = list(&path, &mut pending) {
            unsearched.push(format!("cannot search {path:?}: {error}"));
        }
    }
    Ok(unsearched)
}

fn list(dir: &Path, pending: &mut Vec<(PathBuf, bool)>) -> io::Result<()> {
    let mut entries = fs::read_dir(dir)?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_cached_key(fs::DirEntry::file_name);
    for entry in entries.iter().rev() {
        pending.push((entry.path(), entry.file_type().is_ok_and(|kind| kind.is_dir())));
    }
    Ok(())
}

/// The worker deletes the message if this succeeds, and otherwise retries it or dead-letters it.
fn work(job: &Job, files: &Queue, progress: &ProgressBar) -> Result<(), Failure> {
    let path = PathBuf::from(job.json::<OsString>().map_err(Failure::permanent)?);
    let sum = checksum(&path, job);
    if sum.as_ref().err().is_none_or(|e| e.is_permanent() || job.receive_count() == MAX_RECEIVES) {
        progress.inc(1);
    }
    let line = checksum_line(&sum?, &path);
    let print = || io::stdout().write_all(&line);
    // With nowhere to write, there is no point in going on.
    if let Err(error) = if io::stdout().is_terminal() { progress.suspend(print) } else { print() } {
        let error = OUTPUT_ERROR.get_or_init(|| error);
        files.shutdown();
        return Err(io::Error::from(error.kind()).into());
    }
    Ok(())
}

/// The file's SHA-256, in hex.
fn checksum(path: &Path, job: &Job) -> Result<String, Failure> {
    // Opening a named pipe would block, and a device may never end.
    match fs::metadata(path)? {
        target if target.is_file() => {}
        target if target.is_dir() => return Err(Failure::permanent("a link to a directory")),
        _ => return Err(Failure::permanent("not a regular file")),
    }
    let mut file = fs::File::open(path)?;
    let mut hasher = Sha256::new();
    let mut buffer = [0; 64 * 1024];
    loop {
        job.check()?;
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
        let reason = letter.dead_letter_reason().unwrap_or_default();
        writeln!(out, "#   {:?}: {reason}", letter.json::<OsString>()?)?;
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
