//! Which policies apply to a queue or an exchange, and their combined definition.

use std::cmp::Reverse;
use std::sync::Arc;

use bytes::Bytes;
use lebre_codec::{Table, TableBuilder};

use super::known::queue_kind_name;
use super::pattern::Pattern;
use super::policy_keys::{self, Key, SkipReason};
use crate::data::records::{ApplyTo, Name, Policy, PolicyKind, QueueKind, QueueRecord};
use crate::error::Error;
use crate::{bindings, workflows};

/// The policies that apply to one queue or exchange.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AppliedPolicies {
    pub policy: Option<Name>,
    pub operator_policy: Option<Name>,
    /// Both definitions together, as the entries of an AMQP table.
    pub definition: Bytes,
}

/// A policy that matches a queue and ranks above the one that applies, but is skipped.
pub struct SkippedPolicy<'a> {
    pub policy: &'a Policy,
    pub(super) skip_reason: SkipReason,
    kind: QueueKind,
}

impl SkippedPolicy<'_> {
    pub fn reason(&self) -> String {
        let kind = queue_kind_name(self.kind);
        match self.skip_reason {
            SkipReason::Workflow => "the queue holds the state of workflows".into(),
            SkipReason::Meaningless(key) => format!("{key} has no meaning for a {kind} queue"),
            SkipReason::OtherType(key) => {
                let apply_to = if self.kind == QueueKind::Stream {
                    "streams".into()
                } else {
                    format!("{kind}_queues")
                };
                format!("{key} is for another type of queue, unless apply-to is {apply_to}")
            }
        }
    }
}

/// What a policy can apply to.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    Exchange(&'a str),
    Queue(&'a QueueRecord),
}

pub struct CompiledPolicy {
    policy: Policy,
    pattern: Pattern,
}

/// The policies of a vhost, ordered by falling priority and then by name.
#[derive(Clone, Default)]
pub struct Policies(Arc<Vec<Arc<CompiledPolicy>>>);

impl CompiledPolicy {
    pub fn new(policy: Policy) -> Result<Self, Error> {
        let pattern = Pattern::new(&policy.pattern)
            .map_err(|error| Error::precondition(format_args!("the pattern {error}")))?;
        Ok(Self { policy, pattern })
    }

    pub fn covers(&self, subject: Subject<'_>) -> Result<bool, Error> {
        Ok(self.matches(subject)?
            && match subject {
                Subject::Exchange(_) => true,
                Subject::Queue(queue) => self.skip_reason(queue).is_none(),
            })
    }

    /// Why the policy skips a queue that it matches, if it does.
    fn skip_reason(&self, queue: &QueueRecord) -> Option<SkipReason> {
        if workflows::skips_policy(queue, &self.policy.pattern) {
            return Some(SkipReason::Workflow);
        }
        let names_type = !matches!(self.policy.apply_to, ApplyTo::All | ApplyTo::Queues);
        policy_keys::skip_reason(Table::trusted(&self.policy.definition), queue.kind, names_type)
    }

    /// Whether `apply-to` and the pattern match the subject. A runaway match is refused, since to
    /// skip the policy could cost messages.
    fn matches(&self, subject: Subject<'_>) -> Result<bool, Error> {
        let Policy { kind, apply_to, name: policy, .. } = &self.policy;
        let (name, is_in_scope) = match subject {
            Subject::Exchange(name) => {
                let is_in_scope = matches!(apply_to, ApplyTo::All | ApplyTo::Exchanges);
                (name, is_in_scope && *kind == PolicyKind::User)
            }
            Subject::Queue(queue) => {
                let own = match queue.kind {
                    QueueKind::Classic if !bindings::is_reply_address(&queue.name) => {
                        ApplyTo::ClassicQueues
                    }
                    QueueKind::Quorum => ApplyTo::QuorumQueues,
                    QueueKind::Stream => ApplyTo::Streams,
                    QueueKind::Classic | QueueKind::Delay => return Ok(false),
                };
                (&*queue.name, [ApplyTo::All, ApplyTo::Queues, own].contains(apply_to))
            }
        };
        let runaway = |error| {
            Error::precondition(format_args!(
                "on '{name}', the pattern of policy '{policy}' {error}"
            ))
        };
        Ok(is_in_scope && self.pattern.matches(name.as_bytes()).map_err(runaway)?)
    }

    fn rank(&self) -> (Reverse<i64>, &Name) {
        (Reverse(self.policy.priority), &self.policy.name)
    }
}

impl Policies {
    pub fn iter(&self) -> impl Iterator<Item = &Policy> {
        self.0.iter().map(|compiled| &compiled.policy)
    }

    pub fn insert(&mut self, new: Arc<CompiledPolicy>) {
        self.remove(new.policy.kind, &new.policy.name);
        let all = Arc::make_mut(&mut self.0);
        all.insert(all.partition_point(|other| other.rank() < new.rank()), new);
    }

    pub fn remove(&mut self, kind: PolicyKind, name: &str) {
        Arc::make_mut(&mut self.0)
            .retain(|other| (other.policy.kind, &*other.policy.name) != (kind, name));
    }

    fn first(&self, kind: PolicyKind, subject: Subject<'_>) -> Result<Option<&Policy>, Error> {
        for compiled in self.0.iter().filter(|compiled| compiled.policy.kind == kind) {
            if compiled.covers(subject)? {
                return Ok(Some(&compiled.policy));
            }
        }
        Ok(None)
    }

    /// The user policies and then the operator policies, each with the highest first.
    pub fn skipped_by<'a>(
        &'a self,
        queue: &'a QueueRecord,
        applied: &'a AppliedPolicies,
    ) -> impl Iterator<Item = SkippedPolicy<'a>> {
        let above_the_applied = move |kind| {
            let own = self.0.iter().filter(move |compiled| compiled.policy.kind == kind);
            own.take_while(move |compiled| !applied.includes(kind, &compiled.policy.name))
        };
        let candidates =
            [PolicyKind::User, PolicyKind::Operator].into_iter().flat_map(above_the_applied);
        candidates.filter_map(|compiled| {
            let skip_reason = compiled.skip_reason(queue)?;
            let skipped = SkippedPolicy { policy: &compiled.policy, skip_reason, kind: queue.kind };
            (compiled.matches(Subject::Queue(queue)) == Ok(true)).then_some(skipped)
        })
    }

    pub fn applied_to(&self, subject: Subject<'_>) -> Result<AppliedPolicies, Error> {
        let policy = self.first(PolicyKind::User, subject)?;
        let operator = self.first(PolicyKind::Operator, subject)?;
        let definition = match (policy, operator) {
            (Some(policy), Some(operator)) => merge(policy, operator),
            _ => policy.or(operator).map(|only| only.definition.clone()).unwrap_or_default(),
        };
        let name = |policy: &Policy| policy.name.clone();
        Ok(AppliedPolicies {
            policy: policy.map(name),
            operator_policy: operator.map(name),
            definition,
        })
    }
}

fn merge(policy: &Policy, operator: &Policy) -> Bytes {
    let [own, limits] = [policy, operator].map(|policy| Table::trusted(&policy.definition));
    let mut merged =
        TableBuilder::default().copy(own, |name| limits.entries().all(|(other, _)| other != name));
    for (name, limit) in limits.entries() {
        let both = Key::named(name).zip(own.entries().find(|(other, _)| *other == name));
        let value =
            both.map_or(limit, |(key, (_, own))| key.between_policy_and_operator(own, limit));
        merged = merged.value(name, value);
    }
    merged.into_bytes().into()
}

impl AppliedPolicies {
    pub fn includes(&self, kind: PolicyKind, name: &str) -> bool {
        let own = match kind {
            PolicyKind::User => &self.policy,
            PolicyKind::Operator => &self.operator_policy,
        };
        own.as_deref() == Some(name)
    }

    /// The arguments that would have the same effect as the queue's own and the policies together.
    /// Of two arguments with one name, the first counts.
    pub fn merge_arguments(&self, queue: &QueueRecord) -> TableBuilder {
        let own = Table::trusted(&queue.arguments);
        let mut merged = TableBuilder::default();
        for (name, value) in Table::trusted(&self.definition).entries() {
            let Some(key) = Key::named(name) else { continue };
            let name = key.argument();
            let argument = own.get(&name);
            let winner =
                argument.map(|own| key.between_argument_and_policy(own, value, queue.kind));
            merged = merged.value(name, winner.unwrap_or(value));
        }
        merged.copy(own, |_| true)
    }
}
