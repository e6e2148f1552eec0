//! What an executor asks about a task on its worklist.

use serde::{Deserialize, Serialize};

use crate::pins::{MAX_VALUE_BYTES, check_size};
use crate::plan::check_id;
use crate::{Conflict, Millis, Object};

const MAX_TEXT_BYTES: usize = 2000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    /// A request that is sent again under the same id counts once.
    pub id: String,
    pub instance: String,
    pub node: String,
    pub round: u64,
    /// The executor that takes a lease chooses its name.
    pub lease: String,
    #[serde(flatten)]
    pub action: Action,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
pub enum Action {
    /// `lease_ms` can only shorten the task's own lease.
    Take {
        lease_ms: Option<Millis>,
    },
    Renew {
        lease_ms: Option<Millis>,
    },
    Done {
        output: Object,
    },
    Release,
    Fail {
        error: String,
        #[serde(default, rename = "final")]
        is_final: bool,
        /// The task may have had its effect all the same.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_outcome_unknown: bool,
    },
    /// Without a rule, the one who delegates settles a conflict.
    Delegate {
        to: Vec<String>,
        conflict: Option<Conflict>,
    },
}

impl Request {
    /// Checks what must hold before the request may go into an instance's stream.
    pub fn check(&self) -> Result<(), String> {
        for id in [&self.id, &self.instance, &self.lease] {
            check_id(id).map_err(|error| error.to_string())?;
        }
        let longest = match &self.action {
            Action::Done { output } => {
                check_size("the output", &output.clone().into(), MAX_VALUE_BYTES)?;
                0
            }
            Action::Fail { error, .. } => error.len(),
            Action::Delegate { conflict: Some(Conflict::Task(_)), .. } => {
                return Err("the rule for delegates is majority or first".into());
            }
            Action::Delegate { to, .. } => to.iter().map(|user| user.len() + 1).sum(),
            _ => 0,
        };
        if longest.max(self.node.len()) > MAX_TEXT_BYTES {
            return Err(format!("a text in it is longer than {MAX_TEXT_BYTES} bytes"));
        }
        Ok(())
    }
}
