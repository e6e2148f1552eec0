//! How a group's leader brings its voters to those that the cluster map wants.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use lebre_engine::data::records::Name;
use openraft::{BasicNode, ChangeMembers};

use crate::catalog::{Op, calls};
use crate::cluster_map::{MembershipChange, Placement};
use crate::context::Context;
use crate::health::view::{View, is_majority};
use crate::ids::{Group, ReplicaId};
use crate::settings::TICK;
use crate::storage::Raft;

#[derive(Debug, PartialEq, Eq)]
enum Step {
    AddLearners(BTreeMap<ReplicaId, Name>),
    RemoveLearners(BTreeSet<ReplicaId>),
    SetVoters(BTreeSet<ReplicaId>),
    Settle(u64),
}

fn next_step(view: &View, placement: &Placement, is_heard: impl Fn(&Name) -> bool) -> Option<Step> {
    if !view.is_leader() || !view.is_membership_committed {
        return None;
    }
    let wanted: BTreeSet<_> = placement.wanted.values().copied().collect();
    let spare = view.nodes.keys().filter(|id| !wanted.contains(id) && !view.is_voter(**id));
    if let spare @ [_, ..] = &spare.copied().collect::<Vec<_>>()[..] {
        return Some(Step::RemoveLearners(spare.iter().copied().collect()));
    }
    let missing = placement.wanted.iter().filter(|(_, id)| !view.nodes.contains_key(id));
    let missing: BTreeMap<_, _> = missing.map(|(node, id)| (*id, node.clone())).collect();
    if !missing.is_empty() {
        return Some(Step::AddLearners(missing));
    }
    // A leader that is not wanted transfers the leadership, and its successor removes it.
    let voters: BTreeSet<_> = wanted.iter().copied().chain([view.id]).collect();
    if view.voters[..] == [voters.clone()] {
        let is_news = voters == wanted && !placement.is_settled;
        return is_news.then_some(Step::Settle(placement.version));
    }
    let is_ready = |id| view.keeps_up(id) && view.nodes.get(&id).is_some_and(&is_heard);
    let is_safe = voters.iter().all(|id| view.is_voter(*id) || is_ready(*id))
        && is_majority(&voters, is_ready);
    is_safe.then_some(Step::SetVoters(voters))
}

pub async fn maintain(context: Arc<Context>, group: Group, raft: Raft) {
    let plan = || {
        let state = context.state();
        let heartbeats = context.heartbeats();
        let placement = state.cluster_map.groups.get(&group).filter(|_| raft.is_leader())?;
        next_step(&View::of(&raft), placement, |node| heartbeats.contains_key(node))
    };
    loop {
        // With an older cluster map than its predecessor had, a leader could bring back dropped
        // replicas. So it catches up before each step.
        if plan().is_some()
            && calls::catch_up(&context).await.is_ok()
            && let Some(step) = plan()
            && take(&context, group, &raft, step).await
        {
            continue;
        }
        tokio::time::sleep(TICK).await;
    }
}

async fn take(context: &Context, group: Group, raft: &Raft, step: Step) -> bool {
    tracing::debug!(%group, ?step, "changing the membership");
    let change = match step {
        Step::AddLearners(nodes) => {
            let nodes = nodes.into_iter().map(|(id, node)| (id, BasicNode::new(node)));
            ChangeMembers::AddNodes(nodes.collect())
        }
        Step::RemoveLearners(ids) => ChangeMembers::RemoveNodes(ids),
        Step::SetVoters(ids) => ChangeMembers::ReplaceAllVoters(ids),
        Step::Settle(version) => {
            return calls::propose(
                context,
                &Op::Membership(MembershipChange::Settled(group, version)),
            )
            .await
            .is_ok();
        }
    };
    raft.change_membership(change, false).await.is_ok()
}
