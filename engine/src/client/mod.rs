//! A client of the shards, in no protocol.
//!
//! Everything that reaches a queue goes through a [`Client`]: a connection of any [`Protocol`], and
//! the operator's publishes, gets and moves. It checks permissions and limits, routes, numbers
//! deliveries, confirms publishes, and carries its session through a failover. A protocol only
//! turns its frames into the client's methods, and the client's [`Event`]s into frames.
//!
//! | Files | Job |
//! |---|---|
//! | `session`, `state`, `event`, `protocol`, `call`, `status` | The client and its interface |
//! | `sasl`, `opening`, `open_vhost`, `quota` | Logging in, and the limits on connections and channels |
//! | `channels`, `channel`, `calls`, `queues` | Channels, and the calls that they make |
//! | `publish_checks`, `route_cache`, `confirms`, `transaction` | Publishing |
//! | `consumers`, `prefetch`, `unacked`, `holders`, `stream_options` | Consuming |
//! | `shard_buffers`, `inbox`, `resume_state` | The requests for each shard, its events, and what is resent after a failover |
//! | `credit`, `ingress`, `egress`, `windows`, `output` | The bounds on memory |

mod call;
mod calls;
mod channel;
mod channels;
mod confirms;
mod consumers;
mod context;
mod credit;
mod egress;
mod event;
mod holders;
mod inbox;
mod ingress;
mod meter;
mod open_vhost;
mod opening;
mod output;
mod prefetch;
mod protocol;
mod publish_checks;
mod queues;
mod quota;
mod resume_state;
mod route_cache;
pub mod sasl;
mod session;
mod shard_buffers;
mod shared;
mod sorted_map;
mod state;
mod status;
mod stream_options;
mod transaction;
mod unacked;
mod windows;

pub use self::call::{Call, ConsumeRequest, Reply};
pub use self::channel::Publish;
pub use self::context::NodeContext;
pub use self::egress::Egress;
pub use self::event::Event;
pub use self::ingress::Room;
pub use self::meter::Activity;
pub use self::open_vhost::View;
pub use self::output::Output;
pub use self::protocol::{Protocol, ProtocolDetails};
pub use self::publish_checks::check_size;
pub use self::queues::{is_reply_queue, random_name};
pub use self::quota::Quota;
pub use self::resume_state::ResumeStates;
pub use self::session::Client;
