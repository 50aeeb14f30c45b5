//! The command line.

use std::path::PathBuf;

pub const USAGE: &str = "\
usage: inqueue-compare [--chart PATH] [WORD]...

  WORD          measure only the rows whose section, case or peer contains one of the words
  --chart PATH  also draw the main figures as an SVG bar chart";

#[derive(Default)]
pub struct Options {
    pub help: bool,
    pub chart: Option<PathBuf>,
    /// In lower case.
    words: Vec<String>,
}

impl Options {
    pub fn parse(mut args: impl Iterator<Item = String>) -> Result<Self, String> {
        let mut options = Self::default();
        while let Some(arg) = args.next() {
            match arg.as_str() {
                "-h" | "--help" => options.help = true,
                "--chart" => {
                    options.chart = Some(args.next().ok_or("--chart needs a path")?.into())
                }
                _ if arg.starts_with('-') => {
                    return Err(format!("unknown option {arg}\n\n{USAGE}"));
                }
                _ => options.words.push(arg.to_lowercase()),
            }
        }
        Ok(options)
    }

    /// Whether the row with these labels should be measured.
    pub fn selects(&self, labels: &[&str]) -> bool {
        let text = labels.join("\n").to_lowercase();
        self.words.is_empty() || self.words.iter().any(|word| text.contains(word))
    }
}
