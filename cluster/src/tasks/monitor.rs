//! Monitors this node's groups: sends the node's heartbeat, campaigns where a leader is lost, and
//! transfers the leadership where another node would lead better.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use lebre_engine::data::records::Name;
use lebre_engine::status::Alarms;
use openraft::async_runtime::WatchReceiver;
use openraft::raft::TransferLeaderRequest;

use crate::admin::readiness::InitialSync;
use crate::context::Context;
use crate::encoding;
use crate::health::heartbeat::{self, Folder, Heartbeat, Heartbeats, Role};
use crate::health::leadership::{self, Urgency};
use crate::health::view::View;
use crate::ids::Group;
use crate::settings::{STALL, TICK};
use crate::storage::{Origin, Raft};

/// The pause between transfers that only spread the load. Each also waits until the last has shown
/// in a heartbeat.
const TRANSFER_INTERVAL: Duration = Duration::from_millis(100);
/// The pause in rebalancing after a link has come or gone. The nodes' heartbeats report such a
/// change one after the other, and the difference meanwhile is no reason to move a leader.
const SETTLE_TIME: Duration = Duration::from_secs(1);
/// Match floors are sent only this often, because they change with every entry and each changed
/// heartbeat wakes every node.
const FLOOR_INTERVAL: Duration = Duration::from_secs(1);
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(3);

struct Monitor {
    context: Arc<Context>,
    /// For each group, the last term in which this node campaigned or transferred the leadership.
    acted: BTreeMap<Group, u64>,
    paused_until: Instant,
    /// The last group that was handed over, and when.
    handed: Option<(Group, Instant)>,
    directory: BTreeMap<Name, String>,
    match_floors: BTreeMap<Group, u64>,
    match_floors_due: Instant,
    initial_sync: InitialSync,
}

pub async fn run(context: Arc<Context>) {
    let mut changes = context.mesh.changes();

    let now = Instant::now();
    let mut monitor = Monitor {
        context: context.clone(),
        acted: BTreeMap::new(),
        directory: BTreeMap::new(),
        match_floors: BTreeMap::new(),
        paused_until: now,
        handed: None,
        match_floors_due: now,
        initial_sync: InitialSync::default(),
    };
    loop {
        monitor.poll();
        tokio::select! {
            _ = changes.changed() => {}
            () = context.heartbeat_changed.notified() => {}
            () = tokio::time::sleep(TICK) => {}
        }
    }
}

/// Returns once this node, which is stopping or drained, leads nothing that another node could.
pub async fn handed_over(context: &Context) {
    context.heartbeat_changed.notify_one();
    let is_done = |heartbeats: &Arc<Heartbeats>| {
        let Some(own) = heartbeats.get(context.name()) else { return true };
        let has_target = |group| {
            heartbeats
                .values()
                .any(|heartbeat| heartbeat.can_lead && heartbeat.groups.contains_key(group))
        };
        let leads = |role: &Role| matches!(role, Role::Leader { .. });
        !own.can_lead && !own.groups.iter().any(|(group, role)| leads(role) && has_target(group))
    };
    let mut heartbeats = context.heartbeats.subscribe();
    let _ = tokio::time::timeout(HAND_OVER_TIMEOUT, heartbeats.wait_for(is_done)).await;
}

impl Monitor {
    fn poll(&mut self) {
        let context = self.context.clone();
        let rafts = Group::all().filter_map(|group| Some((group, context.rafts.get(group)?)));
        let groups: Vec<_> = rafts.map(|(group, raft)| (group, View::of(&raft), raft)).collect();
        let mut heartbeats = heartbeat::heard(&context.mesh);
        if Instant::now() >= self.match_floors_due {
            self.exchange_match_floors(&heartbeats);
        }
        let own = self.heartbeat(&groups, &heartbeats);
        let before = context.heartbeats();
        if before.get(context.name()) != Some(&own) {
            context.mesh.set_heartbeat(encoding::encode(&own));
        }
        heartbeats.insert(context.name().clone(), own);

        if heartbeats != *before {
            self.on_heartbeats(&before, &heartbeats);
            context.heartbeats.send_replace(Arc::new(heartbeats.clone()));
        }
        for (group, view, raft) in groups {
            if self.acted.get(&group).is_some_and(|term| *term == view.term) {
                continue;
            }
            if view.is_leader() {
                self.consider_transfer(group, &view, raft, &mut heartbeats);
            } else if leadership::should_campaign(group, &view, &heartbeats) {
                self.campaign(group, &view, raft);
            }
        }
    }

    fn heartbeat(&mut self, groups: &[(Group, View, Raft)], others: &Heartbeats) -> Heartbeat {
        let context = &self.context;
        let is_serving = context.serving().is_some();
        let skew = *context.skew.lock();
        let views = groups.iter().map(|(group, view, _)| (*group, view));
        let cluster_map = &context.state().cluster_map;
        let is_stalled = context.disk.stalled_for() > STALL;
        let stays = cluster_map
            .nodes
            .get(context.name())
            .is_some_and(|entry| !entry.is_drained && !entry.is_leaving);
        Heartbeat {
            folder: match context.disk.origin() {
                Origin::Empty => Folder::Empty,
                Origin::Standalone => Folder::Standalone,
                Origin::Member(identity) => {
                    Folder::Member { cluster: identity.cluster, id: identity.folder }
                }
            },
            generations: context.fence.generations(),
            directory: match cluster_map.edition {
                0 => (0, context.settings.peers.clone()),
                edition => (edition, cluster_map.addresses()),
            },
            hears: others.keys().cloned().collect(),
            is_serving,
            unsynced: self.initial_sync.update(context, is_serving, views.clone(), others),
            can_lead: stays
                && !is_stalled
                && !skew.bars_leading()
                && is_serving
                && !context.is_handing_over.load(Ordering::Relaxed),
            is_stalled,
            skew,
            alarms: context.member.node().resources().alarms(),
            groups: views.map(|(group, view)| (group, leadership::role(view, others))).collect(),
            leader_epochs: context.leader_epochs.borrow().clone(),
            match_floors: self.match_floors.clone(),
        }
    }

    fn exchange_match_floors(&mut self, others: &Heartbeats) {
        let disk = &self.context.disk;
        self.match_floors = Group::all()
            .filter_map(|group| Some((group, disk.retention().match_floor(group)?)))
            .collect();
        for (&group, &floor) in others.values().flat_map(|heartbeat| &heartbeat.match_floors) {
            disk.retention().note_match_floor(group, floor);
        }
        self.match_floors_due = Instant::now() + FLOOR_INTERVAL;
    }

    fn on_heartbeats(&mut self, before: &Heartbeats, heartbeats: &Heartbeats) {
        let context = &self.context;
        for (node, heartbeat) in heartbeats {
            for (&shard, &leader_epoch) in &heartbeat.leader_epochs {
                context.router.learn(shard, leader_epoch, node);
            }
        }
        let others = heartbeats.iter().filter(|(node, _)| *node != context.name());
        let alarms = others.map(|(_, heartbeat)| heartbeat.alarms).reduce(Alarms::or);
        context.member.node().set_alarms_elsewhere(alarms.unwrap_or_default());
        if !before
            .values()
            .map(|heartbeat| &heartbeat.hears)
            .eq(heartbeats.values().map(|heartbeat| &heartbeat.hears))
        {
            self.paused_until = Instant::now() + SETTLE_TIME;
        }
        let mut directory =
            heartbeat::directory(heartbeats).unwrap_or(&context.settings.peers).clone();
        // While this node was away, all the nodes that it knows may have been replaced. It then
        // also tries its configured peers.
        let is_lost = directory.keys().filter(|node| heartbeats.contains_key(*node)).count() == 1;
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

    /// Campaigns as if the lost leader had transferred the leadership. That voids Raft's leader
    /// lease, which the followers would otherwise wait out. It is safe because no shard reads under
    /// that lease, and the catalog's reads ask a majority.
    fn campaign(&mut self, group: Group, view: &View, raft: Raft) {
        self.acted.insert(group, view.term);
        let vote = raft.server_metrics().borrow_watched().vote;
        if vote.leader_id.term == view.term {
            tracing::debug!(%group, "standing for election, because the leader is lost");
            let request = TransferLeaderRequest::new(vote, view.id, None);
            self.context.spawn(async move { raft.handle_transfer_leader(request).await });
        }
    }

    /// Whether rebalancing must wait. A transfer that is under way is in no node's count of
    /// leaders. Choosing the next by those counts would overshoot, and on busy nodes the leaders
    /// would never come to rest.
    fn is_paused(&self, heartbeats: &Heartbeats) -> bool {
        let is_under_way = |(group, since): (Group, Instant)| {
            let is_new_leader = |heartbeat: &Heartbeat| {
                let role = heartbeat.groups.get(&group);
                matches!(role, Some(Role::Leader { term }) if Some(term) > self.acted.get(&group))
            };
            since.elapsed() < HAND_OVER_TIMEOUT && !heartbeats.values().any(is_new_leader)
        };
        Instant::now() < self.paused_until || self.handed.is_some_and(is_under_way)
    }

    fn consider_transfer(
        &mut self,
        group: Group,
        view: &View,
        raft: Raft,
        heartbeats: &mut Heartbeats,
    ) {
        let state = self.context.state();
        let Some(placement) = state.cluster_map.groups.get(&group) else { return };
        let Some((transfer_target, node, urgency)) =
            leadership::transfer_target(group, view, placement, heartbeats)
        else {
            return;
        };
        if urgency == Urgency::Rebalance && self.is_paused(heartbeats) {
            return;
        }
        tracing::debug!(%group, %node, "handing over");
        self.paused_until = self.paused_until.max(Instant::now() + TRANSFER_INTERVAL);
        self.acted.insert(group, view.term);
        self.handed = Some((group, Instant::now()));
        // The target counts as the leader already, so that the next group goes elsewhere.
        if let Some(heartbeat) = heartbeats.get_mut(node) {
            heartbeat.groups.insert(group, Role::Leader { term: view.term });
        }
        self.context.spawn(async move { raft.trigger().transfer_leader(transfer_target).await });
    }
}
