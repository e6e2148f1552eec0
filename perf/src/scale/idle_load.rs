//! The idle connections, queues or bindings that a broker is made to hold.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use lebre_codec::method::{
    BasicConsume, BasicPublish, BasicQos, BasicQosOk, ChannelClose, ChannelCloseOk, QueueDeclare,
};
use lebre_codec::{Properties, ReplyCode, content};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::{Dimension, Plan};
use crate::client::{CHANNEL, Connection, Deliveries, Inbox, Link};
use crate::error::{Error, Result};
use crate::load::routing;
use crate::load::topology::{Topology, declare_queue, delete_queue};
use crate::threads;

/// Durable declarations share a sync only if they come from different connections.
const WORKERS: usize = 32;
const BINDINGS_PER_QUEUE: u64 = 1000;
const SPARE_FILES: u64 = 100;

pub struct IdleLoad<'a> {
    plan: &'a Plan<'a>,
    topology: &'a Topology,
    count: u64,
    /// How many queues may have been declared.
    queues: AtomicU64,
    links: Mutex<Vec<Arc<Link>>>,
}

impl<'a> IdleLoad<'a> {
    pub fn new(plan: &'a Plan<'a>, topology: &'a Topology) -> Self {
        Self { plan, topology, count: 0, queues: 0.into(), links: Mutex::default() }
    }

    pub fn grow_to(&mut self, count: u64) -> Result<()> {
        let new = self.count..count;
        self.count = count;
        match self.plan.dimension {
            Dimension::Connections => {
                allow_files(self.plan.count + SPARE_FILES)?;
                self.add("connecting", new, |_, _| {
                    let link = self.plan.connect()?.link;
                    self.links.lock().unwrap_or_else(PoisonError::into_inner).push(link);
                    Ok(())
                })
            }
            Dimension::Queues => self.add("declaring", new, |connection, index| {
                let queue = self.declare(connection, index)?;
                pass_message(connection, &queue)
            }),
            _ => {
                let queues = 0..count.div_ceil(BINDINGS_PER_QUEUE);
                self.add("declaring", queues, |connection, index| {
                    self.declare(connection, index).map(drop)
                })?;
                let routing = self.plan.dimension.workload().routing;
                self.add("binding", new, |connection, index| {
                    // The numbers start after those of the workload's own bindings.
                    let number = usize::try_from(index + 1_000_000).unwrap_or(usize::MAX);
                    let queue = self.queue(index / BINDINGS_PER_QUEUE);
                    self.topology.bind(connection, &queue, &routing::other_binding(routing, number))
                })
            }
        }
    }

    /// Fails if the broker has dropped a connection.
    pub fn check(&mut self) -> Result<()> {
        let mut request = Vec::new();
        let mut inbox = Inbox::new();
        BasicQos::default().write(&mut request, CHANNEL);
        for link in self.links.get_mut().unwrap_or_else(PoisonError::into_inner) {
            link.send(&request)?;
            while inbox.take_reply(link, BasicQosOk::parse)?.is_none() {
                inbox.fill(link)?;
            }
        }
        Ok(())
    }

    /// Bindings go with their queues, so up to a thousand more may stay.
    pub fn shrink_to(&mut self, count: u64) -> Result<()> {
        let links = self.links.get_mut().unwrap_or_else(PoisonError::into_inner);
        links.truncate(count.try_into().unwrap_or(usize::MAX));
        let kept = if self.plan.dimension == Dimension::Queues {
            count
        } else {
            count.div_ceil(BINDINGS_PER_QUEUE)
        };
        let queues = kept..self.queues.fetch_min(kept, Ordering::Relaxed);
        self.share("deleting", queues, |connection, index| {
            delete_queue(connection, &self.queue(index))
        })
    }

    fn queue(&self, index: u64) -> String {
        format!("{}-held-{index}", self.topology.exchange)
    }

    fn declare(&self, connection: &mut Connection, index: u64) -> Result<String> {
        self.queues.fetch_max(index + 1, Ordering::Relaxed);
        let queue = self.queue(index);
        declare_queue(connection, &queue, QueueDeclare { durable: true, ..Default::default() })?;
        Ok(queue)
    }

    fn add(
        &self,
        doing: &'static str,
        indexes: Range<u64>,
        step: impl Fn(&mut Connection, u64) -> Result<()> + Sync,
    ) -> Result<()> {
        self.share(doing, indexes, |connection, index| {
            if self.plan.is_interrupted() {
                Err(Error::Interrupted)
            } else {
                step(connection, index)
            }
        })
    }

    fn share(
        &self,
        doing: &'static str,
        indexes: Range<u64>,
        step: impl Fn(&mut Connection, u64) -> Result<()> + Sync,
    ) -> Result<()> {
        let next = AtomicU64::new(indexes.start);
        let work = |_| {
            let mut connection = self.plan.connect()?;
            while let Some(index) =
                Some(next.fetch_add(1, Ordering::Relaxed)).filter(|index| *index < indexes.end)
            {
                (self.plan.progress)(doing, index, indexes.end);
                step(&mut connection, index)?;
            }
            connection.close()
        };
        threads::each(0..WORKERS, work).map(drop)
    }
}

/// A queue that was never used may cost less than one whose client has come and gone.
fn pass_message(connection: &mut Connection, queue: &str) -> Result<()> {
    let queue = queue.as_bytes();
    let consumer_tag = b"perf";
    let frame_max = connection.frame_max;
    connection.request(|out| {
        BasicPublish { routing_key: queue, ..Default::default() }.write(out, CHANNEL);
        content::write_header(out, CHANNEL, &Properties::default().to_bytes(), queue.len());
        content::write_body(out, CHANNEL, queue, frame_max);
        BasicConsume { queue, consumer_tag, no_ack: true, ..Default::default() }
            .write(out, CHANNEL);
    })?;
    let mut deliveries = Deliveries::default();
    while deliveries.take(connection)?.is_none() {
        connection.inbox.fill(&connection.link)?;
    }
    let close = ChannelClose { reply_code: ReplyCode::Success as u16, ..Default::default() };
    connection.call(|out| close.write(out, CHANNEL), ChannelCloseOk::parse)?;
    connection.open_channel(CHANNEL)
}

fn allow_files(count: u64) -> Result<()> {
    getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(soft, hard)| setrlimit(Resource::RLIMIT_NOFILE, soft.max(count), hard))
        .map_err(|_| Error::Plan("the hard limit on open files is too low for so many connections"))
}
