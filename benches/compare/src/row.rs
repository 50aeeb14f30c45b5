//! One line of a table: what to measure, against what, and how good it has to be.

use crate::target::Target;
use crate::timing;
use crate::unit::Unit;
use crate::workloads::Workload;

/// What a row measured, in its unit. Less is better.
#[derive(Clone, Copy)]
pub struct Figures {
    pub ours: f64,
    pub theirs: f64,
}

/// A measurement that has not been made yet, so a row that is filtered out costs nothing.
pub struct Row {
    pub case: String,
    pub against: &'static str,
    pub unit: Unit,
    pub target: Option<Target>,
    pub charted: bool,
    measure: Box<dyn Fn() -> Figures>,
}

impl Row {
    pub fn new(
        case: impl Into<String>,
        against: &'static str,
        unit: Unit,
        measure: impl Fn() -> Figures + 'static,
    ) -> Self {
        let (case, measure) = (case.into(), Box::new(measure));
        Self { case, against, unit, target: None, charted: false, measure }
    }

    /// A row that times two workloads in alternating rounds.
    pub fn compare(
        case: &str,
        ours: impl Fn() -> Workload + 'static,
        against: &'static str,
        theirs: impl Fn() -> Workload + 'static,
    ) -> Self {
        Self::new(case, against, Unit::Nanoseconds, move || timing::compare(ours(), theirs()))
    }

    pub fn target(self, target: Target) -> Self {
        Self { target: Some(target), ..self }
    }

    /// Puts the row in the chart, where the rows of a section share one scale.
    pub fn charted(self) -> Self {
        Self { charted: true, ..self }
    }

    pub fn measure(&self) -> Figures {
        (self.measure)()
    }
}
