//! The samples that can be compared: those of the rounds that every measured broker finished.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

use super::curve::{Quadratic, Rates};
use crate::compare::{Cell, Figures, Outcome, Presence, Record, Series};
use crate::statistics::{Spread, median};

pub struct Results<'a> {
    pub record: &'a Record,
    /// The brokers that were measured. Elsewhere a broker is an index into this list.
    pub brokers: Vec<&'a str>,
    pub rounds: Vec<u32>,
    pub unfinished_rounds: usize,
    outcomes: BTreeMap<(usize, Cell, u32), &'a Outcome>,
}

impl<'a> Results<'a> {
    pub fn new(record: &'a Record) -> Result<Self> {
        let is_plain = |name: &str| !name.contains(char::is_control);
        ensure!(
            record.brokers.iter().all(|entry| is_plain(&entry.name)),
            "a broker's name is not text"
        );
        let measured =
            record.brokers.iter().filter(|entry| matches!(entry.presence, Presence::Measured(_)));
        let brokers: Vec<&str> = measured.map(|entry| &*entry.name).collect();
        ensure!(!brokers.is_empty(), "no broker was measured");
        let mut outcomes = BTreeMap::new();
        for sample in &record.samples {
            let name = &sample.broker;
            let round = sample.round;
            let cell = sample.cell;
            let which = || format!("the sample of {name:?} at {cell} in round {round}");
            let Some(broker) = brokers.iter().position(|known| known == name) else { continue };
            if let Outcome::Measured(figures) = &sample.outcome {
                ensure!(
                    figures.rate().is_normal() && figures.rate() > 0.0,
                    "{} has no rate",
                    which()
                );
            }
            let earlier = outcomes.insert((broker, cell, round), &sample.outcome);
            ensure!(earlier.is_none(), "{} is there twice", which());
        }
        let begun: BTreeSet<u32> = outcomes.keys().map(|&(_, _, round)| round).collect();
        let lacking = |round| {
            let lacks = |&broker: &usize| {
                Cell::all().any(|cell| !outcomes.contains_key(&(broker, cell, round)))
            };
            (0..brokers.len()).find(lacks)
        };
        let rounds: Vec<u32> =
            begun.iter().copied().filter(|&round| lacking(round).is_none()).collect();
        ensure!(
            !rounds.is_empty(),
            "{} has not finished the first round: `lebre-perf compare` goes on where it stopped",
            brokers[lacking(1).unwrap_or_default()]
        );
        let unfinished_rounds = begun.len() - rounds.len();
        Ok(Self { record, brokers, rounds, unfinished_rounds, outcomes })
    }

    pub fn outcomes(&self, broker: usize, cell: Cell) -> impl Iterator<Item = &'a Outcome> {
        self.rounds.iter().map(move |&round| self.outcomes[&(broker, cell, round)])
    }

    fn figures(&self, broker: usize, cell: Cell) -> impl Iterator<Item = &'a Figures> {
        self.outcomes(broker, cell).filter_map(|outcome| match outcome {
            Outcome::Measured(figures) => Some(figures),
            _ => None,
        })
    }

    /// The rate over the rounds in which the cell was measured.
    pub fn rate(&self, broker: usize, cell: Cell) -> Option<Spread> {
        Spread::of(self.figures(broker, cell).map(Figures::rate))
    }

    pub fn median(
        &self,
        broker: usize,
        cell: Cell,
        of: fn(&Figures) -> Option<f64>,
    ) -> Option<f64> {
        median(self.figures(broker, cell).filter_map(of))
    }

    pub fn dips(&self, broker: usize, series: Series) -> bool {
        self.rates(broker, series, None)
            .is_some_and(|rates| Quadratic::fit(rates).dips_below_zero())
    }

    /// One round's rates, or the means. A broker that lacks the task, or ever failed it, has none.
    pub fn rates(&self, broker: usize, series: Series, round: Option<usize>) -> Option<Rates> {
        let mut rates = Rates::default();
        for (rate, cell) in rates.iter_mut().zip(series.cells()) {
            let all: Vec<f64> = self.figures(broker, cell).map(Figures::rate).collect();
            if all.len() < self.rounds.len() {
                return None;
            }
            *rate = match round {
                Some(index) => all[index],
                None => Spread::of(all)?.mean,
            };
        }
        Some(rates)
    }
}
