//! Publishes as fast as the broker takes messages, or confirms them.

use std::time::Instant;

use lebre_codec::method::{BasicAck, BasicQos, BasicQosOk, ConfirmSelect, ConfirmSelectOk};

use super::body::Bodies;
use super::confirms::Confirms;
use super::ring::Ring;
use super::supervisor::Task;
use super::tally::Tally;
use super::{Limit, Plan};
use crate::client::{CHANNEL, Connection, Link};
use crate::error::Result;

pub struct Publisher<'a> {
    pub connection: Connection,
    source: Source<'a>,
    confirm_window: Option<u64>,
}

/// One publisher's share of a run's messages.
pub struct Source<'a> {
    ring: Ring,
    tally: &'a Tally,
    limit: Limit,
    published: u64,
    exhausted: bool,
}

impl Source<'_> {
    /// The frames of up to `wanted` messages, unless the limit has been reached.
    pub fn next_batch(&mut self, wanted: u64, started: Instant) -> Option<&[u8]> {
        if self.exhausted {
            return None;
        }
        let left = match self.limit {
            Limit::Messages(share) => share - self.published,
            // One more message is sent, because the tally must hear of the end before the last
            // message goes.
            Limit::Time(duration) if started.elapsed() >= duration => 1,
            Limit::Time(_) => u64::MAX,
        };
        let (frames, count) = self.ring.take(wanted.min(left));
        self.published += count;
        self.exhausted = count == left;
        self.tally.add_published(count, self.exhausted);
        Some(frames)
    }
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
        let limit = match plan.limit {
            Limit::Messages(total) => {
                let publishers = u64::from(workload.publishers);
                let extra = u64::from(index) < total % publishers;
                Limit::Messages(total / publishers + u64::from(extra))
            }
            time @ Limit::Time(_) => time,
        };
        let ring = Ring::new(workload, bodies, exchange, index, connection.frame_max);
        let source = Source { ring, tally, limit, published: 0, exhausted: false };
        Ok(Self { connection, source, confirm_window: workload.confirm_window })
    }

    pub fn tasks(&mut self, started: Instant) -> Vec<Task<'_>> {
        if let Some(window) = self.confirm_window {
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

    fn publish_confirmed(&mut self, window: u64, started: Instant) -> Result<()> {
        let Self { connection, source, .. } = self;
        let mut confirms = Confirms::default();
        loop {
            let confirmed = confirms.count();
            let in_flight = source.published - confirmed;
            if in_flight < window
                && let Some(frames) = source.next_batch(window - in_flight, started)
            {
                connection.send(frames)?;
                continue;
            }
            if in_flight == 0 {
                return Ok(());
            }
            connection.inbox.fill(&connection.link)?;
            while let Some(ack) = connection.inbox.take_reply(&connection.link, BasicAck::parse)? {
                confirms.record(ack, source.published)?;
            }
            source.tally.add_confirmed(confirms.count() - confirmed);
        }
    }
}
