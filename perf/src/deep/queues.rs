//! The scripts for the features of queues.

use std::thread;
use std::time::Duration;

use lebre_codec::Value;

use super::consumer::{Reading, Settlement};
use super::ensure;
use super::message::{Mark, PRIORITIES};
use super::order::{AnyOrder, InOrder};
use super::publisher::Batch;
use super::trial::Trial;
use crate::error::Result;

/// Fills the queue and times `read`. What that leaves must still be there.
fn drain(trial: &mut Trial<'_>, read: impl FnOnce(Reading<'_>) -> Result<u64>) -> Result<()> {
    trial.fill()?;
    let served = trial.serve(|trial| read(trial.reading(trial.queue, trial.messages)))?;
    trial.expect_depth(trial.queue, trial.messages - served)
}

pub fn consume(trial: &mut Trial<'_>) -> Result<()> {
    let all = 0..trial.messages;
    drain(trial, |reading| reading.in_order(all))
}

pub fn single_active(trial: &mut Trial<'_>) -> Result<()> {
    let all = 0..trial.messages;
    drain(trial, |reading| Reading { standby: true, ..reading }.in_order(all))
}

pub fn lifo(trial: &mut Trial<'_>) -> Result<()> {
    let all = 0..trial.messages;
    drain(trial, |reading| reading.in_order(all.rev()))
}

pub fn priority(trial: &mut Trial<'_>) -> Result<()> {
    let messages = trial.messages;
    let having = |priority: u64| {
        (0..)
            .map(move |round| round * PRIORITIES + priority)
            .take_while(move |sequence| *sequence < messages)
    };
    drain(trial, |reading| reading.in_order((0..PRIORITIES).rev().flat_map(having)))
}

pub fn random(trial: &mut Trial<'_>) -> Result<()> {
    /// Fewer messages than this might arrive in order by chance.
    const TELLING_COUNT: u64 = 100;
    let mut order = AnyOrder::new(trial.messages);
    drain(trial, |reading| {
        let mut previous = u64::MAX;
        let mut rises = 0;
        let served = reading.run(|delivery| {
            rises += u64::from(delivery.sequence > previous);
            previous = delivery.sequence;
            order.check(delivery.sequence).map(|()| Settlement::Ack)
        })?;
        let is_mixed = served < TELLING_COUNT || (1..served - 1).contains(&rises);
        ensure(is_mixed, || "not random: the messages arrived sorted".to_owned()).map(|()| served)
    })
}

/// Messages expire only at the head, so one that never does holds the rest until it is consumed.
pub fn expiry(trial: &mut Trial<'_>) -> Result<()> {
    let messages = trial.messages;
    let plug = messages..messages + 1;
    trial.publish(Batch::new(plug.clone(), Mark::None))?;
    trial.fill_with(0..messages)?;
    // Lets the newest message expire too.
    thread::sleep(Duration::from_millis(20));
    trial.expect_depth(trial.queue, messages + 1)?;
    trial.serve(|trial| {
        trial.reading(trial.queue, 1).in_order(plug)?;
        trial.expect_depth(trial.dead_letters, messages).map(|()| messages)
    })?;
    trial.expect_depth(trial.queue, 0)?;
    trial.expect_contents(trial.dead_letters, 0..messages)
}

pub fn drop_head(trial: &mut Trial<'_>) -> Result<()> {
    trial.fill()?;
    let dropped = trial.serve(|trial| trial.publish(trial.further(Mark::None)))?;
    trial.expect_contents(trial.queue, dropped..dropped + trial.messages)
}

pub fn reject_publish(trial: &mut Trial<'_>) -> Result<()> {
    trial.fill()?;
    trial.serve(|trial| trial.publish(Batch { refused: true, ..trial.further(Mark::None) }))?;
    trial.expect_contents(trial.queue, 0..trial.messages)
}

pub fn dead_letter(trial: &mut Trial<'_>) -> Result<()> {
    trial.fill()?;
    let mut order = InOrder(0..trial.messages);
    let rejected = trial.serve(|trial| {
        let reading = trial.reading(trial.queue, trial.messages);
        let rejected =
            reading.run(|delivery| order.check(delivery.sequence).map(|()| Settlement::Reject))?;
        trial.expect_depth(trial.dead_letters, rejected).map(|()| rejected)
    })?;
    trial.expect_depth(trial.queue, trial.messages - rejected)?;
    trial.expect_contents(trial.dead_letters, 0..rejected)
}

pub fn delivery_limit(trial: &mut Trial<'_>) -> Result<()> {
    let messages = trial.messages;
    let mut first = InOrder(0..messages);
    let mut second = InOrder(0..messages);
    drain(trial, |reading| {
        Reading { deliveries: 2 * messages, ..reading }.run(|delivery| {
            let sequence = delivery.sequence;
            let count =
                delivery.header("x-delivery-count").and_then(Value::as_integer).unwrap_or(0);
            ensure(count == i64::from(delivery.redelivered), || {
                format!("miscounted: message {sequence} has an x-delivery-count of {count}")
            })?;
            if delivery.redelivered {
                second.check(sequence).map(|()| Settlement::Ack)
            } else {
                first.check(sequence).map(|()| Settlement::Requeue)
            }
        })?;
        Ok(second.0.start)
    })
}

/// Sends further messages through the queue, which nothing else may reach meanwhile.
fn pass_through(trial: &mut Trial<'_>, mark: Mark) -> Result<u64> {
    let count = trial.publish(trial.further(mark))?;
    let reading = Reading { limit: Duration::MAX, ..trial.reading(trial.queue, count) };
    reading.in_order(trial.messages..trial.messages + count)?;
    trial.expect_depth(trial.queue, 0).map(|()| count)
}

pub fn delayed(trial: &mut Trial<'_>) -> Result<()> {
    trial.fill_with(0..trial.messages)?;
    trial.serve(|trial| pass_through(trial, Mark::ShortDelay)).map(drop)
}

pub fn retry(trial: &mut Trial<'_>) -> Result<()> {
    let mut order = InOrder(0..trial.messages);
    drain(trial, |reading| {
        Reading { limit: Duration::MAX, ..reading }
            .run(|delivery| order.check(delivery.sequence).map(|()| Settlement::Requeue))
    })?;
    pass_through(trial, Mark::None).map(drop)
}

pub fn dedup(trial: &mut Trial<'_>) -> Result<()> {
    trial.fill()?;
    trial.serve(|trial| trial.publish(trial.further(Mark::OldId { among: trial.messages })))?;
    trial.expect_contents(trial.queue, 0..trial.messages)
}

pub fn dedup_until_settled(trial: &mut Trial<'_>) -> Result<()> {
    let messages = trial.messages;
    let repeat_first = || Batch::new(messages..messages + 1, Mark::OldId { among: 1 });
    trial.fill()?;
    trial.publish(repeat_first())?;
    trial.expect_depth(trial.queue, messages)?;
    let served = trial.serve(|trial| trial.reading(trial.queue, messages).in_order(0..messages))?;
    trial.publish(repeat_first())?;
    trial.expect_depth(trial.queue, messages - served + 1)
}
