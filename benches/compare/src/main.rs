//! Measures inqueue beside a channel and other in-process queues, and prints Markdown tables.
//!
//! To add measurements, write a module under `sections` that returns rows and list it there.

mod chart;
mod heap;
mod message_kind;
mod options;
mod peers;
mod row;
mod sections;
mod table;
mod target;
mod timing;
mod transport;
mod unit;
#[path = "../../workloads/mod.rs"]
mod workloads;

use std::process::ExitCode;
use std::{env, fs};

use chart::Chart;
use options::{Options, USAGE};
use table::Table;

fn main() -> ExitCode {
    #[cfg(feature = "server")]
    peers::server::serve_if_child();
    #[cfg(feature = "durable")]
    sections::disk_backlog::fill_if_child();
    let outcome = Options::parse(env::args().skip(1)).and_then(|options| run(&options));
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(message) => {
            eprintln!("error: {message}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> Result<(), String> {
    if options.help {
        println!("{USAGE}");
        return Ok(());
    }
    if cfg!(debug_assertions) {
        eprintln!(
            "warning: this is a debug build, and the targets are for one made with --release"
        );
    }

    let mut sections = sections::all();
    for section in &mut sections {
        section.rows.retain(|row| options.selects(&[section.title, &row.case, row.against]));
    }
    sections.retain(|section| !section.rows.is_empty());
    if sections.is_empty() {
        return Err("no row contains any of those words".into());
    }

    let mut chart = Chart::default();
    for section in &sections {
        let table = Table::start(section);
        for row in &section.rows {
            heap::coalesce();
            let figures = row.measure();
            table.print(row, figures);
            if row.charted {
                chart.add(section.title, row, figures);
            }
        }
        println!();
    }

    match &options.chart {
        Some(_) if chart.is_empty() => Err("none of those rows belongs in the chart".into()),
        Some(path) => fs::write(path, chart.to_string())
            .map_err(|error| format!("cannot write {}: {error}", path.display())),
        None => Ok(()),
    }
}
