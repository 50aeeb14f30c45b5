//! Prints a section as a Markdown table, a row at a time, padded to read well in a terminal too.

use crate::row::{Figures, Row};
use crate::sections::Section;
use crate::target::Scale;
use crate::unit::Unit;

const HEADINGS: [&str; 8] =
    ["Case", "inqueue", "Against", "Its figure", "Ratio", "Must", "Aim", "Verdict"];

/// The columns from "Must" on are left out of a table that has no targets.
const COLUMNS_WITHOUT_TARGETS: usize = 5;

pub struct Table {
    widths: Vec<usize>,
}

impl Table {
    /// Prints the section's title and note, and the head of its table.
    pub fn start(section: &Section) -> Self {
        let widest = |width: fn(&Row) -> usize| section.rows.iter().map(width).max().unwrap_or(0);
        let (case, against) = (widest(|row| row.case.len()), widest(|row| row.against.len()));
        let mut widths = vec![case, 8, against, 10, 12, 10, 10, 10];
        if section.rows.iter().all(|row| row.target.is_none()) {
            widths.truncate(COLUMNS_WITHOUT_TARGETS);
        }

        println!("### {}\n\n{}\n", section.title, section.note);
        let table = Self { widths };
        table.line(HEADINGS.map(String::from));
        table.line(table.widths.iter().map(|&width| "-".repeat(width)));
        table
    }

    pub fn print(&self, row: &Row, figures: Figures) {
        let [must, aim, verdict] = match row.target {
            Some(target) => {
                let show = |bound| target.scale.show(bound, row.unit);
                let aim = target.aim.map(show).unwrap_or_default();
                [show(target.must), aim, target.verdict(figures).into()]
            }
            None => Default::default(),
        };
        self.line([
            row.case.clone(),
            row.unit.show(figures.ours),
            row.against.into(),
            if row.against.is_empty() { String::new() } else { row.unit.show(figures.theirs) },
            ratio(figures, row.unit),
            must,
            aim,
            verdict,
        ]);
    }

    fn line(&self, cells: impl IntoIterator<Item = String>) {
        for (cell, width) in cells.into_iter().zip(&self.widths) {
            print!("| {cell:width$} ");
        }
        println!("|");
    }
}

/// Our figure as a multiple of theirs, or the inverse when our time is under half of theirs.
fn ratio(Figures { ours, theirs }: Figures, unit: Unit) -> String {
    if ours == 0.0 || theirs == 0.0 {
        String::new()
    } else if unit == Unit::Nanoseconds && ours * 2.0 < theirs {
        Scale::Speedup.show(theirs / ours, unit)
    } else {
        Scale::Multiple.show(ours / theirs, unit)
    }
}
