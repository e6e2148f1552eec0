//! How the ranking moves when one weight goes from nothing to everything, and those beside it
//! keep their proportions. Each total is then a straight line.

use serde::Serialize;

use super::matrix::Weights;
use super::{Priorities, tree};
use crate::compare::Series;

#[derive(Clone, Debug, Serialize)]
pub struct Sweep {
    pub name: String,
    pub weight: f64,
    /// Each broker's total with a weight of 0, and of 1.
    pub totals: Vec<[f64; 2]>,
    /// In order of weight.
    pub swaps: Vec<Swap>,
}

/// Above `weight`, one broker is ahead of another that it was behind.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Swap {
    pub weight: f64,
    pub rising: usize,
    pub falling: usize,
}

pub fn sweeps(priorities: &Priorities, areas: &dyn Fn(Series) -> Vec<f64>) -> Vec<Sweep> {
    type Part = fn(&mut Priorities) -> &mut Weights;
    // The consumer's weight is the producer's, mirrored.
    let parts: [(Part, usize); 3] = [
        (|priorities| &mut priorities.criteria, 4),
        (|priorities| &mut priorities.roles, 1),
        (|priorities| &mut priorities.exchanges, 4),
    ];
    let sweep = |part: Part, index: usize| {
        let Weights { items, weights, .. } = part(&mut priorities.clone()).clone();
        let [low, high] = [0.0, 1.0].map(|own| {
            let mut changed = priorities.clone();
            let rest = (1.0 - own) / (1.0 - weights[index]);
            for (at, weight) in part(&mut changed).weights.iter_mut().enumerate() {
                *weight = if at == index { own } else { *weight * rest };
            }
            tree::scores(&changed, areas)
        });
        let totals: Vec<_> =
            low.iter().zip(high).map(|(low, high)| [low.total, high.total]).collect();
        Sweep { name: items[index].clone(), weight: weights[index], swaps: swaps(&totals), totals }
    };
    parts.into_iter().flat_map(|(part, count)| (0..count).map(move |at| sweep(part, at))).collect()
}

fn swaps(totals: &[[f64; 2]]) -> Vec<Swap> {
    let mut swaps = Vec::new();
    for (rising, up) in totals.iter().enumerate() {
        for (falling, down) in totals.iter().enumerate() {
            let behind = down[0] - up[0];
            let ahead = up[1] - down[1];
            if behind > 1e-9 && ahead > 1e-9 {
                swaps.push(Swap { weight: behind / (behind + ahead), rising, falling });
            }
        }
    }
    swaps.sort_by(|a, b| a.weight.total_cmp(&b.weight));
    swaps
}
