//! Cuts a sequence that shows a mismatch down to the steps that matter.

use std::time::{Duration, Instant};

use crate::case::{Brokers, Outcome};
use crate::deliberate::COUNTS_LAG;

const BUDGET: Duration = Duration::from_secs(45);
/// Trials wait only briefly for the brokers to agree. The result is checked with full patience.
const TRIAL_PATIENCE: Duration = Duration::from_millis(150);

pub fn shrink(brokers: &Brokers, original: Outcome) -> Outcome {
    let deadline = Instant::now() + BUDGET;
    let mut steps = original.steps.clone();
    let mut chunk = steps.len().div_ceil(2);
    while chunk > 0 {
        // From the end, so that a step goes before those that it depends on are tried.
        let mut end = steps.len() - 1;
        while end > 0 && Instant::now() < deadline {
            let start = end.saturating_sub(chunk);
            let trial = brokers.replay(&[&steps[..start], &steps[end..]].concat(), TRIAL_PATIENCE);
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
