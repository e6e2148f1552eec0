//! Keeping watch over this node's groups: telling the others how it stands, replacing leaders that
//! are lost, and handing over where another node would lead better.

pub mod clocks;
pub mod reversion;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use lebre_broker::status::Alarms;
use lebre_store::catalog::Name;
use openraft::async_runtime::WatchReceiver;
use openraft::raft::TransferLeaderRequest;

use crate::context::{Context, Raft};
use crate::ids::Group;
use crate::inquiry::readiness::Filling;
use crate::leadership::{self, Urgency};
use crate::net;
use crate::pulse::{self, Folder, Pulse, Pulses, Role};
use crate::settings::{STALL, TICK};
use crate::storage::Origin;
use crate::view::View;

/// Between hand-overs that only spread the load, which also wait until the last has been seen.
const LEISURE: Duration = Duration::from_millis(100);
/// Pulses tell of a lost or new link one after the other, which is no reason to move.
const CALM: Duration = Duration::from_secs(1);
/// Floors change with every entry, and each change of a pulse wakes every node.
const FLOOR_INTERVAL: Duration = Duration::from_secs(1);
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(3);

struct Watch {
    context: Arc<Context>,
    /// The last term in which this node stood for each group, or handed it over.
    acted: BTreeMap<Group, u64>,
    rests_until: Instant,
    /// The last group that was handed over, and when.
    handed: Option<(Group, Instant)>,
    directory: BTreeMap<Name, String>,
    floors: BTreeMap<Group, u64>,
    floors_due: Instant,
    filling: Filling,
}

pub async fn run(context: Arc<Context>) {
    let mut changes = context.mesh.changes();
    let (acted, directory, floors) = Default::default();
    let now = Instant::now();
    let mut watch = Watch {
        context: context.clone(),
        acted,
        directory,
        floors,
        rests_until: now,
        handed: None,
        floors_due: now,
        filling: Filling::default(),
    };
    loop {
        watch.look();
        tokio::select! {
            _ = changes.changed() => {}
            () = context.news.notified() => {}
            () = tokio::time::sleep(TICK) => {}
        }
    }
}

/// Returns once this node, which is no longer fit, leads nothing that another could.
pub async fn handed_over(context: &Context) {
    context.news.notify_one();
    let is_done = |pulses: &Arc<Pulses>| {
        let Some(own) = pulses.get(context.name()) else { return true };
        let has_heir = |group| pulses.values().any(|it| it.is_fit && it.groups.contains_key(group));
        let leads = |role: &Role| matches!(role, Role::Leader { .. });
        !own.is_fit && !own.groups.iter().any(|(group, role)| leads(role) && has_heir(group))
    };
    let mut pulses = context.pulses.subscribe();
    let _ = tokio::time::timeout(HAND_OVER_TIMEOUT, pulses.wait_for(is_done)).await;
}

impl Watch {
    fn look(&mut self) {
        let context = self.context.clone();
        let rafts = Group::all().filter_map(|group| Some((group, context.rafts.get(group)?)));
        let groups: Vec<_> = rafts.map(|(group, raft)| (group, View::of(&raft), raft)).collect();
        let mut pulses = pulse::heard(&context.mesh);
        if Instant::now() >= self.floors_due {
            self.exchange_floors(&pulses);
        }
        let own = self.pulse(&groups, &pulses);
        let before = context.pulses();
        if before.get(context.name()) != Some(&own) {
            context.mesh.set_pulse(net::encode(&own));
        }
        pulses.insert(context.name().clone(), own);
        let open = pulses.values().flat_map(|pulse| pulse.tenures.keys());
        let now = Instant::now();
        context.last_open.lock().extend(open.map(|shard| (*shard, now)));
        if pulses != *before {
            self.take_in(&before, &pulses);
            context.pulses.send_replace(Arc::new(pulses.clone()));
        }
        for (group, view, raft) in groups {
            if self.acted.get(&group).is_some_and(|term| *term == view.term) {
                continue;
            }
            if view.is_leader() {
                self.consider_heir(group, &view, raft, &mut pulses);
            } else if leadership::is_successor(group, &view, &pulses) {
                self.stand(group, &view, raft);
            }
        }
    }

    fn pulse(&mut self, groups: &[(Group, View, Raft)], others: &Pulses) -> Pulse {
        let context = &self.context;
        let is_serving = context.serving().is_some();
        let skew = *context.skew.lock();
        let views = groups.iter().map(|(group, view, _)| (*group, view));
        let roster = &context.state().roster;
        let is_stalled = context.disk.stalled_for() > STALL;
        let stays =
            roster.nodes.get(context.name()).is_some_and(|it| !it.is_drained && !it.is_leaving);
        Pulse {
            folder: match context.disk.origin() {
                Origin::Empty => Folder::Empty,
                Origin::Standalone => Folder::Standalone,
                Origin::Member(identity) => {
                    Folder::Member { cluster: identity.cluster, id: identity.folder }
                }
            },
            generations: context.fence.generations(),
            directory: match roster.edition {
                0 => (0, context.settings.peers.clone()),
                edition => (edition, roster.addresses()),
            },
            hears: others.keys().cloned().collect(),
            is_serving,
            unfilled: self.filling.update(context, is_serving, views.clone(), others),
            is_fit: stays
                && !is_stalled
                && !skew.bars_leading()
                && is_serving
                && !context.is_handing_over.load(Ordering::Relaxed),
            is_stalled,
            skew,
            alarms: context.member.node().resources().alarms(),
            groups: views.map(|(group, view)| (group, leadership::role(view, others))).collect(),
            tenures: context.tenures.borrow().clone(),
            floors: self.floors.clone(),
        }
    }

    fn exchange_floors(&mut self, others: &Pulses) {
        let disk = &self.context.disk;
        self.floors = Group::all().filter_map(|group| Some((group, disk.floor(group)?))).collect();
        for (&group, &floor) in others.values().flat_map(|pulse| &pulse.floors) {
            disk.hear_floor(group, floor);
        }
        self.floors_due = Instant::now() + FLOOR_INTERVAL;
    }

    fn take_in(&mut self, before: &Pulses, pulses: &Pulses) {
        let context = &self.context;
        for (node, pulse) in pulses {
            for (&shard, &tenure) in &pulse.tenures {
                context.router.learn(shard, tenure, node);
            }
        }
        let others = pulses.iter().filter(|(node, _)| *node != context.name());
        let alarms = others.map(|(_, pulse)| pulse.alarms).reduce(Alarms::or);
        context.member.node().set_alarms_elsewhere(alarms.unwrap_or_default());
        if !before.values().map(|it| &it.hears).eq(pulses.values().map(|it| &it.hears)) {
            self.rests_until = Instant::now() + CALM;
        }
        let mut directory = pulse::directory(pulses).unwrap_or(&context.settings.peers).clone();
        // While it was away, all the nodes that it knows may have been replaced.
        let is_lost = directory.keys().filter(|it| pulses.contains_key(*it)).count() == 1;
        for (node, address) in &context.settings.peers {
            if is_lost || directory.contains_key(node) {
                directory.insert(node.clone(), address.clone());
            }
        }
        if directory != self.directory {
            context.mesh.set_peers(directory.clone());
            self.directory = directory;
        }
    }

    /// Acts as if the lost leader had handed over, which voids the lease that its followers would
    /// otherwise wait out. No shard reads under that lease, and the catalog asks a majority.
    fn stand(&mut self, group: Group, view: &View, raft: Raft) {
        self.acted.insert(group, view.term);
        let vote = raft.server_metrics().borrow_watched().vote;
        if vote.leader_id.term == view.term {
            tracing::debug!(%group, "standing for election, because the leader is lost");
            let request = TransferLeaderRequest::new(vote, view.id, None);
            self.context.spawn(async move { raft.handle_transfer_leader(request).await });
        }
    }

    /// A hand-over that is under way is in nobody's count. Choosing the next by those counts would
    /// overshoot, and on busy nodes the leaders would never come to rest.
    fn rests(&self, pulses: &Pulses) -> bool {
        let is_under_way = |(group, since): (Group, Instant)| {
            let is_heir = |pulse: &Pulse| {
                let role = pulse.groups.get(&group);
                matches!(role, Some(Role::Leader { term }) if Some(term) > self.acted.get(&group))
            };
            since.elapsed() < HAND_OVER_TIMEOUT && !pulses.values().any(is_heir)
        };
        Instant::now() < self.rests_until || self.handed.is_some_and(is_under_way)
    }

    fn consider_heir(&mut self, group: Group, view: &View, raft: Raft, pulses: &mut Pulses) {
        let state = self.context.state();
        let Some(placement) = state.roster.groups.get(&group) else { return };
        let Some((heir, node, urgency)) = leadership::heir(group, view, placement, pulses) else {
            return;
        };
        if urgency == Urgency::AtLeisure && self.rests(pulses) {
            return;
        }
        tracing::debug!(%group, %node, "handing over");
        self.rests_until = self.rests_until.max(Instant::now() + LEISURE);
        self.acted.insert(group, view.term);
        self.handed = Some((group, Instant::now()));
        // So that the next group goes elsewhere.
        if let Some(pulse) = pulses.get_mut(node) {
            pulse.groups.insert(group, Role::Leader { term: view.term });
        }
        self.context.spawn(async move { raft.trigger().transfer_leader(heir).await });
    }
}
