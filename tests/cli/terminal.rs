//! The questions that the program asks on a terminal.

use crate::support::*;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use std::io::Write;

/// Runs a command on whose terminal `typed` has been typed.
fn answer(dir: &TempDir, line: &str, typed: &str) -> (i32, String, String) {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let mut keyboard = fs::File::from(openpt(flags).unwrap());
    unlockpt(&keyboard).unwrap();
    let terminal = ioctl_tiocgptpeer(&keyboard, flags).unwrap();
    keyboard.write_all(typed.as_bytes()).unwrap();
    outcome(command(dir, line).stdin(terminal))
}

#[test]
fn only_a_yes_goes_ahead() {
    let (dir, _) = sample();
    let before = files(&dir);
    // The last is Ctrl-D.
    for typed in ["\n", "n\n", "yesterday\n", "\x04"] {
        let (code, _, question) = answer(&dir, "purge jobs", typed);
        assert!(question.starts_with("Permanently delete 3 messages from \"jobs\"? [y/N] "));
        assert!(code == 1 && files(&dir) == before);
    }
    assert_eq!(answer(&dir, "purge jobs", "y\n").1, "removed 3 messages\n");
    assert_eq!(answer(&dir, "remove failed --group a", " Yes \n").1, "removed 2 messages\n");
}
