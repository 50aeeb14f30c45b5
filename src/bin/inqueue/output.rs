//! Printing results as text or JSON. Results go to standard output, and all else to standard error.

use crate::escape;
use serde::Serialize;
use std::io::{self, BufWriter, StdoutLock, Write};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use tabwriter::TabWriter;

/// Prints a line to standard error. There is nowhere to report a failure to do so.
pub fn note(line: &str) {
    _ = writeln!(io::stderr(), "{}", escape::line(line));
}

#[derive(Clone, Copy, clap::Args)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl Format {
    /// Prints a command's result, as `value` or as `lines`.
    pub fn print(
        self,
        value: &impl Serialize,
        lines: impl IntoIterator<Item = String>,
    ) -> io::Result<()> {
        let mut out = io::stdout().lock();
        if self.json {
            return writeln!(out, "{}", to_json(value)?);
        }
        lines.into_iter().try_for_each(|line| writeln!(out, "{}", escape::line(&line)))
    }

    /// Prints items as they come: as a JSON array, or as a table that has the `cells` of each.
    pub fn print_all<T: Serialize>(
        self,
        items: impl Iterator<Item = T>,
        headings: &[&str],
        cells: impl Fn(&T) -> Vec<String>,
    ) -> io::Result<()> {
        if !self.json {
            let headings = headings.iter().map(ToString::to_string).collect();
            return print_table([headings].into_iter().chain(items.map(|item| cells(&item))));
        }
        let (mut out, mut separator) = (buffered_stdout(), "");
        write!(out, "[")?;
        for item in items {
            write!(out, "{separator}{}", to_json(&item)?)?;
            separator = ",\n";
        }
        writeln!(out, "]")?;
        out.flush()
    }
}

/// Prints rows of cells, which must have been escaped, in aligned columns.
pub fn print_table(rows: impl IntoIterator<Item = Vec<String>>) -> io::Result<()> {
    /// How many rows are held in memory and aligned together.
    const PAGE: usize = 10_000;
    let mut out = buffered_stdout();
    let mut table = TabWriter::new(&mut out);
    for (index, row) in rows.into_iter().enumerate() {
        writeln!(table, "{}", row.join("\t"))?;
        if (index + 1) % PAGE == 0 {
            table.flush()?;
        }
    }
    // Flushing a `TabWriter` does not flush the writer below it.
    table.flush()?;
    out.flush()
}

fn buffered_stdout() -> BufWriter<StdoutLock<'static>> {
    BufWriter::new(io::stdout().lock())
}

fn to_json(value: &impl Serialize) -> io::Result<String> {
    Ok(escape::json(&serde_json::to_string(value)?))
}

/// The cell for a value that may be absent.
pub fn cell(value: Option<impl AsRef<[u8]>>) -> String {
    value.map_or_else(|| "-".into(), escape::bytes)
}

/// Returns "1 message", "2 messages" and so on.
pub fn messages(count: usize) -> String {
    format!("{count} message{}", if count == 1 { "" } else { "s" })
}

/// Formats a time in UTC, within the years that RFC 3339 and `humantime` can express.
pub fn timestamp(time: SystemTime) -> String {
    let end_of_9999 = UNIX_EPOCH + Duration::from_secs(253_402_300_799);
    humantime::format_rfc3339_millis(time.clamp(UNIX_EPOCH, end_of_9999)).to_string()
}
