//! The scripts for the features of streams.

use std::thread;
use std::time::{Duration, SystemTime};

use lebre_codec::TableBuilder;

use super::consumer::Reading;
use super::message::{FILTER_VALUES, Mark};
use super::publisher::{Batch, WINDOW};
use super::trial::Trial;
use crate::error::Result;

const OFFSET: &str = "x-stream-offset";

fn first() -> TableBuilder {
    TableBuilder::default().string(OFFSET, "first")
}

fn reader<'a>(trial: &Trial<'a>, deliveries: u64, arguments: TableBuilder) -> Reading<'a> {
    Reading { arguments, ..trial.reading(trial.queue, deliveries) }
}

pub fn from_first(trial: &mut Trial<'_>) -> Result<()> {
    trial.fill()?;
    trial.serve(|trial| reader(trial, trial.messages, first()).in_order(0..trial.messages))?;
    trial.expect_depth(trial.queue, trial.messages)
}

/// A timestamp is in whole seconds, so the fill pauses across one.
pub fn from_timestamp(trial: &mut Trial<'_>) -> Result<()> {
    const MARGIN: Duration = Duration::from_millis(50);
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let middle = trial.messages / 2;
    let end = trial.messages;
    trial.fill_with(0..middle)?;
    let second = (now() + MARGIN).as_secs() + 1;
    thread::sleep((Duration::from_secs(second) + MARGIN).saturating_sub(now()));
    trial.fill_with(middle..end)?;
    let from = TableBuilder::default().timestamp(OFFSET, second);
    trial.serve(|trial| reader(trial, end - middle, from).in_order(middle..end)).map(drop)
}

pub fn filtered(trial: &mut Trial<'_>) -> Result<()> {
    let options =
        first().string("x-stream-filter", &FILTER_VALUES[..1]).string("x-stream-cursor", "perf");
    let messages = trial.messages;
    let step = FILTER_VALUES.len() as u64;
    let mut due = (0..).step_by(FILTER_VALUES.len());
    trial.fill()?;
    trial.serve(|trial| {
        reader(trial, messages.div_ceil(step), options.clone()).in_order(&mut due)
    })?;
    // A second reader must go on where the first one stopped, so there has to be more to read.
    trial.publish(Batch::new(messages..messages + step, Mark::FilterValue))?;
    reader(trial, 1, options).in_order(due).map(drop)
}

pub fn retention(trial: &mut Trial<'_>) -> Result<()> {
    let messages = trial.messages;
    trial.fill()?;
    let added = trial.serve(|trial| {
        let added = trial.publish(trial.further(Mark::None))?;
        // Messages go in the groups that they were stored in, and no group outgrows the window.
        trial.await_depth(trial.queue, messages..messages + added.min(WINDOW)).map(|()| added)
    })?;
    let from = TableBuilder::default().integer(OFFSET, added.cast_signed());
    reader(trial, messages, from).in_order(added..added + messages).map(drop)
}
