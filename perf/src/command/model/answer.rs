//! The predicted and measured figures of each case, and which case is best.

use std::cmp::Ordering;
use std::fmt;

use lebre_perf::model::{Case, Discipline, Outcomes};
use lebre_perf::statistics::Spread;
use lebre_perf::table::Table;
use serde::Serialize;

#[derive(Serialize)]
pub struct Answer {
    cases: Vec<Row>,
    /// The index of the case that serves most.
    best: Option<usize>,
}

#[derive(Serialize)]
pub struct Row {
    discipline: Discipline,
    consumers: u16,
    length: u64,
    wait_seconds: f64,
    runs: usize,
    predicted: Figures,
    #[serde(skip_serializing_if = "Option::is_none")]
    live: Option<Figures>,
}

#[derive(Serialize)]
struct Figures {
    served: Spread,
    timed_out: Spread,
    refused: Spread,
    /// The mean wait of the requests that were served.
    mean_wait_seconds: Spread,
}

impl Figures {
    #[expect(clippy::cast_precision_loss, reason = "counts stay far below 2^52")]
    fn of(runs: &[Outcomes]) -> Self {
        let spread = |of: fn(&Outcomes) -> f64| Spread::of(runs.iter().map(of)).unwrap_or_default();
        Self {
            served: spread(|run| run.served as f64),
            timed_out: spread(|run| run.timed_out as f64),
            refused: spread(|run| run.refused as f64),
            mean_wait_seconds: spread(Outcomes::mean_wait_seconds),
        }
    }

    fn cells(&self, runs: usize) -> [String; 4] {
        let count = |Spread { mean, deviation }| match runs {
            1 => format!("{mean}"),
            _ => format!("{mean:.1} ± {deviation:.1}"),
        };
        let wait = format!("{:.3}", self.mean_wait_seconds.mean);
        [count(self.served), count(self.timed_out), count(self.refused), wait]
    }
}

impl Row {
    pub fn new(case: &Case, predictions: &[Outcomes], live: Option<Outcomes>) -> Self {
        Self {
            discipline: case.discipline,
            consumers: case.consumers,
            length: case.length,
            wait_seconds: case.wait.as_secs_f64(),
            runs: predictions.len(),
            predicted: Figures::of(predictions),
            live: live.map(|outcomes| Figures::of(&[outcomes])),
        }
    }

    /// The lowest is best: most served, then fewest consumers, then the least waiting.
    fn cost(&self) -> [f64; 4] {
        let Figures { served, mean_wait_seconds, .. } = &self.predicted;
        [-served.mean, self.consumers.into(), mean_wait_seconds.mean, self.wait_seconds]
    }
}

impl Answer {
    pub fn new(cases: Vec<Row>) -> Self {
        let rank = |&at: &usize| (cases[at].cost(), cases[at].length);
        let best = (0..cases.len())
            .min_by(|a, b| rank(a).partial_cmp(&rank(b)).unwrap_or(Ordering::Equal));
        Self { cases, best }
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut headings = vec!["discipline", "consumers", "length", "wait, s"];
        headings.extend(["served", "timed out", "refused", "mean wait, s"]);
        if self.cases.iter().any(|row| row.live.is_some()) {
            headings.extend(["live: served", "timed out", "refused", "mean wait, s"]);
        }
        let mut table = Table::new(headings, 1);
        for Row { discipline, consumers, length, wait_seconds, runs, predicted, live } in
            &self.cases
        {
            let mut cells = vec![discipline.name().to_owned(), consumers.to_string()];
            cells.extend([length.to_string(), wait_seconds.to_string()]);
            cells.extend(
                [predicted].into_iter().chain(live).flat_map(|figures| figures.cells(*runs)),
            );
            table.rows.push(cells);
        }
        write!(f, "{table}")?;
        let Some(best) = self.best.filter(|_| self.cases.len() > 1) else { return Ok(()) };
        let Row { discipline, consumers, length, wait_seconds, .. } = &self.cases[best];
        writeln!(
            f,
            "\nMost are served, with the fewest consumers and the least waiting, by --consumers \
             {consumers} on a queue with\nx-max-length={length} x-overflow=reject-publish \
             x-message-ttl={:.0} x-queue-discipline={}",
            wait_seconds * 1e3,
            discipline.name()
        )
    }
}
