//! Making a change depend on an object being as it was read, so that nobody overwrites what they
//! have not seen.

use serde::{Deserialize, Serialize};

use super::Catalog;
use crate::data::records::{Name, PolicyKind, Record};
use crate::error::Error;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Object {
    /// A user, with their limits.
    User(Name),
    /// A vhost, with its limits.
    Vhost(Name),
    Permission {
        vhost: Name,
        user: Name,
    },
    /// All the topic permissions that the user has in the vhost.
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

/// An expectation is met if the object has exactly these records.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Expectation {
    pub object: Object,
    pub records: Vec<Record>,
}

impl Expectation {
    /// The end of the error text when an expectation is not met.
    pub const UNMET: &str = "it has been changed since it was read";

    pub(super) fn check(&self, catalog: &Catalog) -> Result<(), Error> {
        let is_met = self.object.records(catalog) == self.records;
        if is_met { Ok(()) } else { Err(Error::precondition(Self::UNMET)) }
    }
}

impl Object {
    /// The records that make up the object. There are none if it does not exist.
    pub fn records(&self, catalog: &Catalog) -> Vec<Record> {
        let found = || match self {
            Self::User(name) => Some(vec![Record::User(catalog.user(name)?.clone())]),
            Self::Vhost(name) => {
                Some(vec![Record::Vhost(catalog.vhost_named(name)?.record.clone())])
            }
            Self::Permission { vhost, user } => {
                let vhost = catalog.vhost_named(vhost)?;
                Some(vec![Record::Permission(vhost.record.id, vhost.permission(user)?.clone())])
            }
            Self::TopicPermissions { vhost, user } => {
                let vhost = catalog.vhost_named(vhost)?;
                let mut all: Vec<_> = vhost.permissions.topics_of(user).collect();
                all.sort_by_key(|permission| &permission.exchange);
                let records = all.into_iter().cloned();
                Some(
                    records
                        .map(|record| Record::TopicPermission(vhost.record.id, record))
                        .collect(),
                )
            }
            Self::Policy { vhost, kind, name } => {
                let vhost = catalog.vhost_named(vhost)?;
                Some(vec![Record::Policy(vhost.record.id, vhost.policy(*kind, name)?.clone())])
            }
        };
        found().unwrap_or_default()
    }
}
