//! What a run has done, as Markdown.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::time::Instant;

use crate::check::Counts;
use crate::fault::Kind;
use crate::trial::Trial;

pub struct Summary {
    seed: u64,
    planned: usize,
    started_at: Instant,
    kinds: BTreeMap<Kind, usize>,
    overlapping: usize,
    /// Each cluster's size, what its clients counted, its rebuilds and its violations.
    clusters: Vec<(usize, Counts, usize, usize)>,
}

impl Summary {
    pub fn new(seed: u64, planned: usize) -> Self {
        Self {
            seed,
            planned,
            started_at: Instant::now(),
            kinds: BTreeMap::new(),
            overlapping: 0,
            clusters: Vec::new(),
        }
    }

    pub fn faults(&self) -> usize {
        self.kinds.values().sum()
    }

    pub fn count(&mut self, kind: Kind, overlaps: bool) {
        *self.kinds.entry(kind).or_default() += 1;
        self.overlapping += usize::from(overlaps);
    }

    pub fn progress(&self) -> String {
        format!("[{}/{}, {} s]", self.faults(), self.planned, self.started_at.elapsed().as_secs())
    }

    pub fn add(&mut self, size: usize, trial: &Trial) {
        let checker = trial.recorder.checker();
        self.clusters.push((size, checker.counts, trial.rebuilds, checker.violations.len()));
    }
}

impl Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let faults = self.faults();
        let seconds = self.started_at.elapsed().as_secs();
        let Self { seed, overlapping, .. } = self;
        writeln!(
            f,
            "Seed {seed}: {faults} faults in {seconds} s, {overlapping} of them during another."
        )?;
        writeln!(f, "\n| Fault | Times |\n|---|---|")?;
        self.kinds.iter().try_for_each(|(kind, times)| writeln!(f, "| {kind} | {times} |"))?;
        writeln!(
            f,
            "\n| Nodes | Confirmed | Nacked | Republished | Delivered | Repeats | Stream reads \
             | Connections lost | Rebuilds after damage | Violations |\n|{}",
            "---|".repeat(10)
        )?;
        for (size, counts, rebuilds, violations) in &self.clusters {
            let Counts { confirmed, nacked, republished, delivered, repeats, read, dropped } =
                counts;
            writeln!(
                f,
                "| {size} | {confirmed} | {nacked} | {republished} | {delivered} | {repeats} \
                 | {read} | {dropped} | {rebuilds} | {violations} |"
            )?;
        }
        Ok(())
    }
}
