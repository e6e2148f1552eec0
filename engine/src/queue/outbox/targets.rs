//! Routing an outbox's messages, and gathering those for each target.

use lebre_codec::content::Address;

use crate::bindings::Envelope;
use crate::catalog::QueueEntry;
use crate::data::{Chunk, ChunkBuilder, Message, Seq};
use crate::message::{self, Annotations, death};
use crate::routing::Route;
use crate::turn::Turn;

/// The messages of a batch for one target.
#[derive(Default)]
pub struct Bundle {
    chunks: Vec<Chunk>,
    open: ChunkBuilder,
    seqs: Vec<Seq>,
}

impl Bundle {
    fn seal(&mut self) {
        if self.open.count() > 0 {
            self.chunks.push(std::mem::take(&mut self.open).finish());
        }
    }

    /// The chunks, and the outbox's number for each of their messages.
    pub fn finish(mut self) -> (Vec<Chunk>, Vec<Seq>) {
        self.seal();
        (self.chunks, self.seqs)
    }

    /// Adds a message. With `shared`, the message is that chunk, which other targets get too.
    pub fn push(&mut self, seq: Seq, message: &Message<'_>, shared: Option<&Chunk>) {
        if shared.is_some() || !self.open.has_room_for(message) {
            self.seal();
        }
        match shared {
            Some(chunk) => self.chunks.push(chunk.clone()),
            None => self.open.push(message),
        }
        self.seqs.push(seq);
    }
}

/// Whether the message must wait instead of taking this route. Dead letters that fan out could fill
/// a disk, with no publisher for the disk alarm to block.
pub fn must_wait(route: &Route, turn: &Turn<'_>) -> bool {
    (turn.is_disk_short && route.queues.len() > 1) || route.is_too_costly
}

/// Routes the message, and returns how many targets were left out because they would close a cycle.
pub fn find_targets(
    route: &mut Route,
    message: &Message<'_>,
    source: &QueueEntry,
    turn: &Turn<'_>,
) -> usize {
    let (exchange, key) = Address(message.address).split();
    let properties = message::properties(message);
    let annotations = Annotations::parse(message.annotations);
    let envelope = Envelope { key, further_keys: &annotations.keys, properties: &properties };
    route.clear();
    let Some(vhost) = turn.catalog.vhost(source.record.vhost) else { return 0 };
    // A delayed message goes on from the exchange that held it, whatever it was published to.
    let is_delayed = source.settings.holds_delayed;
    let name = if is_delayed { source.record.name.as_bytes() } else { exchange };
    if name.is_empty() {
        route.find_by_name(vhost, &envelope);
    } else if let Some(exchange) = str::from_utf8(name).ok().and_then(|name| vhost.exchange(name)) {
        route.find(vhost, exchange, &envelope);
    }
    let routed = route.queues.len();
    route.queues.retain(|&target| {
        let visible =
            turn.catalog.queue(target).filter(|queue| !is_delayed && !queue.settings.holds_delayed);
        !visible
            .is_some_and(|target| death::is_cycle(&properties, &annotations, &target.record.name))
    });
    routed - route.queues.len()
}
