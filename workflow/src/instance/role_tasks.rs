//! The leases of an instance's runs on worklists, and which of them have changed.

use std::collections::{BTreeMap, BTreeSet};

use super::leases::{Answer, TaskLeases};
use super::run::RunId;
use crate::Millis;

#[derive(Debug, Default)]
pub struct RoleTasks {
    /// A run's leases stay after it has closed, so that late requests get an answer.
    leases: BTreeMap<RunId, TaskLeases>,
    changed: BTreeSet<RunId>,
}

impl RoleTasks {
    pub fn get(&self, id: RunId) -> Option<&TaskLeases> {
        self.leases.get(&id)
    }

    pub fn get_mut(&mut self, id: RunId) -> Option<&mut TaskLeases> {
        self.leases.get_mut(&id)
    }

    pub fn post(&mut self, id: RunId, at: Millis) {
        self.leases.insert(id, TaskLeases { since: at, ..TaskLeases::default() });
        self.touch(id);
    }

    /// Gives the run a new version, which its worklist is to be told of.
    pub fn touch(&mut self, id: RunId) {
        if let Some(leases) = self.leases.get_mut(&id) {
            leases.version += 1;
            self.changed.insert(id);
        }
    }

    /// Has the run's worklist told of it again, under the same version.
    pub fn mark_changed(&mut self, id: RunId) {
        self.changed.insert(id);
    }

    /// Returns the runs that have changed since the last call.
    pub fn take_changes(&mut self) -> BTreeSet<RunId> {
        std::mem::take(&mut self.changed)
    }

    /// Returns the answers to the run's requests since the last call.
    pub fn take_answers(&mut self, id: RunId) -> Vec<Answer> {
        self.get_mut(id).map(|leases| leases.answers.drain(..).collect()).unwrap_or_default()
    }
}
