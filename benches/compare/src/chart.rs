//! Draws measured rows as an SVG bar chart, with a panel and a linear scale for each section.

use std::fmt::{self, Display, Formatter};

use crate::row::{Figures, Row};

const WIDTH: usize = 780;
const MARGIN: usize = 24;
const HEADER_HEIGHT: usize = 64;
const PANEL_TITLE_HEIGHT: usize = 40;
const PAIR_HEIGHT: usize = 42;
const BAR_HEIGHT: usize = 15;
const BARS_LEFT: usize = 230;
const LONGEST_BAR: f64 = 350.0;

// The chart brings its own background, so it reads the same on light and dark pages.
const BACKGROUND: &str = "#ffffff";
const BORDER: &str = "#d0d7de";
const TEXT: &str = "#1f2328";
const FAINT_TEXT: &str = "#59636e";
const OUR_BAR: &str = "#0969da";
const THEIR_BAR: &str = "#afb8c1";

const TITLE: &str = "Time to send, receive and delete a 64-byte message";
const SUBTITLE: &str = "Shorter is better. Each panel has its own scale. A channel has no delete.";

#[derive(Default)]
pub struct Chart<'a> {
    panels: Vec<Panel<'a>>,
}

struct Panel<'a> {
    title: &'a str,
    pairs: Vec<(&'a Row, Figures)>,
}

impl<'a> Chart<'a> {
    /// Adds a pair of bars, in a new panel if the last one has another title.
    pub fn add(&mut self, title: &'a str, row: &'a Row, figures: Figures) {
        match self.panels.last_mut() {
            Some(panel) if panel.title == title => panel.pairs.push((row, figures)),
            _ => self.panels.push(Panel { title, pairs: vec![(row, figures)] }),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.panels.is_empty()
    }
}

impl Display for Chart<'_> {
    fn fmt(&self, svg: &mut Formatter) -> fmt::Result {
        let height =
            HEADER_HEIGHT + self.panels.iter().map(Panel::height).sum::<usize>() + MARGIN / 2;
        writeln!(
            svg,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}"
     viewBox="0 0 {WIDTH} {height}" role="img"
     font-family="Helvetica, Arial, sans-serif" font-size="13">
<title>{TITLE}</title>
<rect width="{WIDTH}" height="{height}" rx="8" fill="{BACKGROUND}" stroke="{BORDER}"/>"#
        )?;
        heading(svg, 34, 17, TITLE)?;
        text(svg, MARGIN, 54, FAINT_TEXT, SUBTITLE)?;

        let mut top = HEADER_HEIGHT;
        for panel in &self.panels {
            panel.draw(svg, top)?;
            top += panel.height();
        }
        writeln!(svg, "</svg>")
    }
}

impl Panel<'_> {
    fn height(&self) -> usize {
        PANEL_TITLE_HEIGHT + self.pairs.len() * PAIR_HEIGHT
    }

    fn draw(&self, svg: &mut Formatter, top: usize) -> fmt::Result {
        heading(svg, top + 28, 14, self.title)?;
        let values = self.pairs.iter().flat_map(|(_, figures)| [figures.ours, figures.theirs]);
        let scale = LONGEST_BAR / values.fold(0.0, f64::max);

        for (index, (row, figures)) in self.pairs.iter().enumerate() {
            let top = top + PANEL_TITLE_HEIGHT + index * PAIR_HEIGHT;
            text(svg, MARGIN, top + BAR_HEIGHT + 5, TEXT, &row.case)?;
            for (y, name, value, fill, ink) in [
                (top, "inqueue", figures.ours, OUR_BAR, OUR_BAR),
                (top + BAR_HEIGHT + 2, row.against, figures.theirs, THEIR_BAR, FAINT_TEXT),
            ] {
                let length = (value * scale).ceil() as usize;
                let label = format!("{} {name}", row.unit.show(value));
                bar(svg, y, length, fill)?;
                text(svg, BARS_LEFT + length + 6, y + BAR_HEIGHT - 3, ink, &label)?;
            }
        }
        Ok(())
    }
}

fn bar(svg: &mut Formatter, y: usize, length: usize, fill: &str) -> fmt::Result {
    writeln!(
        svg,
        r#"<rect x="{BARS_LEFT}" y="{y}" width="{length}" height="{BAR_HEIGHT}" fill="{fill}"/>"#
    )
}

fn heading(svg: &mut Formatter, y: usize, size: usize, words: &str) -> fmt::Result {
    writeln!(svg, r#"<g font-size="{size}" font-weight="bold">"#)?;
    text(svg, MARGIN, y, TEXT, words)?;
    writeln!(svg, "</g>")
}

fn text(svg: &mut Formatter, x: usize, y: usize, fill: &str, words: &str) -> fmt::Result {
    let words = words.replace('&', "&amp;").replace('<', "&lt;");
    writeln!(svg, r#"<text x="{x}" y="{y}" fill="{fill}">{words}</text>"#)
}
