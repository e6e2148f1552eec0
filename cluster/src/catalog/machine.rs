//! The state machine of the catalog's group. Every node applies its entries with the same result.

use std::io;
use std::sync::Arc;

use futures_lite::future::Boxed;
use lebre_engine::catalog::{Catalog, Command, Effects};
use lebre_engine::data::Batch;
use lebre_engine::data::records::{CatalogWrite, Name, Record};
use lebre_engine::ids::LeaseId;

use super::Op;
use crate::cluster_map::{ClusterMap, MembershipChange};
use crate::context::{AppliedState, BatchResults, Context};
use crate::encoding;
use crate::ids::Proposal;
use crate::storage::Interpreter;
use crate::version::VersionRange;

const LARGE_BYTES: usize = 256 * 1024;

pub struct CatalogMachine(pub Arc<Context>);

struct Draft {
    node: Name,
    catalog: Catalog,
    state: AppliedState,
    effects: Effects,
    own: Option<BatchResults>,
}

impl Draft {
    fn apply(&mut self, index: u64, op: Option<Op>) {
        let before = self.catalog.clone();
        match op {
            None => {}
            Some(Op::Membership(change)) => self.apply_change(&change),
            Some(Op::StartLease { node, folder, after }) => self.start_lease(&node, folder, after),
            Some(Op::EndLease(lease_id)) => self.catalog.end_lease(lease_id, &mut self.effects),
            Some(Op::Commands { lease_id, serial, commands }) => {
                self.run(lease_id, serial, commands);
            }
        }
        if self.catalog.index() != before.index() {
            self.state.changed_at = index;
        }
        self.state.index = index;
        self.catalog.renumber(index, Some(&before));
    }

    fn apply_change(&mut self, change: &MembershipChange) {
        if let Ok(cluster_map) = self.state.cluster_map.with_change(change) {
            self.state.cluster_map = cluster_map;
        }
    }

    fn start_lease(&mut self, node: &Name, folder: u64, after: LeaseId) {
        let entry = self.state.cluster_map.nodes.get_mut(node);
        if let Some(entry) =
            entry.filter(|entry| (entry.folder, entry.lease_id) == (Some(folder), after))
        {
            entry.lease_id = self.catalog.start_lease(node, &mut self.effects);
            entry.serial = 0;
        }
    }

    fn run(&mut self, lease_id: LeaseId, serial: u64, commands: Vec<Command>) {
        let Some(node) = self.catalog.node_of(lease_id).cloned() else { return };
        let entry = self.state.cluster_map.nodes.get_mut(&node);
        let Some(entry) =
            entry.filter(|entry| (entry.lease_id, entry.serial + 1) == (lease_id, serial))
        else {
            return;
        };
        entry.serial = serial;
        let mut effects = Effects::default();
        let apply = |command| self.catalog.apply_from(lease_id, command, &mut effects);
        let results = commands.into_iter().map(apply).collect();
        if node == self.node {
            let Effects { declared_queues, created_queues, deleted_queues, .. } = effects;
            let counts =
                Effects { declared_queues, created_queues, deleted_queues, ..Effects::default() };
            self.own = Some(BatchResults { batch: (lease_id, serial), each: results, counts });
        }
        self.effects.append(effects);
    }
}

impl Interpreter for CatalogMachine {
    fn apply(&mut self, entries: Vec<(u64, Option<Proposal>)>) -> Boxed<io::Result<Vec<Batch>>> {
        let context = self.0.clone();
        let versions = context.mesh.versions();
        Box::pin(async move {
            let is_large = |(_, proposal): &(u64, Option<Proposal>)| {
                proposal.as_ref().is_some_and(|Proposal(bytes)| bytes.len() > LARGE_BYTES)
            };
            let ops = if entries.iter().any(is_large) {
                run_blocking(&context, move |_| decode(entries, versions)).await??
            } else {
                decode(entries, versions)?
            };
            let is_heavy = ops.iter().filter_map(|(_, op)| op.as_ref()).any(Op::is_heavy);
            let apply = move |context: &Context| apply_all(context, ops).map(|batch| vec![batch]);
            if is_heavy { run_blocking(&context, apply).await? } else { apply(&context) }
        })
    }

    fn restore(&mut self, index: Option<u64>, records: Vec<Record>) -> io::Result<()> {
        let (catalog, state) = restored(index.unwrap_or(0), records, self.0.mesh.versions())?;
        let effects = catalog.differences(&self.0.catalog());
        self.0.install(catalog, &effects, state);
        Ok(())
    }
}

fn restored(
    index: u64,
    records: Vec<Record>,
    versions: VersionRange,
) -> io::Result<(Catalog, AppliedState)> {
    let cluster_map = records.iter().find_map(|record| match record {
        Record::ClusterMap(bytes) => Some(ClusterMap::from_stored(bytes, versions)),
        _ => None,
    });
    let cluster_map = cluster_map.transpose()?.unwrap_or_default();
    let mut catalog = Catalog::restore(records).map_err(io::Error::other)?;
    catalog.renumber(index, None);
    Ok((catalog, AppliedState { index, changed_at: index, cluster_map }))
}

/// The writes of `entries`, which go on from `records` as of entry `index`, with no node running.
pub fn replay(
    records: Vec<Record>,
    index: u64,
    entries: Vec<(u64, Option<Proposal>)>,
) -> io::Result<Vec<CatalogWrite>> {
    let versions = VersionRange::THIS_BUILD;
    let (catalog, state) = restored(index, records, versions)?;
    let effects = Effects::default();
    let mut draft = Draft { node: Name::default(), catalog, state, effects, own: None };
    for (index, op) in decode(entries, versions)? {
        draft.apply(index, op);
    }
    let mut writes = draft.effects.writes;
    writes.push(CatalogWrite::Put(Record::ClusterMap(draft.state.cluster_map.to_stored())));
    Ok(writes)
}

fn decode(
    entries: Vec<(u64, Option<Proposal>)>,
    known: VersionRange,
) -> io::Result<Vec<(u64, Option<Op>)>> {
    let decode = |(index, proposal): (u64, Option<Proposal>)| {
        let op = proposal.map(|proposal| encoding::decode(&proposal.body(index, known)?));
        Ok((index, op.transpose()?))
    };
    entries.into_iter().map(decode).collect()
}

/// Runs `work` on a blocking thread, so that the runtime can go on renewing this node's lease.
async fn run_blocking<T: Send + 'static>(
    context: &Arc<Context>,
    work: impl FnOnce(&Context) -> T + Send + 'static,
) -> io::Result<T> {
    let context = context.clone();
    let work = move || {
        context.is_applying_heavy_entry.send_replace(true);
        let result = work(&context);
        context.is_applying_heavy_entry.send_replace(false);
        result
    };
    Ok(tokio::task::spawn_blocking(work).await?)
}

fn apply_all(context: &Context, ops: Vec<(u64, Option<Op>)>) -> io::Result<Batch> {
    let before = context.state();
    let mut draft = Draft {
        node: context.name().clone(),
        catalog: Catalog::clone(&context.catalog()),
        state: AppliedState::clone(&before),
        effects: Effects::default(),
        own: None,
    };
    for (index, op) in ops {
        draft.apply(index, op);
    }
    let Draft { catalog, state, mut effects, own, .. } = draft;
    // If this node was rolled back, the last upgrade of another can be committed before this node
    // has stated its lower range.
    let version = state.cluster_map.version.current();
    context.mesh.versions().check_readable("the cluster", version).map_err(io::Error::other)?;
    let mut writes = std::mem::take(&mut effects.writes);
    if state.cluster_map != before.cluster_map {
        writes.push(CatalogWrite::Put(Record::ClusterMap(state.cluster_map.to_stored())));
    }
    if let Some(own) = own {
        context.results.send_replace(Some(own));
    }
    context.install(catalog, &effects, state);
    Ok(Batch { catalog: writes, ..Batch::default() })
}
