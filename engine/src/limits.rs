//! The limits on a node's memory, and on how long a consumer may take.

const MIB: usize = 1024 * 1024;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The largest body that may be published.
    pub max_message_bytes: usize,
    /// Half-received messages and open transactions, per connection. One message of the largest
    /// size always fits.
    pub uncommitted_bytes: usize,
    /// Publishes that a connection may have sent to shards and that are not yet done, after fan-out.
    pub publish_credit_bytes: usize,
    /// Deliveries that one shard may have on their way to one connection's socket.
    pub delivery_window_bytes: usize,
    /// The part of the delivery window that takes nothing from the node's budget, so that small messages never
    /// wait for other clients.
    pub free_window_bytes: usize,
    /// Unacked messages that one connection may hold from one shard.
    pub unacked_messages: u64,
    /// Ready messages that a queue keeps in memory before it paces publishers or pages to disk.
    pub queue_memory_bytes: usize,
    /// Bodies that a shard may always keep in memory.
    pub shard_memory_bytes: usize,
    /// Memory beyond `shard_memory_bytes`, which shards share.
    pub shared_memory_bytes: usize,
    /// How long a delivery may stay unacked, unless its queue or consumer says otherwise.
    pub consumer_timeout_ms: Option<u64>,
}

impl Limits {
    /// The most that `max_message_bytes` may be, as in RabbitMQ.
    pub const MAX_MESSAGE_BYTES_CEILING: usize = 512 * MIB;

    /// A shard need not tell a connection that this much of its credit is back.
    pub(crate) fn unreported_credit_bytes(&self) -> usize {
        self.publish_credit_bytes / 64
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_message_bytes: 16 * MIB,
            uncommitted_bytes: 256 * MIB,
            publish_credit_bytes: 2 * MIB,
            delivery_window_bytes: MIB / 2,
            free_window_bytes: 8 * 1024,
            unacked_messages: 1_000_000,
            queue_memory_bytes: MIB,
            shard_memory_bytes: 2 * MIB,
            shared_memory_bytes: 32 * MIB,
            consumer_timeout_ms: Some(30 * 60 * 1000),
        }
    }
}
