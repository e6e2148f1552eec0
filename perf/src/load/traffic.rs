//! Connects a run's publishers and consumers, and times them.

use std::sync::Arc;
use std::time::Instant;

use super::body::Bodies;
use super::consumer::Consumer;
use super::meter::Meter;
use super::publisher::Publisher;
use super::supervisor::{Supervisor, Task};
use super::tally::Tally;
use super::topology::Topology;
use super::{Observer, Outcome, Plan, Schedule, ping};
use crate::error::Result;

pub fn run(plan: &Plan, topology: &Topology, observer: Observer<'_>) -> Result<Outcome> {
    let bodies = Bodies::new(&plan.workload);
    let tally = Tally::new(&plan.workload, plan.publishers_limit());
    let publisher_count = if plan.stage.publishes() { plan.workload.publishers } else { 0 };
    let mut publishers = (0..publisher_count)
        .map(|index| Publisher::open(plan, index, &topology.exchange, &bodies, &tally))
        .collect::<Result<Vec<_>>>()?;
    let mut consumers = if plan.stage.consumes() {
        Consumer::open_all(plan, &topology.queues, &bodies, &tally)?
    } else {
        Vec::new()
    };

    let connections = publishers.iter().map(|publisher| &publisher.connection);
    let connections = connections.chain(consumers.iter().map(|consumer| &consumer.connection));
    let links = connections.map(|connection| Arc::clone(&connection.link)).collect();
    let mut supervisor = Supervisor { plan, tally: &tally, links, observer };

    let mut outcome = match (plan.workload.schedule, &mut publishers[..], &mut consumers[..]) {
        (Schedule::OneAtATime, [publisher], [consumer]) => {
            one_at_a_time(&mut supervisor, publisher, consumer)?
        }
        (Schedule::Together | Schedule::Paced { .. }, publishers, consumers) => {
            together(&mut supervisor, publishers, consumers)?
        }
        (_, publishers, consumers) => publish_first(&mut supervisor, publishers, consumers)?,
    };
    outcome.published = tally.progress().published;

    supervisor.run(each(&mut consumers, &Consumer::cancel))?;
    if let Some(consumer) = consumers.first_mut() {
        topology.check_empty(&mut consumer.connection)?;
    }
    for consumer in &mut consumers {
        consumer.connection.close()?;
        outcome.delivered += consumer.delivered;
        outcome.redelivered += consumer.redelivered;
    }
    publishers.iter_mut().try_for_each(|publisher| publisher.connection.close())?;
    Ok(outcome)
}

/// A task for each consumer.
fn each<'t, 'a>(
    consumers: &'t mut [Consumer<'a>],
    work: &'t (impl Fn(&mut Consumer<'a>) -> Result<()> + Sync),
) -> Vec<Task<'t>> {
    consumers.iter_mut().map(|consumer| Box::new(move || work(consumer)) as Task<'t>).collect()
}

fn together(
    supervisor: &mut Supervisor<'_>,
    publishers: &mut [Publisher<'_>],
    consumers: &mut [Consumer<'_>],
) -> Result<Outcome> {
    supervisor.run(each(consumers, &Consumer::subscribe))?;
    let meter = Meter::start(&supervisor.plan.pids)?;
    let started = meter.started;
    let receive_all = |consumer: &mut Consumer<'_>| consumer.receive_all(started);
    let mut tasks = each(consumers, &receive_all);
    tasks.extend(publishers.iter_mut().flat_map(|publisher| publisher.tasks(started)));
    supervisor.run(tasks)?;
    let finished = consumers.iter().filter_map(|consumer| consumer.finished).max();
    Ok(Outcome {
        latency: consumers.iter().find_map(Consumer::latency),
        longest_pause: consumers.iter().map(|consumer| consumer.longest_pause).max(),
        ..meter.stop(finished.unwrap_or(started))?
    })
}

fn one_at_a_time(
    supervisor: &mut Supervisor<'_>,
    publisher: &mut Publisher<'_>,
    consumer: &mut Consumer<'_>,
) -> Result<Outcome> {
    supervisor.run(vec![Box::new(|| consumer.subscribe())])?;
    let meter = Meter::start(&supervisor.plan.pids)?;
    let mut outcome = Outcome::default();
    supervisor.run(publisher.unconfirmed_tasks(|source, link| {
        let latency = Some(ping::measure(source, link, consumer, meter.started)?);
        outcome = Outcome { latency, ..meter.stop(Instant::now())? };
        Ok(())
    }))?;
    Ok(outcome)
}

/// With `--fill` there are no consumers, and with `--drain` no publishers.
fn publish_first(
    supervisor: &mut Supervisor<'_>,
    publishers: &mut [Publisher<'_>],
    consumers: &mut [Consumer<'_>],
) -> Result<Outcome> {
    let plan = supervisor.plan;
    let meter = Meter::start(&plan.pids)?;
    let started = meter.started;
    supervisor
        .run(publishers.iter_mut().flat_map(|publisher| publisher.tasks(started)).collect())?;
    let mut drain = || {
        supervisor.run(each(consumers, &|consumer| {
            consumer.subscribe().and_then(|()| consumer.receive_all(started))
        }))
    };
    if plan.workload.schedule == Schedule::TimedFill {
        let outcome = meter.stop(Instant::now())?;
        drain().map(|()| outcome)
    } else {
        drain().and_then(|()| meter.stop(Instant::now()))
    }
}
