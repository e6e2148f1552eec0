//! What a node reports about itself. Counters only rise, and start from zero with the node, apart
//! from the counts of what a durable queue has dropped.

mod connection;
mod counters;
mod drops;
mod endpoints;
mod node;
mod queue;
mod traffic;

pub use self::connection::{
    ChannelStatus, ConnectionState, ConnectionStatus, ConsumerStatus, UnackedStatus,
};
pub use self::counters::{Counter, Counters};
pub use self::drops::{DropReason, Drops, NodeDrops};
pub use self::endpoints::{Certificate, Endpoints, TlsSession};
pub use self::node::{Alarms, Listener, Resources};
pub use self::queue::QueueStatus;
pub use self::traffic::{Churn, ExchangeTraffic, Sizes, Traffic};
