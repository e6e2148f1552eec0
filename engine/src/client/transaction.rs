//! What an open transaction holds. A commit makes its publishes durable before it applies its acks,
//! so that a crash in between can repeat a message and never lose one.

use lebre_codec::content::Address;

use super::ingress::Ingress;
use super::open_vhost::View;
use super::publish_checks::check_write;
use super::shard_buffers::Publication;
use super::unacked::Deliveries;
use crate::catalog::Right;
use crate::data::{Chunk, QueueKey};
use crate::error::Error;
use crate::message::Annotations;
use crate::routing::fan_out;
use crate::rpc::{ChunkFlags, Outcome};

/// A message that has been routed, and waits for the commit.
#[derive(Debug)]
pub struct UncommittedPublish {
    pub chunk: Chunk,
    pub queues: Box<[QueueKey]>,
    pub flags: ChunkFlags,
    pub must_return: bool,
}

#[derive(Debug, Default)]
pub struct Transaction {
    publishes: Vec<UncommittedPublish>,
    /// What the publishes take of the client's ingress.
    bytes: usize,
    /// The index of the catalog that allowed the first publish.
    allowed_by: Option<u64>,
    pub settlements: Vec<(Deliveries, Outcome)>,
    /// A queue had no room for something that is being committed.
    pub is_refused: bool,
}

impl Transaction {
    pub fn publish_count(&self) -> usize {
        self.publishes.len()
    }

    pub fn publish(
        &mut self,
        queues: &[QueueKey],
        publication: &Publication<'_>,
        must_return: bool,
        ingress: &mut Ingress,
        view: &View<'_>,
    ) -> Result<(), Error> {
        let Publication { message, own, flags, .. } = *publication;
        // The message is counted as it will be at the commit, after fan-out.
        let size = message.size();
        let copies = if fan_out::is_shared(size, queues.len()) { 1 } else { queues.len().max(1) };
        let bytes = size * copies + size_of::<UncommittedPublish>() * (1 + queues.len());
        ingress.reserve(bytes)?;
        self.bytes += bytes;
        self.allowed_by.get_or_insert(view.catalog_index);
        let chunk = own.cloned().unwrap_or_else(|| Chunk::of(message));
        self.publishes.push(UncommittedPublish {
            chunk,
            queues: queues.into(),
            flags,
            must_return,
        });
        Ok(())
    }

    pub fn take_publishes(&mut self, ingress: &mut Ingress) -> Vec<UncommittedPublish> {
        ingress.release(std::mem::take(&mut self.bytes));
        self.allowed_by = None;
        std::mem::take(&mut self.publishes)
    }

    /// Fails if the user has lost a permission since a publish was checked.
    pub fn check_still_allowed(&self, view: &View<'_>) -> Result<(), Error> {
        if self.allowed_by == Some(view.catalog_index) {
            return Ok(());
        }
        for message in self.publishes.iter().flat_map(|publish| publish.chunk.messages()) {
            let (exchange, key) = Address(message.address).split();
            let exchange = String::from_utf8_lossy(exchange);
            check_write(&exchange, view)?;
            let further = Annotations::parse(message.annotations).keys;
            for key in further.into_iter().map(|(key, _)| key).chain([key]) {
                view.access().check_topic(Right::Write, &exchange, key)?;
            }
        }
        Ok(())
    }
}
