//! What each node says of itself and its replicas, when it is asked.

use std::collections::BTreeMap;

use lebre_store::catalog::Name;
use serde::{Deserialize, Serialize};

use super::{Inquiry, members};
use crate::context::Context;
use crate::ids::{Group, ReplicaId};
use crate::net::{Peer, SnapshotCopy};
use crate::pulse::Pulse;
use crate::roster::Roster;
use crate::view::View;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Testimony {
    pub pulse: Pulse,
    /// Why it is out of service or not ready, if it is.
    pub hindrance: Option<String>,
    /// With the index that it is as of.
    pub roster: (u64, Roster),
    pub views: BTreeMap<Group, View>,
    pub copies: Vec<SnapshotCopy>,
}

impl Testimony {
    pub fn of(context: &Context) -> Self {
        let state = context.state();
        let rafts = &context.rafts;
        let view = |group| Some((group, View::of(&rafts.get(group)?)));
        Self {
            pulse: context.pulses().get(context.name()).cloned().unwrap_or_default(),
            hindrance: context.member.node().unreadiness(),
            roster: (state.index, state.roster.clone()),
            views: Group::all().filter_map(view).collect(),
            copies: rafts.copies(),
        }
    }
}

/// All that one node could find out.
#[derive(Debug, Default)]
pub struct Hearing {
    pub node: Name,
    pub is_removed: bool,
    /// The newest that any node has.
    pub roster: Roster,
    /// Of the nodes that answered, and this one.
    pub testimonies: BTreeMap<Name, Testimony>,
    pub links: BTreeMap<Name, Peer>,
}

impl Hearing {
    pub async fn hold(context: &Context) -> Self {
        let answers = context.inquire(Inquiry::Testify).await.into_iter();
        let own = (context.name().clone(), Testimony::of(context));
        let testimonies: BTreeMap<_, _> = answers.chain([own]).collect();
        let newest = testimonies.values().map(|it| &it.roster).max_by_key(|(index, _)| *index);
        let mut roster = newest.map(|(_, roster)| roster.clone()).unwrap_or_default();
        if roster.nodes.is_empty() {
            roster = Roster::expected(&context.settings.peers, context.settings.replicas);
        }
        let node = context.name().clone();
        let is_removed = members::is_removed(context);
        Self { node, is_removed, roster, testimonies, links: context.mesh.peers() }
    }

    /// Whether the node answered, and still has that very replica.
    pub fn runs(&self, node: &str, group: Group, id: ReplicaId) -> bool {
        let view = self.testimonies.get(node).and_then(|it| it.views.get(&group));
        view.is_some_and(|view| view.id == id)
    }
}

impl Roster {
    /// Stands in for the roster on a node that has none yet.
    fn expected(peers: &BTreeMap<Name, String>, copies: usize) -> Self {
        let mut roster = Self { copies, ..Self::default() };
        for (name, address) in peers {
            roster.nodes.entry(name.clone()).or_default().address.clone_from(address);
        }
        roster
    }
}
