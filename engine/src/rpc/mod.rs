//! What clients and shards say to each other. They share nothing else.
//!
//! A client sends each shard one [`RequestBatch`] for all that a socket read brought, and a shard
//! sends each client one [`EventBatch`] a turn. Both can be serialised, so a shard can be on another node.

mod browse;
pub mod delayed;
mod events;
mod forward;
mod requests;
mod resume;

pub(crate) use self::browse::PAGE_BYTES;
pub use self::browse::{BrowsedRun, Page, Span};
pub use self::events::{Answer, ConsumerEvent, DeliveryHeader, EventBatch, Run, ShardEvent};
pub use self::forward::{Forward, Transfer};
pub use self::requests::{
    Append, ChunkFlags, ConsumerOptions, Outcome, PublishSpan, QueueRequest, Request, RequestBatch,
    Settlement, StreamOptions, StreamStart, WindowUpdate,
};
pub use self::resume::{Holding, Resume, Subscription};
