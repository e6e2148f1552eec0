//! When an instance is over, and how it has ended.

use super::Instance;
use crate::pins::{MAX_GATHERED_BYTES, check_size};
use crate::wording::quoted_list;
use crate::{Ending, Millis, Outcome, expression};

const MAX_ENTRIES: u64 = 100_000;
const MAX_BYTES: usize = 64 * 1024 * 1024;
const MAX_RUNS_AT_ONCE: usize = 10_000;

#[derive(Debug)]
pub enum Verdict {
    /// Only those who want the result work it out.
    Complete,
    Ended(Ending),
}

impl Instance {
    pub fn ending(&self) -> Option<Ending> {
        Some(match self.verdict.as_ref()? {
            Verdict::Ended(ending) => ending.clone(),
            Verdict::Complete => self.completion(),
        })
    }

    fn completion(&self) -> Ending {
        let result = self.plan.process.result.as_ref().map_or_else(
            || Ok(self.scope.outputs()),
            |text| expression::evaluate(text, &self.scope),
        );
        match result.and_then(|value| check_size("it", &value, MAX_GATHERED_BYTES).map(|()| value))
        {
            Ok(result) => Ending { outcome: Outcome::Completed, result, reason: String::new() },
            Err(why) => {
                Ending::failed(format!("every task is done, but there is no result: {why}"))
            }
        }
    }

    pub(super) fn complete(&mut self, at: Millis) {
        match (!self.debts.is_empty()).then(|| self.completion()) {
            Some(ending) if ending.outcome == Outcome::Failed => self.stop(ending, at),
            _ => self.verdict = Some(Verdict::Complete),
        }
    }

    pub(super) fn judge(&mut self, at: Millis) {
        if !self.is_over() && self.stopping.is_none() {
            if !self.runs.is_empty() {
                if self.has_outgrown(1) || self.runs.len() > MAX_RUNS_AT_ONCE {
                    let why = format!(
                        "it has passed {MAX_ENTRIES} events, 64 MiB of them, or {MAX_RUNS_AT_ONCE} steps at once; look for a loop without end"
                    );
                    self.stop(Ending::failed(why), at);
                }
            } else if let Some(edge) = self.tokens.iter().position(|tokens| !tokens.is_empty()) {
                self.stop(Ending::failed(self.deadlock(self.graph.ends[edge].1)), at);
            } else {
                self.complete(at);
            }
        }
        if !self.is_over() && self.stopping.is_some() {
            if self.runs.is_empty() {
                self.undo_next(at);
            } else if self.has_outgrown(3) {
                self.fail_to_undo("that took too many events");
                self.verdict = self.stopping.clone().map(Verdict::Ended);
            }
        }
        if self.is_over() {
            self.runs.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| self.touch(id));
        }
    }

    fn has_outgrown(&self, times: u8) -> bool {
        self.entries > u64::from(times) * MAX_ENTRIES || self.bytes > usize::from(times) * MAX_BYTES
    }

    fn deadlock(&self, node: usize) -> String {
        let absent = self.graph.incoming[node].iter().filter(|edge| self.tokens[**edge].is_empty());
        let absent = quoted_list(absent.map(|edge| &self.plan.process.edges[*edge].from));
        format!("{} waits for {absent}, and nothing is left to run", self.node(node))
    }
}
