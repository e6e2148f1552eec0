//! Weights from a matrix of pairwise comparisons, by the Analytic Hierarchy Process.

use anyhow::{Result, bail, ensure};
use serde::Serialize;

/// Saaty's consistency index of a random matrix, for 3 to 10 items.
const RANDOM_INDEX: [f64; 8] = [0.58, 0.90, 1.12, 1.24, 1.32, 1.41, 1.45, 1.49];
const MAX_ITEMS: usize = RANDOM_INDEX.len() + 2;

pub struct Matrix {
    pub items: Vec<String>,
    /// How much more the row's item counts than the column's.
    pub cells: Vec<Vec<f64>>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Weights {
    pub items: Vec<String>,
    pub weights: Vec<f64>,
    /// Fewer than three items cannot disagree.
    pub consistency_ratio: Option<f64>,
}

impl Matrix {
    /// Refuses a matrix whose judgements disagree too much.
    pub fn weigh(self) -> Result<Weights> {
        let size = self.items.len();
        let cells = &self.cells;
        ensure!(size <= MAX_ITEMS, "the method compares at most {MAX_ITEMS} things");
        let count = size as f64;
        let column_sum = |column: usize| cells.iter().map(|row| row[column]).sum::<f64>();
        let weight = |row: &Vec<f64>| {
            row.iter().enumerate().map(|(at, cell)| cell / column_sum(at)).sum::<f64>() / count
        };
        let weights: Vec<f64> = cells.iter().map(weight).collect();
        let ratios = cells.iter().zip(&weights).map(|(row, own)| dot(row, &weights) / own);
        let lambda = ratios.sum::<f64>() / count;
        let consistency_ratio = (size.checked_sub(3))
            .map(|at| ((lambda - count) / (count - 1.0) / RANDOM_INDEX[at]).max(0.0));
        let limit = match size {
            3 => 0.05,
            4 => 0.09,
            _ => 0.10,
        };
        if let Some(ratio) = consistency_ratio.filter(|&ratio| ratio > limit) {
            bail!(
                "the judgements disagree: their consistency ratio is {:.1}%, and may be {:.0}%. {}",
                ratio * 100.0,
                limit * 100.0,
                self.worst_pair()
            );
        }
        Ok(Weights { items: self.items, weights, consistency_ratio })
    }

    /// The pair that is furthest from what the judgements through the other items imply.
    fn worst_pair(&self) -> String {
        let size = self.items.len();
        let cells = &self.cells;
        let implied = |a: usize, b: usize| {
            let others = (0..size).filter(|&other| other != a && other != b);
            let product: f64 = others.map(|other| cells[a][other] * cells[other][b]).product();
            product.powf(1.0 / (size - 2) as f64)
        };
        let error = |&(a, b): &(usize, usize)| (cells[a][b] / implied(a, b)).ln().abs();
        let pairs = (0..size).flat_map(|b| (0..b).map(move |a| (a, b)));
        let (a, b) = pairs.max_by(|x, y| error(x).total_cmp(&error(y))).unwrap_or_default();
        format!(
            "Look at {} against {}: it is {}, and the others imply about {}",
            self.items[a],
            self.items[b],
            on_scale(cells[a][b]),
            on_scale(implied(a, b))
        )
    }
}

pub fn dot(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).map(|(a, b)| a * b).sum()
}

/// As a judgement is written: 3, 2.5 or 1/3.
pub fn on_scale(value: f64) -> String {
    let rounded = |value: f64| (value * 10.0).round() / 10.0;
    if value < 0.95 { format!("1/{}", rounded(1.0 / value)) } else { rounded(value).to_string() }
}
