//! A progress bar for one run, drawn only when standard error is a terminal.

use std::time::Instant;

use indicatif::{HumanCount, ProgressBar};
use lebre_perf::load::{Limit, Plan, Progress};

use super::common::bar;

pub struct Display<'a> {
    plan: &'a Plan,
    bar: ProgressBar,
    /// When the first progress came, which is after the queues were declared.
    started: Option<Instant>,
}

impl<'a> Display<'a> {
    pub fn new(plan: &'a Plan, title: String) -> Self {
        let len = match plan.limit {
            Limit::Time(duration) => duration.as_millis().try_into().unwrap_or(u64::MAX),
            Limit::Messages(count) => count.saturating_mul(2),
        };
        let bar = bar(len, "{prefix} {bar:20} {wide_msg}").with_prefix(title);
        bar.set_message("setting up");
        Self { plan, bar, started: None }
    }

    pub fn show(&mut self, Progress { published, delivered, .. }: Progress) {
        let Plan { limit, stage, workload, .. } = self.plan;
        let started = self.started.get_or_insert_with(Instant::now);
        // A counted run is half publishing and half consuming, unless it does only one of them.
        let steps = published + delivered / workload.copies();
        self.bar.set_position(match limit {
            Limit::Time(_) => started.elapsed().as_millis().try_into().unwrap_or(u64::MAX),
            Limit::Messages(_) if stage.publishes() && stage.consumes() => steps,
            Limit::Messages(_) => 2 * steps,
        });
        let published = HumanCount(published);
        let delivered = HumanCount(delivered);
        self.bar.set_message(format!("{published} sent, {delivered} delivered"));
    }
}
