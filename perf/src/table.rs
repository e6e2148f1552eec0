//! Rows of text under headings.

use std::fmt;

pub struct Table {
    pub headings: Vec<String>,
    pub rows: Vec<Vec<String>>,
    /// How many columns, from the first, hold words. The others hold figures.
    pub word_columns: usize,
}

impl Table {
    pub fn new(headings: impl IntoIterator<Item = impl Into<String>>, word_columns: usize) -> Self {
        let headings = headings.into_iter().map(Into::into).collect();
        Self { headings, rows: Vec::new(), word_columns }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = || [&self.headings].into_iter().chain(&self.rows);
        let width = |column| {
            lines()
                .filter_map(|line| line.get(column).map(|cell: &String| cell.chars().count()))
                .max()
        };
        let widths: Vec<usize> = (0..self.headings.len()).filter_map(width).collect();
        for line in lines() {
            let pad = |(column, (cell, &width)): (usize, (&String, &usize))| {
                if column < self.word_columns {
                    format!("{cell:<width$}")
                } else {
                    format!("{cell:>width$}")
                }
            };
            let cells: Vec<_> = line.iter().zip(&widths).enumerate().map(pad).collect();
            writeln!(f, "{}", cells.join("  ").trim_end())?;
        }
        Ok(())
    }
}

/// With commas between the thousands, and no decimals.
pub fn whole(value: f64) -> String {
    indicatif::HumanFloatCount(value.round()).to_string()
}
