//! What operators ask of the shards. It goes through the engine's client, as a connection's work does,
//! so it meets the same checks and works wherever a shard is.

mod client;
pub mod operator;
mod queue_stats;

pub use self::queue_stats::QueueStats;
