//! How one node stands, and why it does not serve.

use lebre_broker::peers::{MemberState, MemberStatus};
use lebre_store::catalog::Name;

use super::groups::Finding;
use super::readiness;
use super::testimony::Hearing;
use crate::context::Context;
use crate::formation;
use crate::ids::Group;
use crate::net::NOT_A_MEMBER;
use crate::pulse;
use crate::roster::Entry;

fn is_turned_away(context: &Context) -> bool {
    let mut problems = context.mesh.peers().into_values().filter_map(|it| it.problem);
    problems.any(|problem| problem.starts_with(NOT_A_MEMBER))
}

/// The entry that removes a node never reaches it, so it has only the others' word.
pub fn is_removed(context: &Context) -> bool {
    let roster = &context.state().roster;
    match roster.nodes.get(context.name()) {
        Some(own) => own.is_leaving && is_turned_away(context),
        None => !roster.nodes.is_empty() && is_turned_away(context),
    }
}

pub fn hindrance(context: &Context) -> String {
    let state = context.state();
    let pulses = context.pulses();
    let name = context.name();
    let roster = &state.roster;
    let own = state.roster.nodes.get(name);
    if is_removed(context) {
        "this node has been removed from the cluster".into()
    } else if pulses.len() == 1 && is_turned_away(context) {
        format!("{NOT_A_MEMBER}; run `lebre cluster join {name}=HOST:PORT` on a member")
    } else if let Some(why) = formation::obstacle(name, &pulses) {
        format!("there is no cluster yet: {why}")
    } else if own.is_some_and(|it| it.is_drained) {
        "this node is drained".into()
    } else if own.is_some_and(|it| it.is_leaving) && !roster.may_serve(name) {
        "this node is leaving the cluster".into()
    } else if own.is_some() && !roster.is_formed {
        "the cluster is still forming".into()
    } else if let Some(why) = readiness::lack_of_majority(context) {
        why
    } else if own.is_none() && pulse::leader_of(Group::Catalog, &pulses).is_none() {
        "this node has no data, and the others have no majority that could rebuild it".into()
    } else {
        readiness::CATCHING_UP.into()
    }
}

pub fn examine(
    hearing: &Hearing,
    findings: &[Finding],
    name: &Name,
    entry: &Entry,
) -> MemberStatus {
    let testimony = hearing.testimonies.get(name);
    let leads = |it: &&Finding| it.status.leader.as_ref() == Some(name);
    let shards = || findings.iter().filter(|it| it.group != Group::Catalog);
    let serves = testimony.is_some_and(|it| it.hindrance.is_none());
    let state = match testimony {
        _ if hearing.is_removed && *name == hearing.node => MemberState::Removed,
        _ if entry.is_leaving => MemberState::Leaving,
        _ if entry.folder.is_none() => MemberState::Joining,
        None => MemberState::Down,
        Some(_) if !entry.is_drained && serves => MemberState::Running,
        Some(_) if !entry.is_drained => MemberState::OutOfService,
        Some(_) if serves || findings.iter().any(|it| leads(&it)) => MemberState::Draining,
        Some(_) => MemberState::Drained,
    };
    let problem = match testimony {
        None => {
            let problem = hearing.links.get(name).and_then(|link| link.problem.clone());
            Some(problem.unwrap_or_else(|| "it has not answered".into()))
        }
        Some(it) if it.pulse.is_stalled => Some("its disk has stalled".into()),
        Some(_) if entry.is_drained || entry.is_leaving => None,
        Some(it) => {
            let skew = it.pulse.skew.in_words().map(|fault| format!("its clock {fault}"));
            it.hindrance.clone().or(skew)
        }
    };
    let has = |it: &&Finding| it.status.replicas.iter().any(|replica| replica.node == *name);
    MemberStatus {
        name: name.clone(),
        address: Some(entry.address.clone()),
        state,
        is_reachable: testimony.is_some(),
        problem,
        leaders: shards().filter(leads).count(),
        replicas: shards().filter(has).count(),
    }
}
