//! `serve --store` makes the same checks as the other commands before it changes a store.

use crate::support::*;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

/// Starts a server on `dir` and kills it. Returns its error if it did not start.
fn serve(dir: impl AsRef<Path>, options: &[&str]) -> Result<(), String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_inqueue"));
    command.args(["serve", "--port", "0", "--store"]).arg(dir.as_ref()).args(options);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let url = BufReader::new(child.stdout.take().unwrap()).lines().next();
    child.kill().unwrap();
    let stderr = child.wait_with_output().unwrap().stderr;
    url.map(drop).ok_or_else(|| String::from_utf8(stderr).unwrap())
}

#[test]
fn a_store_of_version_1_is_served_only_with_consent() {
    let dir = fixture("v1-plain");
    let (before, jobs) = (files(&dir), bodies(&dir, "jobs"));
    assert!(serve(&dir, &[]).unwrap_err().contains("format version 2"));
    assert!(files(&dir) == before);

    serve(&dir, &["--yes"]).unwrap();
    serve(&dir, &[]).unwrap();
    assert_eq!(bodies(&dir, "jobs"), jobs);
}

#[cfg(unix)]
#[test]
fn root_does_not_serve_another_users_store_but_may_create_one_in_their_directory() {
    if !rustix::process::geteuid().is_root() {
        return eprintln!("skipped: only root can give files away");
    }
    let give_away = |path: &Path| std::os::unix::fs::chown(path, Some(1234), None).unwrap();
    // As with a directory that is mounted into a container.
    let dir = tempdir().unwrap();
    give_away(dir.path());
    serve(&dir, &[]).unwrap();
    serve(&dir, &[]).unwrap();

    let before = files(&dir);
    before.keys().for_each(|path| give_away(path));
    assert!(serve(&dir, &[]).unwrap_err().contains("sudo -u '#1234'"));
    assert!(files(&dir) == before);
}
