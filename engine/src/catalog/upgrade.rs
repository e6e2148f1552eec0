//! Finds the queues whose policy differs from the one that an earlier release gave them.

use super::edit::Edit;
use super::policy_keys::SkipReason;
use super::{Catalog, CommandOutcome, QueueEntry, SkippedPolicy, Vhost};
use crate::data::records::{Name, Parameter, PolicyKind, Record};
use crate::error::Error;

/// Rises when a release chooses policies by other rules. Under rules 0, a policy applied to a queue
/// even if it had a key that RabbitMQ has only for another type of queue.
const POLICY_RULES: u32 = 1;

/// The component of the hidden parameter that says which rules the catalog was last used under.
/// The first release stored none.
pub(super) const COMPONENT: &str = "policy_rules";

pub struct PolicyChange<'a> {
    pub vhost: &'a Name,
    pub queue: &'a Name,
    pub before: SkippedPolicy<'a>,
    pub now: Option<&'a Name>,
}

pub fn policy_changes(catalog: &Catalog) -> Option<impl Iterator<Item = PolicyChange<'_>>> {
    let changes = catalog
        .vhosts()
        .flat_map(|vhost| vhost.queues().flat_map(move |queue| changes_of(vhost, queue)));
    (catalog.policy_rules < POLICY_RULES).then_some(changes)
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
            skipped.policy.kind == kind && matches!(skipped.skip_reason, SkipReason::OtherType(_))
        })?;
        Some(PolicyChange {
            vhost: &vhost.record.name,
            queue: &queue.record.name,
            before,
            now: now.as_ref(),
        })
    })
}

pub fn adopt_policy_rules(edit: &mut Edit<'_>) -> Result<CommandOutcome, Error> {
    let json = POLICY_RULES.to_string().into();
    let parameter =
        Parameter { component: COMPONENT.into(), name: "lebre_policy_rules".into(), json };
    edit.put(Record::Parameter(None, parameter)).map(|()| CommandOutcome::Changed)
}
