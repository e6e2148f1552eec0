//! The file of judgements, and the weights that follow from it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use toml::Value;

use super::matrix::{Matrix, Weights, on_scale};
use super::tree::shares;

pub const DEFAULT_JUDGEMENTS: &str = include_str!("../../judgements.toml");
const MAX_FILE_BYTES: u64 = 1024 * 1024;
const CRITERIA: [&str; 4] = ["scalability", "performance", "availability", "documentation"];
const ROLES: [&str; 2] = ["producer", "consumer"];
/// In the order of `Task::ALL`.
const EXCHANGES: [&str; 4] = ["direct", "fanout", "topic", "headers"];
/// So that 0.33 may stand for a third, and 0.11 for a ninth.
const ROUNDING: f64 = 1.03;

type Section = BTreeMap<String, BTreeMap<String, Value>>;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Judgements {
    criteria: Option<Section>,
    roles: Option<Section>,
    exchanges: Option<Section>,
    availability: Option<Section>,
    documentation: Option<Section>,
}

/// All that the judgements say, for some brokers in their order.
#[derive(Clone, Debug, Serialize)]
pub struct Priorities {
    pub criteria: Weights,
    pub roles: Weights,
    pub exchanges: Weights,
    pub availability: Weights,
    pub documentation: Vec<f64>,
}

impl Judgements {
    pub fn read(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is larger than 1 MiB");
        Self::parse(&encoding_rs::UTF_8.decode(&bytes).0)
    }

    pub fn parse(text: &str) -> Result<Self> {
        Ok(toml::from_str(text)?)
    }

    /// What the judgements leave out is taken from the study.
    pub fn priorities(&self, brokers: &[&str]) -> Result<Priorities> {
        let study = Self::parse(DEFAULT_JUDGEMENTS)?;
        let section = |of: fn(&Self) -> &Option<Section>| {
            of(self).as_ref().or(of(&study).as_ref()).cloned().unwrap_or_default()
        };
        let weigh = |name, of, items: &[&str]| {
            let section = section(of);
            // The availability section may also judge brokers that were not measured.
            let known = if name == "availability" { Ok(()) } else { check_names(&section, items) };
            known.and_then(|()| matrix(&section, items)?.weigh()).context(format!("in [{name}]"))
        };
        Ok(Priorities {
            criteria: weigh("criteria", |judgements| &judgements.criteria, &CRITERIA)?,
            roles: weigh("roles", |judgements| &judgements.roles, &ROLES)?,
            exchanges: weigh("exchanges", |judgements| &judgements.exchanges, &EXCHANGES)?,
            availability: weigh("availability", |judgements| &judgements.availability, brokers)?,
            documentation: mean_shares(&section(|judgements| &judgements.documentation), brokers)
                .context("in [documentation]")?,
        })
    }
}

fn is_same(name: &str, other: &str) -> bool {
    name.trim().eq_ignore_ascii_case(other)
}

fn check_names(section: &Section, items: &[&str]) -> Result<()> {
    for name in section.keys().chain(section.values().flat_map(BTreeMap::keys)) {
        let is_known = items.iter().any(|item| is_same(name, item));
        ensure!(is_known, "{name:?} is none of {}", items.join(", "));
    }
    Ok(())
}

fn matrix(section: &Section, items: &[&str]) -> Result<Matrix> {
    let index = |name: &str| items.iter().position(|item| is_same(name, item));
    let mut cells = vec![vec![None; items.len()]; items.len()];
    (0..items.len()).for_each(|at| cells[at][at] = Some(1.0));
    for (row, columns) in section {
        for (column, value) in columns {
            let (Some(a), Some(b)) = (index(row), index(column)) else { continue };
            let pair = format!("{} against {}", items[a], items[b]);
            let value = judgement(value).context(pair.clone())?;
            if let Some(due) = cells[a][b].filter(|due| (value / due).ln().abs() > ROUNDING.ln()) {
                let why =
                    if a == b { "a thing equals itself" } else { "the reverse is judged too" };
                bail!("{pair} is {}, but must be {}: {why}", on_scale(value), on_scale(due));
            }
            cells[a][b] = Some(value);
            cells[b][a] = Some(1.0 / value);
        }
    }
    let row = |(a, row): (&&str, Vec<Option<f64>>)| {
        let cell = |(b, cell): (&&str, Option<f64>)| {
            cell.with_context(|| format!("{a} against {b} is not judged"))
        };
        items.iter().zip(row).map(cell).collect()
    };
    let cells = items.iter().zip(cells).map(row).collect::<Result<_>>()?;
    Ok(Matrix { items: items.iter().map(ToString::to_string).collect(), cells })
}

fn number(value: &Value) -> Option<f64> {
    let parse = |text: &str| text.trim().parse::<f64>().ok();
    match value {
        Value::Integer(whole) => Some(*whole as f64),
        Value::Float(real) => Some(*real),
        Value::String(text) => match text.split_once('/') {
            Some((above, below)) => Some(parse(above)? / parse(below)?),
            None => parse(text),
        },
        _ => None,
    }
}

fn judgement(value: &Value) -> Result<f64> {
    number(value)
        .filter(|value| (1.0 / 9.0 / ROUNDING..=9.0).contains(value))
        .context(r#"a judgement is from "1/9" to 9"#)
}

fn mean_shares(section: &Section, brokers: &[&str]) -> Result<Vec<f64>> {
    ensure!(!section.is_empty(), "nothing is counted");
    let mut means = vec![0.0; brokers.len()];
    for (what, counts) in section {
        let count = |broker: &&str| {
            let (_, count) = (counts.iter().find(|(name, _)| is_same(name, broker)))
                .with_context(|| format!("{what:?} has no count for {broker}"))?;
            // A fraction here is most likely 9.300 written for 9300.
            (count.as_integer().filter(|count| *count >= 0).map(|count| count as f64))
                .with_context(|| format!("{what:?} of {broker} must be a whole number from 0"))
        };
        let counts = brokers.iter().map(count).collect::<Result<Vec<_>>>()?;
        for (mean, share) in means.iter_mut().zip(shares(&counts)) {
            *mean += share / section.len() as f64;
        }
    }
    Ok(means)
}
