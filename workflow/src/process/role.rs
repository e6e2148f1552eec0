//! What a task has if it goes to a worklist, and not to an auction.

use serde::{Deserialize, Serialize};

use crate::{Error, Millis};

/// This many outputs of the largest size still fit into one input.
pub const MAX_REPLICAS: usize = 15;
const MAX_NAME_BYTES: usize = 100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Role {
    pub name: String,
    /// What to do, for a person.
    pub description: String,
    pub lease_ms: Millis,
    pub is_disconnectable: bool,
    /// How many users may have the task at once.
    pub replicas: usize,
    /// With a rule for conflicts, every replica's result is awaited. Without one, the first result
    /// wins.
    pub joint: Option<Conflict>,
}

/// What settles results that differ.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Conflict {
    Majority,
    First,
    /// The task of this name gets all the results, and gives one.
    Task(String),
}

/// A role's name becomes part of a queue's, and of permission patterns.
pub fn check_name(role: &str) -> Result<(), Error> {
    let is_plain =
        role.chars().all(|character| character.is_alphanumeric() || "-_".contains(character));
    (is_plain && (1..=MAX_NAME_BYTES).contains(&role.len())).then_some(()).ok_or_else(|| {
        Error::invalid(format_args!(
            "the role \"{role}\" must be letters, digits, - and _, in up to {MAX_NAME_BYTES} bytes"
        ))
    })
}
