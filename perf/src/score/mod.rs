//! Ranks brokers from samples and judgements, by the method of M. M. Girardi's 2015 study.

mod curve;
mod judgements;
mod matrix;
mod remarks;
pub mod report;
mod results;
mod sensitivity;
mod tree;

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

pub use self::judgements::{DEFAULT_JUDGEMENTS, Judgements, Priorities};
pub use self::matrix::Weights;
pub use self::results::Results;
use self::sensitivity::Sweep;
use crate::compare::Series;
use crate::statistics::Spread;

#[derive(Serialize)]
pub struct Evaluation {
    pub rounds: usize,
    pub priorities: Priorities,
    /// In the order of the samples' brokers.
    pub standings: Vec<Standing>,
    pub sweeps: Vec<Sweep>,
    /// What a reader of the ranking must also know.
    pub remarks: Vec<String>,
}

#[derive(Serialize)]
pub struct Standing {
    pub broker: String,
    #[serde(flatten)]
    pub score: tree::Score,
    /// The standard deviation of the totals that each round would give alone.
    pub deviation: f64,
    /// The total with the quadratic even where it dips, as in the study.
    pub quadratic_total: f64,
    /// The total with straight lines between the measured sizes everywhere.
    pub straight_total: f64,
}

impl Evaluation {
    pub fn new(results: &Results<'_>, judgements: &Judgements) -> Result<Self> {
        let priorities = judgements.priorities(&results.brokers)?;
        let areas = |round, is_straight: &dyn Fn(Series) -> bool| {
            let of_all = |series| {
                let area =
                    if is_straight(series) { curve::straight_area } else { curve::quadratic_area };
                let of_one = |broker| results.rates(broker, series, round).map_or(0.0, area);
                (series, (0..results.brokers.len()).map(of_one).collect())
            };
            let areas: BTreeMap<Series, Vec<f64>> = Series::all().map(of_all).collect();
            move |series| areas[&series].clone()
        };
        // A curve that dips is no rate, and can rank last a broker that is fastest at every size.
        let dips = |series| (0..results.brokers.len()).any(|broker| results.dips(broker, series));
        let scores = |round, is_straight| tree::scores(&priorities, &areas(round, is_straight));
        let quadratic = scores(None, &|_| false);
        let straight = scores(None, &|_| true);
        let rounds: Vec<_> = (0..results.rounds.len()).map(|at| scores(Some(at), &dips)).collect();
        let standing = |(broker, score): (usize, tree::Score)| Standing {
            broker: results.brokers[broker].to_owned(),
            score,
            deviation: Spread::of(rounds.iter().map(|round| round[broker].total))
                .map_or(0.0, |spread| spread.deviation),
            quadratic_total: quadratic[broker].total,
            straight_total: straight[broker].total,
        };
        let standings = scores(None, &dips).into_iter().enumerate().map(standing).collect();
        let sweeps = sensitivity::sweeps(&priorities, &areas(None, &dips));
        let remarks = remarks::all(results);
        Ok(Self { rounds: rounds.len(), priorities, standings, sweeps, remarks })
    }

    /// Best first.
    pub fn ranking(&self) -> Vec<&Standing> {
        let mut ranking: Vec<_> = self.standings.iter().collect();
        ranking.sort_by(|a, b| b.score.total.total_cmp(&a.score.total));
        ranking
    }
}
