//! The notices that supervisors post for a role, and the worklist that they add up to.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::instance::{Answer, CLOSED};
use crate::{Action, Millis, Object, Pins, Request, Role, TaskLease, random_id};

const KEPT_ANSWERS: usize = 1000;
const KEPT_CLOSED: usize = 10_000;

/// All that is needed to do one run of a task.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Brief {
    pub instance: String,
    pub node: String,
    pub round: u64,
    pub process: String,
    pub service: String,
    pub role: Role,
    pub input: Object,
    pub outputs: Pins,
    pub timeout_ms: Option<Millis>,
    pub since: Millis,
    pub overdue_at: Option<Millis>,
    /// Present if the task is a compensation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undoes: Option<crate::Undoes>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct State {
    /// The highest version counts, since a supervisor that has been replaced may still post an
    /// earlier one.
    pub version: u64,
    pub since: Millis,
    pub is_open: bool,
    /// How many more users may take the task.
    pub free: usize,
    pub attempt: u32,
    /// The end of the task's back-off.
    pub due: Millis,
    /// With several replicas, the end of each user's back-off.
    pub backoffs: BTreeMap<String, Millis>,
    pub leases: Vec<TaskLease>,
    /// The users who have failed at the task too often.
    pub out: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "notice", rename_all = "snake_case")]
pub enum Notice {
    Task {
        id: String,
        /// A task's first notice has the brief, and then only one now and again.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        brief: Option<Box<Brief>>,
        state: State,
        answers: Vec<Answer>,
    },
    /// The instance's entries are lost, and all its tasks have closed.
    Gone { instance: String },
}

#[derive(Clone, Debug, Default)]
pub struct Item {
    pub brief: Option<Arc<Brief>>,
    pub state: State,
    answers: VecDeque<Answer>,
}

#[derive(Debug, Default)]
pub struct Worklist {
    items: HashMap<String, Item>,
    /// The tasks with room for an executor, the oldest first.
    on_offer: BTreeSet<(Millis, String)>,
    closed: VecDeque<String>,
}

impl Brief {
    pub fn id(&self) -> String {
        format!("{}/{}/{}", self.instance, self.node, self.round)
    }

    pub(crate) fn request(&self, lease: &str, action: Action) -> Request {
        let instance = self.instance.clone();
        let node = self.node.clone();
        Request { id: random_id(), instance, node, round: self.round, lease: lease.into(), action }
    }
}

impl Item {
    pub fn may_be_taken_by(&self, user: &str) -> bool {
        let State { is_open, free, leases, .. } = &self.state;
        let is_joint = self.brief.as_ref().is_some_and(|brief| brief.role.joint.is_some());
        let has_part = (is_joint && leases.iter().any(|lease| lease.user == user))
            || self.state.out.iter().any(|barred| barred == user);
        *is_open && (leases.iter().any(|lease| lease.awaits(user)) || (*free > 0 && !has_part))
    }

    /// Returns the user's lease, unless it is done.
    pub fn lease_of(&self, user: &str) -> Option<&TaskLease> {
        self.state.leases.iter().find(|lease| lease.user == user && !lease.is_done)
    }

    /// What the user can ask for now, by the names that requests have.
    pub fn actions_of(&self, user: &str) -> Vec<&'static str> {
        match self.lease_of(user) {
            None if self.may_be_taken_by(user) => vec!["take"],
            None => Vec::new(),
            Some(TaskLease { id: None, .. }) => vec!["take", "release"],
            Some(TaskLease { under: Some(_), .. }) => vec!["done", "renew", "release"],
            Some(_) => vec!["done", "renew", "delegate", "release"],
        }
    }

    pub fn is_held_under(&self, lease: &str) -> bool {
        self.state.is_open
            && self.state.leases.iter().any(|held| held.is_named(lease) && !held.is_done)
    }

    /// Returns `None` while the request may yet be applied.
    pub(crate) fn outcome(&self, request: &Request) -> Option<Result<(), String>> {
        match self.answers.iter().find(|answer| answer.request == request.id) {
            Some(answer) => Some(answer.refusal.clone().map_or(Ok(()), Err)),
            None if self.state.is_open => None,
            None => Some(Err(CLOSED.into())),
        }
    }

    fn offer(&self, id: &str) -> Option<(Millis, String)> {
        let State { is_open, free, leases, .. } = &self.state;
        let has_room = *is_open && (*free > 0 || leases.iter().any(|lease| lease.id.is_none()));
        self.brief.as_ref().filter(|_| has_room).map(|brief| (brief.since, id.into()))
    }
}

impl Worklist {
    pub fn get(&self, id: &str) -> Option<&Item> {
        self.items.get(id)
    }

    /// Returns `None` while the request may yet be applied.
    pub fn outcome(&self, request: &Request) -> Option<Result<(), String>> {
        match self.get(&format!("{}/{}/{}", request.instance, request.node, request.round)) {
            Some(item) => item.outcome(request),
            None => Some(Err("the worklist has no such task".into())),
        }
    }

    pub fn open(&self) -> impl Iterator<Item = (&Arc<Brief>, &Item)> {
        self.items.values().filter_map(|item| Some((item.brief.as_ref()?, item)))
    }

    pub fn on_offer(&self) -> impl Iterator<Item = (&String, &Arc<Brief>, &Item)> {
        self.on_offer.iter().filter_map(|(_, id)| {
            let item = self.items.get(id)?;
            Some((id, item.brief.as_ref()?, item))
        })
    }

    /// Takes a message of a role's stream. A message that is no notice changes nothing.
    pub fn apply(&mut self, message: &[u8]) {
        let Ok(notice) = serde_json::from_slice(message) else { return };
        match notice {
            Notice::Task { id, brief, state, answers } => self.update(id, brief, state, answers),
            Notice::Gone { instance } => {
                let ids = self
                    .open()
                    .filter(|(brief, _)| brief.instance == instance)
                    .map(|(brief, _)| brief.id());
                for id in ids.collect::<Vec<_>>() {
                    self.update(id, None, State { version: u64::MAX, ..State::default() }, vec![]);
                }
            }
        }
    }

    fn update(&mut self, id: String, brief: Option<Box<Brief>>, state: State, new: Vec<Answer>) {
        let item = self.items.entry(id.clone()).or_default();
        let was_closed = item.state.version > 0 && !item.state.is_open;
        item.offer(&id).map(|offer| self.on_offer.remove(&offer));
        item.answers.extend(new);
        item.answers.drain(..item.answers.len().saturating_sub(KEPT_ANSWERS));
        if state.version >= item.state.version {
            item.state = state;
        }
        item.brief = brief.map(Arc::from).or(item.brief.take()).filter(|_| item.state.is_open);
        self.on_offer.extend(item.offer(&id));
        if !item.state.is_open && !was_closed {
            self.closed.push_back(id);
            if self.closed.len() > KEPT_CLOSED {
                self.closed.pop_front().map(|oldest| self.items.remove(&oldest));
            }
        }
    }
}
