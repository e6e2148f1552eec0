//! Who was left out, who failed, and where the method distorts.

use super::Results;
use crate::compare::{Cell, Outcome, Presence, Series, Task};
use crate::printable;

pub fn all(results: &Results<'_>) -> Vec<String> {
    let mut remarks = Vec::new();
    for entry in &results.record.brokers {
        if let Presence::NotMeasured { reason } = &entry.presence {
            remarks.push(format!("{} was not measured, and is left out: {reason}", entry.name));
        }
    }
    if results.unfinished_rounds > 0 {
        remarks.push(format!("Unfinished rounds are left out: {}.", results.unfinished_rounds));
    }
    if !results.record.samples.is_sorted_by_key(|sample| sample.round) {
        remarks.push(
            "A broker joined late, so its rounds were not interleaved with the others'.".into(),
        );
    }
    for broker in 0..results.brokers.len() {
        remarks.extend(failures(results, broker));
        remarks.extend(lacks(results, broker));
        remarks.extend(dips(results, broker));
    }
    remarks.iter().map(printable).collect()
}

fn failures(results: &Results<'_>, broker: usize) -> impl Iterator<Item = String> {
    Series::all().filter_map(move |series| {
        let name = results.brokers[broker];
        let mut outcomes =
            series.cells().into_iter().flat_map(|cell| results.outcomes(broker, cell));
        outcomes.find_map(|outcome| match outcome {
            Outcome::Failed { reason } => {
                Some(format!("{name} failed at {series}, and scores 0 there: {reason}"))
            }
            _ => None,
        })
    })
}

fn lacks(results: &Results<'_>, broker: usize) -> Option<String> {
    let lacks = |task: &Task| {
        let cells = Cell::all().filter(|cell| cell.task == *task);
        cells
            .flat_map(|cell| results.outcomes(broker, cell))
            .any(|outcome| matches!(outcome, Outcome::Unsupported))
    };
    let tasks: Vec<_> = Task::ALL.into_iter().filter(lacks).map(Task::name).collect();
    let name = results.brokers[broker];
    (!tasks.is_empty())
        .then(|| format!("{name} lacks {} here, and scores 0 there.", tasks.join(", ")))
}

fn dips(results: &Results<'_>, broker: usize) -> Option<String> {
    let places = Series::all().filter(|&series| results.dips(broker, series));
    let mut places: Vec<_> = places.map(|series| series.to_string()).collect();
    if places.len() == Series::all().count() {
        places = vec!["every task and number of clients".to_owned()];
    }
    (!places.is_empty()).then(|| format!("The quadratic of {} dips below zero, so every broker's area is under straight lines at: {}.", results.brokers[broker], places.join("; ")))
}
