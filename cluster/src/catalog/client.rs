//! Asking the catalog's leader, wherever it is.

use std::time::Duration;

use lebre_store::catalog::Name;
use tokio::time::timeout;

use super::{Ask, Op, Told};
use crate::context::Context;
use crate::ids::Group;
use crate::net::{self, Service};
use crate::pulse;
use crate::settings::LEASE;

/// For a leader that has lost its majority and does not know it yet.
const PATIENCE: Duration = LEASE;

/// What was proposed may or may not be committed.
#[derive(Debug, thiserror::Error)]
#[error("a majority of the cluster's nodes cannot be reached")]
pub struct NoLeader;

impl Context {
    fn catalog_leader(&self) -> Option<Name> {
        pulse::leader_of(Group::Catalog, &self.pulses()).cloned()
    }

    pub async fn ask_node(&self, node: &Name, ask: &Ask) -> Told {
        if node == self.name() {
            return self.answer(node, ask.clone()).await;
        }
        let answer = self.mesh.call(node, Service::Control, net::encode(ask)).await;
        answer.ok().and_then(|bytes| net::decode(&bytes).ok()).unwrap_or(Told::NoLeader)
    }

    /// One attempt, which is given up if the leader changes.
    pub async fn ask(&self, ask: &Ask) -> Told {
        let mut pulses = self.pulses.subscribe();
        let Some(leader) = self.catalog_leader() else { return Told::NoLeader };
        let has_changed =
            pulses.wait_for(|it| pulse::leader_of(Group::Catalog, it) != Some(&leader));
        tokio::select! {
            told = self.ask_node(&leader, ask) => told,
            _ = has_changed => Told::NoLeader,
        }
    }

    /// Returns the index that it is told, once this node has applied that.
    pub async fn ask_and_apply(&self, ask: &Ask) -> Result<u64, NoLeader> {
        let Told::Index(index) = self.ask(ask).await else { return Err(NoLeader) };
        self.applied(index).await;
        Ok(index)
    }

    pub async fn applied(&self, index: u64) {
        let _ = self.state.subscribe().wait_for(|state| state.index >= index).await;
    }

    /// Returns once this node has all that was committed before the call.
    pub async fn catch_up(&self) -> Result<u64, NoLeader> {
        timeout(PATIENCE, self.ask_and_apply(&Ask::Read)).await.unwrap_or(Err(NoLeader))
    }

    pub async fn propose(&self, op: &Op) -> Result<u64, NoLeader> {
        // A shard's new leader waits only for the epochs that it knows of.
        let must_spread = matches!(op, Op::StartEpoch { .. });
        let ask = Ask::Propose(net::encode(op), must_spread);
        timeout(PATIENCE, self.ask_and_apply(&ask)).await.unwrap_or(Err(NoLeader))
    }
}
