//! Why a cursor stops feeding its replica.

use std::fmt::Display;

use lebre_client_common::Error;

#[derive(Debug, thiserror::Error)]
pub enum CursorError {
    /// To go on could make the replica wrong. The text tells the operator what to do.
    #[error("the replica cannot go on: {0}")]
    Unsafe(String),
    #[error(transparent)]
    Other(#[from] Error),
}

impl CursorError {
    /// Makes an error after which the cursor finds the replica's position anew, and goes on from
    /// there.
    pub(crate) fn transient(why: impl Display) -> Self {
        Self::Other(Error::Unable(format!("the replica: {why}")))
    }
}
