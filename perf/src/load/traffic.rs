//! Connects a run's publishers and consumers, and times them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::body::Bodies;
use super::consumer::Consumer;
use super::publisher::Publisher;
use super::supervisor::{Supervisor, Task};
use super::tally::Tally;
use super::topology::Topology;
use super::{Latency, Observer, Outcome, Plan, Schedule, ping};
use crate::error::Result;

pub fn run(plan: &Plan, topology: &Topology, observer: Observer<'_>) -> Result<Outcome> {
    let bodies = Bodies::new(&plan.workload);
    let tally = Tally::new(&plan.workload, plan.limit);
    let publisher_count = if plan.stage.publishes() { plan.workload.publishers } else { 0 };
    let mut publishers = (0..publisher_count)
        .map(|index| Publisher::open(plan, index, &topology.exchange, &bodies, &tally))
        .collect::<Result<Vec<_>>>()?;
    let open_consumer = || Consumer::open(plan, &topology.queues, &bodies, &tally);
    let mut consumer = plan.stage.consumes().then(open_consumer).transpose()?;

    let connections = publishers.iter().map(|publisher| &publisher.connection);
    let connections = connections.chain(consumer.iter().map(|consumer| &consumer.connection));
    let links = connections.map(|connection| Arc::clone(&connection.link)).collect();
    let mut supervisor = Supervisor { plan, tally: &tally, links, observer };

    let mut outcome = Outcome::default();
    outcome.elapsed = match (plan.workload.schedule, &mut consumer, &mut publishers[..]) {
        (Schedule::OneAtATime, Some(consumer), [publisher]) => {
            one_at_a_time(&mut supervisor, publisher, consumer, &mut outcome.latency)?
        }
        (Schedule::Together, Some(consumer), publishers) => {
            together(&mut supervisor, publishers, consumer, &mut outcome.longest_pause)?
        }
        (_, consumer, publishers) => publish_first(&mut supervisor, publishers, consumer.as_mut())?,
    };
    outcome.published = tally.progress().published;

    if let Some(consumer) = &mut consumer {
        supervisor.run(vec![Box::new(|| consumer.cancel())])?;
        topology.check_empty(&mut consumer.connection)?;
        consumer.connection.close()?;
        outcome.delivered = consumer.delivered;
        outcome.redelivered = consumer.redelivered;
    }
    publishers.iter_mut().try_for_each(|publisher| publisher.connection.close())?;
    Ok(outcome)
}

fn together(
    supervisor: &mut Supervisor<'_>,
    publishers: &mut [Publisher<'_>],
    consumer: &mut Consumer<'_>,
    longest_pause: &mut Option<Duration>,
) -> Result<Duration> {
    supervisor.run(vec![Box::new(|| consumer.subscribe())])?;
    let started = Instant::now();
    let mut elapsed = Duration::ZERO;
    let mut tasks: Vec<Task<'_>> = vec![Box::new(|| {
        *longest_pause = Some(consumer.receive_all()?);
        elapsed = started.elapsed();
        Ok(())
    })];
    tasks.extend(publishers.iter_mut().flat_map(|publisher| publisher.tasks(started)));
    supervisor.run(tasks)?;
    Ok(elapsed)
}

fn one_at_a_time(
    supervisor: &mut Supervisor<'_>,
    publisher: &mut Publisher<'_>,
    consumer: &mut Consumer<'_>,
    latency: &mut Option<Latency>,
) -> Result<Duration> {
    supervisor.run(vec![Box::new(|| consumer.subscribe())])?;
    let started = Instant::now();
    let mut elapsed = Duration::ZERO;
    supervisor.run(publisher.unconfirmed_tasks(|source, link| {
        *latency = Some(ping::measure(source, link, consumer, started)?);
        elapsed = started.elapsed();
        Ok(())
    }))?;
    Ok(elapsed)
}

/// A fill has no consumer, and a drain has no publishers.
fn publish_first(
    supervisor: &mut Supervisor<'_>,
    publishers: &mut [Publisher<'_>],
    consumer: Option<&mut Consumer<'_>>,
) -> Result<Duration> {
    let started = Instant::now();
    supervisor
        .run(publishers.iter_mut().flat_map(|publisher| publisher.tasks(started)).collect())?;
    if let Some(consumer) = consumer {
        supervisor.run(vec![Box::new(|| {
            consumer.subscribe().and_then(|()| consumer.receive_all()).map(drop)
        })])?;
    }
    Ok(started.elapsed())
}
