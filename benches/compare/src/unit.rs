//! What a figure counts, and how it is written.

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Nanoseconds,
    Bytes,
}

impl Unit {
    /// Writes `value` in the largest multiple of the unit that it fills.
    pub fn show(self, mut value: f64) -> String {
        let (step, mut name, larger) = match self {
            Self::Nanoseconds => (1000.0, "ns", ["µs", "ms", "s"]),
            Self::Bytes => (1024.0, "B", ["KiB", "MiB", "GiB"]),
        };
        for next in larger {
            if value >= step {
                value /= step;
                name = next;
            }
        }
        format!("{} {name}", rounded(value))
    }
}

/// Writes `value` with about three significant digits and no trailing zeros.
pub fn rounded(value: f64) -> String {
    let scale = match value {
        ..10.0 => 100.0,
        ..100.0 => 10.0,
        _ => 1.0,
    };
    ((value * scale).round() / scale).to_string()
}
