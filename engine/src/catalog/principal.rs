//! Whose permissions a request is checked against.

use serde::{Deserialize, Serialize};

use crate::data::records::Name;

/// Who makes a request. There is no default, so a caller gets the owner's rights only by naming
/// [`Principal::Owner`].
///
/// Raft logs hold principals by the position of their variants, so a new variant goes last.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Principal {
    /// Whoever runs the broker, and the broker itself. No permission limits the owner.
    Owner,
    /// A user of the catalog, who may do only what their permissions allow.
    User(Name),
}

impl Principal {
    /// The user's name, for logs and messages. Rights are decided by [`super::Vhost::access`].
    pub(crate) fn user(&self) -> Option<&Name> {
        match self {
            Self::Owner => None,
            Self::User(name) => Some(name),
        }
    }
}
