//! The tables of a report.

use crate::compare::{Cell, Figures, Outcome, Presence, Record};
use crate::score::{Evaluation, Priorities, Results};
use crate::table::{Table, whole};

fn percent(share: f64) -> String {
    format!("{:.2}", share * 100.0)
}

pub fn ranking(evaluation: &Evaluation) -> Table {
    let criteria = evaluation.priorities.criteria.items.iter().map(String::as_str);
    let headings = ["broker", "score", "±"]
        .into_iter()
        .chain(criteria)
        .chain(["all quadratic", "all straight"]);
    let mut table = Table::new(headings, 1);
    for standing in evaluation.ranking() {
        let deviation = (evaluation.rounds > 1).then(|| percent(standing.deviation));
        let mut row = vec![standing.broker.clone(), percent(standing.score.total)];
        row.push(deviation.unwrap_or_default());
        row.extend(
            standing
                .score
                .criteria
                .into_iter()
                .chain([standing.quadratic_total, standing.straight_total])
                .map(percent),
        );
        table.rows.push(row);
    }
    table
}

pub fn weights(priorities: &Priorities) -> Table {
    let Priorities { criteria, roles, exchanges, availability, .. } = priorities;
    let mut table = Table::new(["judgements", "weights, %", "consistency ratio, %"], 2);
    let names = ["criteria", "roles", "exchanges", "availability"];
    for (name, matrix) in names.into_iter().zip([criteria, roles, exchanges, availability]) {
        let weights = matrix.items.iter().zip(&matrix.weights);
        let weights: Vec<_> =
            weights.map(|(item, &weight)| format!("{item} {}", percent(weight))).collect();
        let ratio = matrix.consistency_ratio.map(percent).unwrap_or_default();
        table.rows.push(vec![name.to_owned(), weights.join(", "), ratio]);
    }
    table
}

pub fn swaps(evaluation: &Evaluation) -> Table {
    let mut table = Table::new(["weight of", "change in the ranking", "above, %", "now, %"], 2);
    let name = |broker: usize| &evaluation.standings[broker].broker;
    for sweep in &evaluation.sweeps {
        for swap in &sweep.swaps {
            let change = format!("{} passes {}", name(swap.rising), name(swap.falling));
            table.rows.push(vec![
                sweep.name.clone(),
                change,
                percent(swap.weight),
                percent(sweep.weight),
            ]);
        }
    }
    table
}

pub fn brokers(record: &Record) -> Table {
    let mut table = Table::new(["broker", "version", "protocol", "settings", "durability"], 5);
    for entry in &record.brokers {
        if let Presence::Measured(identity) = &entry.presence {
            let row = [
                &entry.name,
                &identity.version,
                &identity.protocol,
                &identity.settings,
                &identity.durability,
            ];
            table.rows.push(row.map(String::clone).into());
        }
    }
    table
}

fn by_cell(results: &Results<'_>, text: impl Fn(usize, Cell) -> Option<String>) -> Table {
    let mut table = Table::new(["cell"].into_iter().chain(results.brokers.iter().copied()), 1);
    for cell in Cell::all() {
        let texts = (0..results.brokers.len()).map(|broker| text(broker, cell).unwrap_or_default());
        table.rows.push([cell.to_string()].into_iter().chain(texts).collect());
    }
    table
}

pub fn rates(results: &Results<'_>) -> Table {
    by_cell(results, |broker, cell| {
        if results.outcomes(broker, cell).any(|outcome| matches!(outcome, Outcome::Failed { .. })) {
            return Some("failed".to_owned());
        }
        let rate = results.rate(broker, cell)?;
        Some(format!("{} ± {}", whole(rate.mean), whole(rate.deviation)))
    })
}

pub fn latencies(results: &Results<'_>) -> Table {
    by_cell(results, |broker, cell| {
        let median =
            results.median(broker, cell, |figures| Some(figures.latency_us?.p50 as f64))?;
        let p99 = results.median(broker, cell, |figures| Some(figures.latency_us?.p99 as f64))?;
        Some(format!("{:.2} / {:.2}", median / 1e3, p99 / 1e3))
    })
}

pub fn costs(results: &Results<'_>) -> Table {
    by_cell(results, |broker, cell| {
        let mebibytes =
            |figures: &Figures| Some(figures.peak_anonymous_bytes? as f64 / f64::from(1 << 20));
        let cpu = results.median(broker, cell, |figures| figures.cpu_us_per_message)?;
        let own =
            results.median(broker, cell, |figures| Some(figures.client_cpu_us_per_message))?;
        Some(format!("{cpu:.2} / {own:.2} / {}", whole(results.median(broker, cell, mebibytes)?)))
    })
}
