//! The catalog's leader: it commits for the others, and grants and ends their leases.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, PoisonError};
use std::time::Instant;

use bytes::Bytes;
use lebre_broker::Epoch;
use lebre_store::catalog::Name;
use openraft::ReadPolicy;
use openraft::vote::RaftLeaderId as _;

use super::{Ask, Op, Told};
use crate::context::{Context, Raft, commit_as};
use crate::ids::{Group, Proposal};
use crate::net;
use crate::roster::Amendment;
use crate::settings::{LEASE, LEASE_MARGIN, RETRY, TICK};

/// Of one term. An earlier leader's grants all began before it.
#[derive(Debug, Default)]
pub struct Grants {
    term: u64,
    renewed: BTreeMap<Epoch, Instant>,
    /// Their end has been proposed, and may yet be committed.
    ending: BTreeSet<Epoch>,
}

impl Grants {
    fn of_term(&mut self, term: u64) -> Option<&mut Self> {
        if term > self.term {
            *self = Self { term, ..Self::default() };
        }
        (term == self.term).then_some(self)
    }

    fn renew(&mut self, epoch: Epoch, now: Instant) -> bool {
        self.renewed.insert(epoch, now);
        !self.ending.contains(&epoch)
    }

    /// Those of `live` whose nodes have surely stopped serving.
    fn lapsed(&mut self, live: &BTreeSet<Epoch>, now: Instant) -> BTreeSet<Epoch> {
        for &epoch in live {
            if now > *self.renewed.entry(epoch).or_insert(now) + LEASE + LEASE_MARGIN {
                self.ending.insert(epoch);
            }
        }
        // One that is newer than `live` may have been renewed already.
        let newest = live.last().copied().unwrap_or_default();
        self.renewed.retain(|epoch, _| live.contains(epoch) || *epoch > newest);
        self.ending.intersection(live).copied().collect()
    }
}

impl Context {
    pub async fn answer(&self, from: &Name, ask: Ask) -> Told {
        let told = match (ask, self.rafts.get(Group::Catalog)) {
            (Ask::Await(index), _) => {
                self.applied(index).await;
                Some(Told::Index(index))
            }
            (_, None) => None,
            (Ask::Propose(op, must_spread), Some(raft)) => {
                self.commit(&raft, op, must_spread).await.map(Told::Index)
            }
            (Ask::Read, Some(raft)) => read(&raft).await.map(Told::Index),
            (Ask::Renew(epoch), Some(raft)) => self.grant(&raft, epoch).await,
            (Ask::Enter { folder }, Some(raft)) => self.let_in(&raft, from, folder).await,
        };
        told.unwrap_or(Told::NoLeader)
    }

    async fn commit(&self, raft: &Raft, op: Bytes, must_spread: bool) -> Option<u64> {
        let index = raft.client_write(Proposal(op)).await.ok()?.log_id.index;
        if must_spread {
            let catalog = self.catalog();
            let holders = catalog.epochs().map(|(epoch, node)| self.reach(epoch, node, index));
            futures_util::future::join_all(holders).await;
        }
        Some(index)
    }

    /// Returns once the node has applied `index`, or its epoch has ended.
    async fn reach(&self, epoch: Epoch, node: &Name, index: u64) {
        let ask = net::encode(&Ask::Await(index));
        let applied = async {
            while node != self.name()
                && self.mesh.call(node, net::Service::Control, ask.clone()).await.is_err()
            {
                tokio::time::sleep(RETRY).await;
            }
        };
        tokio::select! {
            () = applied => {}
            () = self.ended(epoch) => {}
        }
    }

    async fn grant(&self, raft: &Raft, epoch: Epoch) -> Option<Told> {
        let read = raft.get_read_linearizer(ReadPolicy::ReadIndex).await.ok()?;
        let term = read.read_log_id().committed_leader_id().term;
        let index = read.read_log_id().index();
        // An epoch that is ending in this term is in the grants, or has stopped asking. So only
        // earlier terms must be applied, and a large import holds up no lease.
        if read.applied().is_none_or(|it| it.leader_id.term != term) {
            read.await_ready(raft).await.ok()?;
        }
        let mut grants = self.grants.lock().unwrap_or_else(PoisonError::into_inner);
        let is_granted =
            self.catalog().is_live(epoch) && grants.of_term(term)?.renew(epoch, Instant::now());
        Some(if is_granted { Told::Index(index) } else { Told::Refused })
    }

    async fn let_in(&self, raft: &Raft, node: &Name, folder: u64) -> Option<Told> {
        read(raft).await?;
        if self.state().roster.nodes.get(node).is_some_and(|it| it.folder != Some(folder)) {
            let enter = Op::Amend(Amendment::Enter { node: node.clone(), folder });
            self.commit(raft, net::encode(&enter), false).await?;
        }
        let roster = &self.state().roster;
        let is_own = roster.nodes.get(node).is_some_and(|it| it.folder == Some(folder));
        let replica = roster.replica(Group::Catalog, node).filter(|_| is_own);
        Some(replica.map_or(Told::Refused, Told::Replica))
    }
}

/// An index that this leader has applied, once a majority has just confirmed it.
async fn read(raft: &Raft) -> Option<u64> {
    Some(raft.ensure_linearizable(ReadPolicy::ReadIndex).await.ok()?.index())
}

/// Ends the epochs that are not renewed.
pub async fn end_lapsed_epochs(context: Arc<Context>, raft: Raft) {
    loop {
        tokio::time::sleep(TICK).await;
        let Ok(leader) = raft.as_leader() else { continue };
        let catalog = context.catalog();
        let live = catalog.epochs().map(|(epoch, _)| epoch).collect();
        let lapsed = {
            let mut grants = context.grants.lock().unwrap_or_else(PoisonError::into_inner);
            grants.of_term(leader.leader_id().term).map(|it| it.lapsed(&live, Instant::now()))
        };
        for epoch in lapsed.into_iter().flatten() {
            let end = Proposal(net::encode(&Op::EndEpoch(epoch)));
            if commit_as(&raft, leader.leader_id().to_committed(), end).await.is_some() {
                let node = catalog.node_of(epoch).map(|it| &**it);
                tracing::warn!(node, "a node's lease has ended; what its clients held is requeued");
            }
        }
    }
}
