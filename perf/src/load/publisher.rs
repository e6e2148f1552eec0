//! Publishes as fast as the broker takes messages or confirms them, or by a timetable.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Instant;

use lebre_codec::method::{BasicAck, BasicQos, BasicQosOk, ConfirmSelect, ConfirmSelectOk};
use nix::sys::prctl::set_timerslack;

use super::body::Bodies;
use super::confirms::Confirms;
use super::ring::Ring;
use super::source::Source;
use super::supervisor::Task;
use super::tally::Tally;
use super::timetable::Timetable;
use super::{Plan, Workload};
use crate::client::{CHANNEL, Connection, Inbox, Link};
use crate::error::Result;

pub struct Publisher<'a> {
    pub connection: Connection,
    source: Source<'a>,
    workload: Workload,
    index: u16,
}

impl<'a> Publisher<'a> {
    pub fn open(
        plan: &Plan,
        index: u16,
        exchange: &str,
        bodies: &Bodies,
        tally: &'a Tally,
    ) -> Result<Self> {
        let workload = &plan.workload;
        let mut connection = Connection::open(&plan.broker, plan.timeout)?;
        if workload.confirm_window.is_some() {
            let select = ConfirmSelect { no_wait: false };
            connection.call(|out| select.write(out, CHANNEL), ConfirmSelectOk::parse)?;
        }
        let ring = Ring::new(workload, bodies, exchange, index, connection.frame_max);
        let source = Source::new(workload, plan.publishers_limit(), index, ring, tally);
        Ok(Self { connection, source, workload: *workload, index })
    }

    pub fn tasks(&mut self, started: Instant) -> Vec<Task<'_>> {
        if let Some(timetable) = Timetable::of(&self.workload, started) {
            return self.paced_tasks(timetable, started);
        }
        if let Some(window) = self.workload.confirm_window {
            return vec![Box::new(move || self.publish_confirmed(window, started))];
        }
        self.unconfirmed_tasks(move |source, link| {
            while let Some(frames) = source.next_batch(u64::MAX, started) {
                link.send(frames)?;
            }
            Ok(())
        })
    }

    /// Runs `publish`, which only writes, beside a task that sleeps in a read in case the broker
    /// blocks or closes the connection. A harmless request at the end wakes and ends that task.
    pub fn unconfirmed_tasks<'t>(
        &'t mut self,
        publish: impl FnOnce(&mut Source<'_>, &Link) -> Result<()> + Send + 't,
    ) -> Vec<Task<'t>> {
        let Self { connection: Connection { link, inbox, .. }, source, .. } = self;
        let link = &**link;
        let write = move || {
            publish(source, link)?;
            let mut request = Vec::new();
            BasicQos::default().write(&mut request, CHANNEL);
            link.send(&request)
        };
        let listen = move || {
            while inbox.take_reply(link, BasicQosOk::parse)?.is_none() {
                inbox.fill(link)?;
            }
            Ok(())
        };
        vec![Box::new(write), Box::new(listen)]
    }

    /// One task writes each message when it is due, and another reads the confirms, so that a slow
    /// confirm holds no message back.
    fn paced_tasks(&mut self, timetable: Timetable, started: Instant) -> Vec<Task<'_>> {
        let Self { connection: Connection { link, inbox, .. }, source, index, .. } = self;
        let (link, tally) = (&**link, source.tally);
        let total = source.total().expect("a paced run's limit is a count");
        let published = Arc::new(AtomicU64::new(0));
        let written = Arc::clone(&published);
        let write = move || {
            // By default a sleep may last 50 µs too long, which would count as the broker's latency.
            // A kernel that refuses the change adds that to every broker alike.
            let _ = set_timerslack(1);
            while let Some(frames) = source.next_batch(1, started) {
                let sequence = written.load(Ordering::Relaxed);
                let due = timetable.due(*index, sequence);
                thread::sleep(due.saturating_duration_since(Instant::now()));
                written.store(sequence + 1, Ordering::Release);
                link.send(frames)?;
            }
            Ok(())
        };
        let listen = move || {
            let mut confirms = Confirms::default();
            while confirms.count() < total {
                inbox.fill(link)?;
                let published = published.load(Ordering::Acquire);
                tally.add_confirmed(take_confirms(inbox, link, &mut confirms, published)?);
            }
            Ok(())
        };
        vec![Box::new(write), Box::new(listen)]
    }

    fn publish_confirmed(&mut self, window: u64, started: Instant) -> Result<()> {
        let Self { connection, source, .. } = self;
        let mut confirms = Confirms::default();
        loop {
            let in_flight = source.published - confirms.count();
            if in_flight < window
                && let Some(frames) = source.next_batch(window - in_flight, started)
            {
                connection.send(frames)?;
                continue;
            }
            if in_flight == 0 {
                return Ok(());
            }
            let Connection { link, inbox, .. } = connection;
            inbox.fill(link)?;
            source.tally.add_confirmed(take_confirms(
                inbox,
                link,
                &mut confirms,
                source.published,
            )?);
        }
    }
}

/// Records the confirms that have been read, and returns how many publishes they cover.
fn take_confirms(
    inbox: &mut Inbox,
    link: &Link,
    confirms: &mut Confirms,
    published: u64,
) -> Result<u64> {
    let before = confirms.count();
    while let Some(ack) = inbox.take_reply(link, BasicAck::parse)? {
        confirms.record(ack, published)?;
    }
    Ok(confirms.count() - before)
}
