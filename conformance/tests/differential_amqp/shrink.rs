//! Cuts a sequence that shows a mismatch down to the steps that matter.

use std::time::{Duration, Instant};

use crate::case::{Brokers, Outcome};
use crate::deliberate::COUNTS_LAG;

const DEFAULT_BUDGET_SECONDS: u64 = 45;
/// Attempts wait only briefly for the brokers to agree. The result is checked with the full
/// timeout.
const ATTEMPT_TIMEOUT: Duration = Duration::from_millis(150);

pub fn shrink(brokers: &Brokers, original: Outcome) -> Outcome {
    let budget = crate::setting("LEBRE_SHRINK_SECONDS", DEFAULT_BUDGET_SECONDS);
    if budget == 0 {
        return original;
    }
    let deadline = Instant::now() + Duration::from_secs(budget);
    let mut steps = original.steps.clone();
    let mut chunk = steps.len().div_ceil(2);
    while chunk > 0 {
        // Steps are removed from the end first, so that a step goes before those that it depends on
        // are tried.
        let mut end = steps.len() - 1;
        while end > 0 && Instant::now() < deadline {
            let start = end.saturating_sub(chunk);
            let trial = brokers.replay(&[&steps[..start], &steps[end..]].concat(), ATTEMPT_TIMEOUT);
            if trial.is_mismatch() {
                steps = trial.steps;
            }
            end = start.min(steps.len() - 1);
        }
        chunk /= 2;
    }
    let shrunk = brokers.replay(&steps, COUNTS_LAG);
    if shrunk.is_mismatch() { shrunk } else { original }
}
