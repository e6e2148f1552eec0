//! Tasks for a role: its worklist, and the executors' side of it.

mod client;
mod connection;
mod offline_store;

pub use self::client::{Listed, Listing, Standing, WorklistClient};
pub use self::connection::{Receipt, WorklistConnection};
pub use self::offline_store::{OfflineStore, StoredTask};
