//! Tells which queues have another policy than an earlier release gave them.

use super::edit::Edit;
use super::policy_keys::Obstacle;
use super::{Catalog, CommandOutcome, QueueEntry, Skipped, Vhost};
use crate::data::records::{Name, Parameter, PolicyKind, Record};
use crate::error::Error;

/// Rises when a release chooses policies by other rules. Under rules 0, a key that RabbitMQ has only
/// for one type of queue kept a policy from no other.
const POLICY_RULES: u32 = 1;

/// The component of the hidden parameter that says which rules the catalog was last used under.
/// The first release stored none.
pub(super) const COMPONENT: &str = "policy_rules";

pub struct PolicyChange<'a> {
    pub vhost: &'a Name,
    pub queue: &'a Name,
    pub before: Skipped<'a>,
    pub now: Option<&'a Name>,
}

impl Catalog {
    /// `None` once [`super::Command::AdoptPolicyRules`] has been applied.
    pub fn policy_changes(&self) -> Option<impl Iterator<Item = PolicyChange<'_>>> {
        let changes = self
            .vhosts()
            .flat_map(|vhost| vhost.queues().flat_map(move |queue| changes_of(vhost, queue)));
        (self.policy_rules < POLICY_RULES).then_some(changes)
    }
}

fn changes_of<'a>(
    vhost: &'a Vhost,
    queue: &'a QueueEntry,
) -> impl Iterator<Item = PolicyChange<'a>> {
    let kinds = [
        (PolicyKind::User, &queue.applied.policy),
        (PolicyKind::Operator, &queue.applied.operator_policy),
    ];
    kinds.into_iter().filter_map(move |(kind, now)| {
        let before = vhost.skipped_policies(queue).find(|skipped| {
            skipped.policy.kind == kind && matches!(skipped.obstacle, Obstacle::OtherType(_))
        })?;
        Some(PolicyChange {
            vhost: &vhost.record.name,
            queue: &queue.record.name,
            before,
            now: now.as_ref(),
        })
    })
}

impl Edit<'_> {
    pub(super) fn adopt_policy_rules(&mut self) -> Result<CommandOutcome, Error> {
        let json = POLICY_RULES.to_string().into();
        let parameter =
            Parameter { component: COMPONENT.into(), name: "lebre_policy_rules".into(), json };
        self.add(Record::Parameter(None, parameter)).map(|()| CommandOutcome::Changed)
    }
}
