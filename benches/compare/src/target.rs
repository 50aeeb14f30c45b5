//! How good a figure must be, and how good we aim for it to be.

use crate::row::Figures;
use crate::unit::{Unit, rounded};

#[derive(Clone, Copy)]
pub struct Target {
    pub scale: Scale,
    pub must: f64,
    pub aim: Option<f64>,
}

/// What a target's bounds apply to.
#[derive(Clone, Copy)]
pub enum Scale {
    /// Our figure divided by theirs, at most.
    Multiple,
    /// Their figure divided by ours, at least.
    Speedup,
    /// Our figure alone, at most.
    Absolute,
}

impl Target {
    /// At most `must` times the other figure.
    pub const fn within(must: f64, aim: f64) -> Self {
        Self { scale: Scale::Multiple, must, aim: Some(aim) }
    }

    /// At most `must` times the other figure, with no further aim.
    pub const fn ratio(must: f64) -> Self {
        Self { scale: Scale::Multiple, must, aim: None }
    }

    /// At least `must` times as fast as the other figure.
    pub const fn faster(must: f64, aim: f64) -> Self {
        Self { scale: Scale::Speedup, must, aim: Some(aim) }
    }

    /// At most `must` in the row's unit, whatever the other figure is.
    pub const fn at_most(must: f64, aim: Option<f64>) -> Self {
        Self { scale: Scale::Absolute, must, aim }
    }

    pub fn verdict(self, Figures { ours, theirs }: Figures) -> &'static str {
        let meets = |bound| match self.scale {
            Scale::Multiple => ours <= theirs * bound,
            Scale::Speedup => ours * bound <= theirs,
            Scale::Absolute => ours <= bound,
        };
        if self.aim.is_some_and(meets) {
            "meets aim"
        } else if meets(self.must) {
            "meets must"
        } else {
            "**misses**"
        }
    }
}

impl Scale {
    pub fn show(self, value: f64, unit: Unit) -> String {
        match self {
            Self::Multiple => format!("{}x", rounded(value)),
            Self::Speedup => format!("{}x faster", rounded(value)),
            Self::Absolute => unit.show(value),
        }
    }
}
