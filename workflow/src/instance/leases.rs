//! Who has one run of a role's task, and what they have handed in.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::process::MAX_REPLICAS;
use crate::{Action, Conflict, Millis, Object, Pins, Request, Role, pins};

const KEPT_ANSWERS: usize = 1000;
const NOT_HELD: &str = "the lease has run out, or was given up or revoked";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskLease {
    /// The id is absent while a delegate has yet to take the lease.
    pub id: Option<String>,
    pub user: String,
    pub until: Millis,
    pub is_done: bool,
    /// For a delegate, the lease of the secondary coordinator.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub under: Option<String>,
    /// A delegate's result, for the coordinator to judge. Replicas do not see each other's results.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<Object>,
    /// The rule by which a coordinator's delegates' results are settled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conflict: Option<Conflict>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Answer {
    pub request: String,
    pub refusal: Option<String>,
}

#[derive(Debug, Default)]
pub struct TaskLeases {
    /// A lease that is done stays in the list, behind those that were done before it.
    pub all: Vec<TaskLease>,
    /// One result for each replica that is done, in the order in which they came.
    pub results: Vec<Object>,
    /// How often each user has failed, for a task that has several replicas.
    pub failures: BTreeMap<String, u32>,
    pub backoffs: BTreeMap<String, Millis>,
    /// The users who have no retries left, once for each replica that they have used up.
    pub out: Vec<String>,
    /// The instance is stopping. Users who have the task may finish it, and nobody else may begin.
    pub is_draining: bool,
    /// When the task was posted. That tells it from a task of the same name on another broker.
    pub since: Millis,
    /// The version rises with each change.
    pub version: u64,
    pub answers: VecDeque<Answer>,
}

impl TaskLease {
    fn new(id: Option<String>, user: &str, until: Millis, under: Option<String>) -> Self {
        Self { id, user: user.into(), until, is_done: false, under, output: None, conflict: None }
    }

    pub fn is_named(&self, id: &str) -> bool {
        self.id.as_deref() == Some(id)
    }

    /// Whether the lease has been delegated to the user, who has not taken it.
    pub fn awaits(&self, user: &str) -> bool {
        self.id.is_none() && self.user == user
    }
}

impl TaskLeases {
    /// Returns the leases that take up a replica, and are not done.
    pub fn held(&self) -> impl Iterator<Item = &TaskLease> {
        self.all.iter().filter(|lease| lease.under.is_none() && !lease.is_done)
    }

    pub fn free(&self, role: &Role) -> usize {
        let taken = self.held().count() + self.results.len() + self.out.len();
        if self.is_draining { 0 } else { role.replicas.saturating_sub(taken) }
    }

    /// Returns the leases as the role's members see them. Delegates' results show once all have
    /// come, so that each gives their own.
    pub fn public(&self) -> Vec<TaskLease> {
        let is_pending = |head| self.all.iter().any(|lease| lease.under == head && !lease.is_done);
        let shown = |lease: &TaskLease| TaskLease {
            output: lease.output.clone().filter(|_| !is_pending(lease.under.clone())),
            ..lease.clone()
        };
        self.all.iter().map(shown).collect()
    }

    pub(super) fn answer(&mut self, request: &str, refusal: Option<String>) {
        self.answers.drain(..self.answers.len().saturating_sub(KEPT_ANSWERS - 1));
        self.answers.push_back(Answer { request: request.into(), refusal });
    }

    pub(super) fn ask(
        &mut self,
        (role, outputs): (&Role, &Pins),
        user: &str,
        Request { lease: id, action, .. }: Request,
        at: Millis,
    ) -> Result<(), String> {
        let until = |asked: Option<Millis>| {
            at.saturating_add(asked.map_or(role.lease_ms, |asked| asked.min(role.lease_ms)))
        };
        let own = self.all.iter().position(|lease| lease.is_named(&id) && lease.user == user);
        let index = match (own, &action) {
            (Some(index), _) if !self.all[index].is_done => index,
            (Some(_), _) => return Err("a result has been handed in under this lease".into()),
            (None, Action::Take { .. }) => self.grant(role, user, id)?,
            (None, Action::Release) => {
                self.all.iter().position(|lease| lease.awaits(user)).ok_or(NOT_HELD)?
            }
            (None, _) => return Err(NOT_HELD.into()),
        };
        match action {
            Action::Take { lease_ms } | Action::Renew { lease_ms } => {
                self.extend(index, until(lease_ms));
            }
            Action::Done { output } => {
                pins::check_exactly("the output", &output, outputs)?;
                self.finish(index, output);
            }
            Action::Release | Action::Fail { .. } => self.end(index),
            Action::Delegate { to, conflict } => {
                self.delegate(index, to, conflict, until(None))?;
            }
        }
        Ok(())
    }

    fn grant(&mut self, role: &Role, user: &str, id: String) -> Result<usize, String> {
        if self.all.iter().any(|lease| lease.is_named(&id)) {
            return Err("another user's lease has that name".into());
        }
        if let Some(index) = self.all.iter().position(|lease| lease.awaits(user)) {
            self.all[index].id = Some(id);
            return Ok(index);
        }
        if role.joint.is_some() && self.all.iter().any(|lease| lease.user == user) {
            return Err(format!("it is joint, and {user} has a part in it already"));
        }
        if self.out.iter().any(|barred| barred == user) {
            return Err(format!("{user} has failed at it too often"));
        }
        if self.free(role) == 0 {
            let users: Vec<_> = self.held().map(|lease| &*lease.user).collect();
            let hint = if users.contains(&user) {
                "; to bring it to this device, release it first"
            } else {
                ""
            };
            return Err(format!("it is taken by {}{hint}", users.join(" and ")));
        }
        self.all.push(TaskLease::new(Some(id), user, 0, None));
        Ok(self.all.len() - 1)
    }

    /// A coordinator and its delegates have one deadline, which none of them can shorten.
    fn extend(&mut self, index: usize, until: Millis) {
        let lease = &self.all[index];
        let head = lease.under.clone().or_else(|| lease.id.clone());
        for lease in self.all.iter_mut().filter(|other| other.id == head || other.under == head) {
            lease.until = lease.until.max(until);
        }
    }

    fn finish(&mut self, index: usize, output: Object) {
        let mut lease = TaskLease { is_done: true, ..self.all.remove(index) };
        if let Some(head) = lease.under.clone() {
            self.all.push(TaskLease { output: Some(output), ..lease });
            self.report(&head);
        } else {
            self.results.push(output);
            self.all.retain(|other| other.under != lease.id || other.is_done);
            self.all
                .iter_mut()
                .filter(|other| other.under == lease.id)
                .for_each(|delegate| delegate.output = None);
            lease.conflict = None;
            self.all.push(lease);
        }
    }

    pub(super) fn end(&mut self, index: usize) {
        let lease = self.all.remove(index);
        match lease.under {
            Some(head) => self.report(&head),
            None => self.all.retain(|other| other.under != lease.id),
        }
    }

    fn delegate(
        &mut self,
        index: usize,
        mut to: Vec<String>,
        conflict: Option<Conflict>,
        until: Millis,
    ) -> Result<(), String> {
        let (None, Some(head)) = (&self.all[index].under, self.all[index].id.clone()) else {
            return Err("a delegate cannot delegate".into());
        };
        to.retain(|user| !user.is_empty());
        to.sort();
        to.dedup();
        let is_own = |lease: &TaskLease| lease.under.as_ref() == Some(&head);
        let others = || self.all.iter().filter(|lease| !is_own(lease));
        if let Some(lease) = others().find(|lease| to.contains(&lease.user)) {
            return Err(format!("{} has a part in it already", lease.user));
        }
        if others().filter(|lease| lease.under.is_some()).count() + to.len() > MAX_REPLICAS {
            return Err(format!("a task may have {MAX_REPLICAS} delegates"));
        }
        self.all[index].conflict = conflict;
        self.extend(index, until);
        let until = self.all[index].until;
        self.all.retain(|lease| !is_own(lease) || to.contains(&lease.user));
        to.retain(|user| !self.all.iter().any(|lease| lease.user == *user));
        self.all
            .extend(to.iter().map(|user| TaskLease::new(None, user, until, Some(head.clone()))));
        self.report(&head);
        Ok(())
    }

    /// Hands in one result for a coordinator whose delegates are all done, if their results settle
    /// on one.
    fn report(&mut self, head: &str) {
        let delegates = self.all.iter().filter(|lease| lease.under.as_deref() == Some(head));
        let outputs: Option<Vec<_>> = delegates.map(|lease| lease.output.clone()).collect();
        if let (Some(outputs), Some(index)) =
            (outputs, self.all.iter().position(|lease| lease.is_named(head)))
            && let Some(output) = settle(&outputs, outputs.len(), self.all[index].conflict.as_ref())
        {
            self.finish(index, output.clone());
        }
    }
}

/// Picks one result by the rule, or returns `None` if someone must judge. Some of the `members` may
/// have given no result.
pub fn settle<'a>(
    results: &'a [Object],
    members: usize,
    rule: Option<&Conflict>,
) -> Option<&'a Object> {
    let votes = |result: &Object| results.iter().filter(|other| are_alike(other, result)).count();
    match rule {
        Some(Conflict::First) => results.first(),
        Some(Conflict::Majority) => results.iter().find(|result| 2 * votes(result) > members),
        Some(Conflict::Task(_)) | None => {
            results.first().filter(|result| votes(result) == results.len())
        }
    }
}

/// A form and a script write the same answer differently: 1 or 1.0, absent or null.
fn are_alike(a: &Object, b: &Object) -> bool {
    let value = |of: &Object, name| of.get(name).cloned().unwrap_or_default();
    a.keys().chain(b.keys()).all(|name| are_equal(&value(a, name), &value(b, name)))
}

fn are_equal(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => {
            a.as_f64() == b.as_f64()
        }
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| are_equal(a, b))
        }
        (Value::Object(a), Value::Object(b)) => are_alike(a, b),
        _ => a == b,
    }
}
