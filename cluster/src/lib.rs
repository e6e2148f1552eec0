//! Several nodes as one broker: one Raft group for the catalog, and one for each shard.
//!
//! The broker's three seams are filled by `catalog::committer`, `shards::leader` and `router`.
//!
//! A folder imports only those above it in this table.
//!
//! | Folder | Job |
//! |---|---|
//! | `net` | The links between nodes |
//! | `raft` | Raft's messages, over those links |
//! | `storage` | Raft's log, state machine and snapshots, in the data folder |
//! | `cluster_map` | The nodes, and which replicas each should have |
//! | `health` | What nodes tell each other of their state, and who should lead as a result |
//! | `catalog` | The catalog's group, which also keeps the cluster map and grants leases |
//! | `shards` | The shards' groups |
//! | `admin` | An operator's status queries and changes of membership |
//! | `tasks` | The background tasks of a node, which `running` starts |

mod admin;
mod catalog;
mod cluster_map;
mod context;
mod encoding;
mod error;
mod formation;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod health;
pub mod ids;
mod lease_table;
mod messages;
pub mod net;
mod raft;
mod router;
mod running;
pub mod salvage;
mod settings;
mod shards;
pub mod snapshot;
pub mod storage;
mod tasks;
mod version;

pub use error::Error;
pub use running::Cluster;
pub use settings::{Settings, parse_node_name, parse_peer};
