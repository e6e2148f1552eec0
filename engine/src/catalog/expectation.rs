//! Making a change depend on an object being as it was read, so that nobody overwrites what they
//! have not seen.

use serde::{Deserialize, Serialize};

use super::{Catalog, CommandOutcome};
use crate::data::records::{Name, PolicyKind, Record};
use crate::error::Error;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Object {
    /// With their limits.
    User(Name),
    /// With its limits.
    Vhost(Name),
    Permission {
        vhost: Name,
        user: Name,
    },
    /// All that the user has in the vhost.
    TopicPermissions {
        vhost: Name,
        user: Name,
    },
    Policy {
        vhost: Name,
        kind: PolicyKind,
        name: Name,
    },
}

/// It is met if the object has just these records.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Expectation {
    pub object: Object,
    pub records: Vec<Record>,
}

impl Expectation {
    /// How the refusal ends if it is not met.
    pub const UNMET: &str = "it has been changed since it was read";
}

impl Catalog {
    /// There are none if it does not exist.
    pub fn records_of(&self, object: &Object) -> Vec<Record> {
        let found = || match object {
            Object::User(name) => Some(vec![Record::User(self.user(name)?.clone())]),
            Object::Vhost(name) => {
                Some(vec![Record::Vhost(self.vhost_named(name)?.record.clone())])
            }
            Object::Permission { vhost, user } => {
                let vhost = self.vhost_named(vhost)?;
                Some(vec![Record::Permission(vhost.record.id, vhost.permission(user)?.clone())])
            }
            Object::TopicPermissions { vhost, user } => {
                let vhost = self.vhost_named(vhost)?;
                let grants = vhost.topic_grants.get(user)?.values();
                let mut all: Vec<_> = grants.map(|grant| &grant.record).collect();
                all.sort_by_key(|permission| &permission.exchange);
                let records = all.into_iter().cloned();
                Some(
                    records
                        .map(|record| Record::TopicPermission(vhost.record.id, record))
                        .collect(),
                )
            }
            Object::Policy { vhost, kind, name } => {
                let vhost = self.vhost_named(vhost)?;
                Some(vec![Record::Policy(vhost.record.id, vhost.policy(*kind, name)?.clone())])
            }
        };
        found().unwrap_or_default()
    }

    pub(super) fn expect(&self, expectation: &Expectation) -> Result<CommandOutcome, Error> {
        if self.records_of(&expectation.object) == expectation.records {
            Ok(CommandOutcome::Unchanged)
        } else {
            Err(Error::precondition(Expectation::UNMET))
        }
    }
}
