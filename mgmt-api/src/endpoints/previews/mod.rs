//! What a change would do, found by making it to a copy of the catalog.

pub mod dependents;
mod losses;
mod remarks;

use std::sync::Arc;

use lebre_broker::{Node, QueueStats};
use lebre_engine::catalog::{
    AppliedPolicies, Catalog, Command, Effects, Name, Policy, QueueEntry, Vhost,
};
use serde_json::{Value, json};

pub use self::remarks::on_policy;
use super::limits;
use crate::http::error::Answer;
use crate::http::offload::offload;

/// How many items of each list a preview shows.
const NAMED: usize = 20;

pub struct Preview {
    pub before: Arc<Catalog>,
    pub after: Catalog,
}

/// Returns the number of items, and the first few.
fn sample(items: impl IntoIterator<Item = Value>) -> Value {
    let mut items = items.into_iter();
    let named: Vec<_> = items.by_ref().take(NAMED).collect();
    json!({ "count": named.len() + items.count(), "items": named })
}

impl Preview {
    /// Applies the command to a copy of the catalog, and so fails as the change itself would.
    pub async fn of(before: Arc<Catalog>, command: Command) -> Answer<Arc<Self>> {
        offload(move || {
            let mut after = Catalog::clone(&before);
            after.apply(command, &mut Effects::default())?;
            Ok(Arc::new(Self { before, after }))
        })
        .await?
    }

    /// The vhosts that exist both before and after the change.
    fn vhosts(&self) -> impl Iterator<Item = (&Vhost, &Vhost)> {
        self.before.vhosts().filter_map(|old| Some((old, self.after.vhost(old.record.id)?)))
    }

    /// The queues whose policies would change, each as it is and as it would be, in the order of
    /// their names.
    fn changed_queues(&self) -> Vec<(&Name, &QueueEntry, &QueueEntry)> {
        let mut changed = Vec::new();
        for (vhost, _) in self.vhosts() {
            for old in vhost.queues() {
                let new = self.after.queue(old.record.key).filter(|new| new.applied != old.applied);
                changed.extend(new.map(|new| (&vhost.record.name, &**old, &**new)));
            }
        }
        changed.sort_by_key(|(vhost, queue, _)| (*vhost, &queue.record.name));
        changed
    }

    /// Lists the queues and exchanges that get another policy, the messages that are lost, and the
    /// limits that change.
    pub async fn describe(self: &Arc<Self>, node: &Arc<Node>) -> Answer<Value> {
        let preview = self.clone();
        let keys = offload(move || {
            preview
                .changed_queues()
                .iter()
                .map(|(_, queue, _)| queue.record.key)
                .collect::<Vec<_>>()
        });
        let statuses = QueueStats::of(node, Some(&keys.await?)).await;
        let preview = self.clone();
        offload(move || {
            let queues = preview.changed_queues();
            let losses = queues.iter().filter_map(|(vhost, old, new)| {
                let after = (&preview.after, preview.after.vhost_named(vhost)?);
                losses::describe(after, old, new, statuses.get(&old.record.key).as_ref())
            });
            json!({
                "losses": sample(losses),
                "switches": sample(preview.switches(&queues)),
                "limits": sample(preview.vhosts().flat_map(changed_limits)),
            })
        })
        .await
    }

    /// Lists the warnings about the policies that are new or changed.
    pub fn remarks(&self) -> Vec<String> {
        let mut remarks = Vec::new();
        for vhost in self.after.vhosts() {
            let before = self.before.vhost(vhost.record.id);
            let is_new = |policy: &&Policy| {
                before.and_then(|old| old.policy(policy.kind, &policy.name)) != Some(*policy)
            };
            for policy in vhost.policies().filter(is_new) {
                if remarks.len() >= NAMED {
                    return remarks;
                }
                let own = on_policy(vhost, policy).into_iter();
                remarks.extend(own.map(|remark| format!("Policy '{}': {remark}", policy.name)));
            }
        }
        remarks
    }

    fn switches(&self, queues: &[(&Name, &QueueEntry, &QueueEntry)]) -> Vec<Value> {
        let mut switches = Vec::new();
        let mut add =
            |kind, vhost: &Name, name: &Name, old: &AppliedPolicies, new: &AppliedPolicies| {
                let both =
                    [(&old.policy, &new.policy), (&old.operator_policy, &new.operator_policy)];
                if let Some((from, to)) = both.into_iter().find(|(from, to)| from != to) {
                    switches.push(
                    json!({ "kind": kind, "vhost": vhost, "name": name, "from": from, "to": to }),
                );
                }
            };
        for (vhost, old, new) in queues {
            add("queue", vhost, &old.record.name, &old.applied, &new.applied);
        }
        for (before, after) in self.vhosts() {
            for old in before.exchanges() {
                if let Some(new) = after.exchange(&old.record.name) {
                    add(
                        "exchange",
                        &before.record.name,
                        &old.record.name,
                        &old.applied,
                        &new.applied,
                    );
                }
            }
        }
        switches
    }
}

fn changed_limits((before, after): (&Vhost, &Vhost)) -> Vec<Value> {
    let changes = limits::VHOST.0.into_iter().filter_map(|limit| {
        let [from, to] = [before, after].map(|vhost| vhost.record.limits.get(&limit));
        let vhost = &before.record.name;
        let name = limits::name(limit);
        (from != to).then(|| json!({ "vhost": vhost, "name": name, "from": from, "to": to }))
    });
    changes.collect()
}
