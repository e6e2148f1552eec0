//! The storage, on real folders.

mod damage;
mod fixture;
mod rafts;
mod replicas;
mod snapshots;

use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;

use super::{LogStore, StateMachine};
use crate::ids::Types;

struct Builder;

impl StoreBuilder<Types, LogStore, StateMachine, TempDir> for Builder {
    async fn build(&self) -> Result<(TempDir, LogStore, StateMachine), StorageError<Types>> {
        let (folder, disk) = fixture::member().await;
        let (log, machine) = fixture::replica(&disk, fixture::SHARD, 1).await;
        Ok((folder, log, machine))
    }
}

#[tokio::test]
async fn openrafts_suite_passes() {
    Suite::test_all(Builder).await.unwrap();
}
