//! An instance's events in words, for the command line and the console.

use std::fmt::{self, Display, Formatter};
use std::time::{Duration, UNIX_EPOCH};

use serde::Serialize;

use crate::{Action, Assignment, Ending, Event, Millis, Outcome, Request, Setback};

const PREVIEW_CHARACTERS: usize = 100;

/// The start of a value's JSON.
pub fn preview(value: &impl Serialize) -> String {
    let json = serde_json::to_string(value).unwrap_or_default();
    match json.char_indices().nth(PREVIEW_CHARACTERS) {
        Some((end, _)) => format!("{}…", &json[..end]),
        None => json,
    }
}

pub fn time(at: Millis) -> String {
    // The formatter stops at the year 9999.
    let at = UNIX_EPOCH + Duration::from_millis(at.min(1 << 47));
    humantime::format_rfc3339_millis(at).to_string()
}

fn run(node: &str, round: u64) -> String {
    if round > 1 { format!("{node} #{round}") } else { node.into() }
}

impl Display for Event {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Started { plan } => write!(out, "{} started as {}", plan.process.name, plan.id),
            Self::Began { node, round, attempt: 1, .. } => {
                write!(out, "{} is running", run(node, *round))
            }
            Self::Began { node, round, attempt, .. } => {
                write!(out, "{} is running, attempt {attempt}", run(node, *round))
            }
            Self::Fired { node, round, output: Some(output), is_default, .. } => {
                let how = if *is_default { " by default" } else { "" };
                write!(out, "{} gave {}{how}", run(node, *round), preview(output))
            }
            Self::Fired { node, round, .. } => write!(out, "{} passed", run(node, *round)),
            Self::Failed { node, round, error, setback: Setback::Final, .. } => {
                write!(out, "{} failed for good: {error}", run(node, *round))
            }
            Self::Failed { node, round, attempt, error, .. } => {
                write!(out, "{} failed attempt {attempt}: {error}", run(node, *round))
            }
            Self::Moved { node, round, to, reason, .. } => {
                write!(out, "{} moves to {to}: {reason}", run(node, round.unwrap_or(1)))
            }
            Self::Unprovided { node, reason } => write!(out, "{node} has no provider: {reason}"),
            Self::Asked { request, refusal: None, .. } => request.fmt(out),
            Self::Asked { request, refusal: Some(why), .. } => {
                write!(out, "{request}, which is not applied: {why}")
            }
            Self::Lapsed { node, round, user, .. } => {
                write!(out, "{user}'s lease on {} has run out", run(node, *round))
            }
            Self::Revoked { node, round, user } => {
                write!(out, "{user}'s lease on {} is revoked", run(node, *round))
            }
            Self::Overdue { node, round, .. } => write!(out, "{} is overdue", run(node, *round)),
            Self::Stopped(ending) => write!(out, "stopping, {ending}"),
            Self::Ended(ending) => ending.fmt(out),
        }
    }
}

impl Display for Request {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let task = run(&self.node, self.round);
        match &self.action {
            Action::Take { .. } => write!(out, "takes {task}"),
            Action::Renew { .. } => write!(out, "renews {task}"),
            Action::Done { output } => write!(out, "hands in {} for {task}", preview(output)),
            Action::Release => write!(out, "releases {task}"),
            Action::Fail { error, .. } => write!(out, "fails at {task}: {error}"),
            Action::Delegate { to, .. } => write!(out, "delegates {task} to {}", to.join(", ")),
        }
    }
}

impl Display for Ending {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match self.outcome {
            Outcome::Completed => write!(out, "completed: {}", preview(&self.result)),
            other => write!(out, "{}: {}", other.name(), self.reason),
        }
    }
}

impl Display for Assignment {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match &self.worker {
            Some(worker) => write!(out, "{} (agent on {})", worker.peer, self.agent.peer),
            None => out.write_str(&self.agent.peer),
        }
    }
}
