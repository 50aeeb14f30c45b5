//! What a handler made of each of its jobs.

use super::failure::Failure;

#[derive(Clone)]
pub(crate) enum Outcome {
    Done,
    Failed(Failure),
    Untried,
}

/// What a handler returns.
pub(crate) trait Reply {
    /// Adds exactly `count` outcomes, one for each job that the handler was given.
    fn unpack(self, count: usize, outcomes: &mut Vec<Outcome>);
}

impl From<Result<(), Failure>> for Outcome {
    #[inline]
    fn from(result: Result<(), Failure>) -> Self {
        result.map_or_else(Self::Failed, |()| Self::Done)
    }
}

impl Reply for Outcome {
    #[inline]
    fn unpack(self, count: usize, outcomes: &mut Vec<Outcome>) {
        if count == 1 {
            outcomes.push(self);
        } else {
            outcomes.resize(outcomes.len() + count, self);
        }
    }
}

impl Reply for Result<(), Failure> {
    #[inline]
    fn unpack(self, count: usize, outcomes: &mut Vec<Outcome>) {
        Outcome::from(self).unpack(count, outcomes);
    }
}

impl Reply for Result<Vec<Result<(), Failure>>, Failure> {
    fn unpack(self, count: usize, outcomes: &mut Vec<Outcome>) {
        match self {
            Ok(results)
                if results.len() == count
                    || (results.len() < count && results.last().is_some_and(Result::is_err)) =>
            {
                let end = outcomes.len() + count;
                outcomes.extend(results.into_iter().map(Outcome::from));
                outcomes.resize(end, Outcome::Untried);
            }
            Ok(results) => {
                let failure = Failure::new(format_args!(
                    "the handler returned {} results for {count} jobs; return one for each, or \
                     stop at a failure",
                    results.len()
                ));
                Outcome::Failed(failure).unpack(count, outcomes);
            }
            Err(failure) => Outcome::Failed(failure).unpack(count, outcomes),
        }
    }
}
