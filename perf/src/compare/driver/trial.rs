//! What one cell asks of its clients, and the instruments that watch them.

use std::time::{Duration, Instant};

use hdrhistogram::Histogram;

use crate::compare::{CLIENTS, Cell, Figures, Percentiles, Plan, Profile, Task};
use crate::error::Result;
use crate::load::body::Bodies;
use crate::load::{Client, QueueType, Routing, Schedule, Workload};
use crate::process::Process;

/// Consuming is quicker than producing, and should not run dry at once.
const FILL_TIME_BOXES: u32 = 2;

pub struct Trial<'a> {
    pub cell: Cell,
    /// What the producers send.
    pub workload: Workload,
    pub bodies: Bodies,
    pub timeout: Duration,
    /// Each consumer's share of the messages in flight.
    pub prefetch: u16,
    plan: &'a Plan<'a>,
    time_box: Duration,
    process: Option<Process>,
}

/// What one client did.
pub struct Share {
    pub messages: u64,
    latencies_us: Histogram<u64>,
}

impl Share {
    pub fn new() -> Self {
        Self { messages: 0, latencies_us: Histogram::new(2).expect("the precision is valid") }
    }

    pub fn record(&mut self, latency: Duration, messages: u64) {
        let microseconds = latency.as_micros().try_into().unwrap_or(u64::MAX);
        self.latencies_us.record_n(microseconds, messages).expect("the histogram grows as needed");
    }
}

impl<'a> Trial<'a> {
    pub fn new(
        plan: &'a Plan<'a>,
        cell: Cell,
        time_box: Duration,
        process: Option<Process>,
    ) -> Self {
        let is_fill = cell.task == Task::Consume;
        // With many producers, even a broker that syncs for each connection builds a backlog.
        let publishers = if is_fill { CLIENTS[CLIENTS.len() - 1] } else { cell.clients };
        let share_of = |clients| plan.settings.in_flight.div_ceil(clients);
        let confirms = is_fill || plan.settings.profile == Profile::LikeForLike;
        let workload = Workload {
            name: cell.task.name(),
            summary: "",
            body_bytes: cell.body_bytes,
            headers: if cell.task == Task::Headers { 2 } else { 0 },
            persistent: true,
            confirm_window: confirms.then_some(share_of(publishers).into()),
            prefetch: None,
            queue_type: QueueType::Default,
            routing: match cell.task {
                Task::Direct | Task::Consume => Routing::Direct,
                Task::Fanout => Routing::Fanout,
                Task::Topic => Routing::Topic { other_bindings: 0, varies_key: false },
                Task::Headers => Routing::Headers { other_bindings: 0 },
            },
            publishers,
            queues: 1,
            remote_consumer: false,
            schedule: Schedule::PublishFirst,
            client: Client::Batching,
        };
        let bodies = Bodies::new(&workload);
        let prefetch = share_of(cell.clients);
        Self { cell, workload, bodies, timeout: plan.timeout, prefetch, plan, time_box, process }
    }

    pub fn is_over(&self, started: Instant) -> bool {
        self.has_run(self.time_box, started)
    }

    fn has_run(&self, time: Duration, started: Instant) -> bool {
        started.elapsed() >= time || self.plan.check_interrupt().is_err()
    }

    /// How many more messages a producer may send. Its first messages go however short the time is.
    pub fn allowance(&self, producer: u16, sent: u64, started: Instant) -> u64 {
        let total = self.plan.settings.messages;
        let producers = u64::from(self.workload.publishers);
        let share = total / producers + u64::from(u64::from(producer) < total % producers);
        let time_box =
            self.time_box * if self.cell.task == Task::Consume { FILL_TIME_BOXES } else { 1 };
        if sent > 0 && self.has_run(time_box, started) { 0 } else { share - sent }
    }

    /// Times `work`, and gives how many messages each of its clients had.
    pub fn time(
        &self,
        work: impl FnOnce(Instant) -> Result<Vec<Share>>,
    ) -> Result<(Figures, Vec<u64>)> {
        let cpu_times = || -> Result<_> {
            Ok((
                self.process.map(Process::cpu_time).transpose()?,
                Process(std::process::id()).cpu_time()?,
            ))
        };
        let timed = || -> Result<_> {
            let cpu_before = cpu_times()?;
            let started = Instant::now();
            let shares = work(started)?;
            Ok((shares, started.elapsed(), cpu_before, cpu_times()?))
        };
        let (result, memory) = match self.process {
            Some(process) => {
                process.watch_memory(timed).map(|(result, memory)| (result, Some(memory)))?
            }
            None => (timed(), None),
        };
        let (shares, elapsed, (broker_before, own_before), (broker_after, own_after)) = result?;
        let counts: Vec<u64> = shares.iter().map(|share| share.messages).collect();
        let messages: u64 = counts.iter().sum();
        let mut all = Share::new().latencies_us;
        for share in &shares {
            all += &share.latencies_us;
        }
        let per_message = |(after, before): (Duration, Duration)| {
            (after.saturating_sub(before).as_nanos() as f64 / messages as f64).round() / 1e3
        };
        let figures = Figures {
            messages,
            seconds: elapsed.as_secs_f64(),
            latency_us: (!all.is_empty()).then(|| Percentiles {
                p50: all.value_at_quantile(0.5),
                p90: all.value_at_quantile(0.9),
                p99: all.value_at_quantile(0.99),
                max: all.max(),
            }),
            cpu_us_per_message: broker_after.zip(broker_before).map(per_message),
            client_cpu_us_per_message: per_message((own_after, own_before)),
            peak_anonymous_bytes: memory.map(|memory| memory.peak),
        };
        Ok((figures, counts))
    }
}
