//! An instance's events in words.

use lebre_workflow::{Action, Event, Request, Setback};

use super::show::{glimpse, seat, verdict};

fn run(node: &str, round: u64) -> String {
    if round > 1 { format!("{node} #{round}") } else { node.into() }
}

pub fn describe(event: &Event) -> String {
    match event {
        Event::Started { plan } => format!("{} started as {}", plan.process.name, plan.id),
        Event::Began { node, round, attempt: 1 } => format!("{} is running", run(node, *round)),
        Event::Began { node, round, attempt } => {
            format!("{} is running, attempt {attempt}", run(node, *round))
        }
        Event::Fired { node, round, output: Some(output), is_default, .. } => {
            let how = if *is_default { " by default" } else { "" };
            format!("{} gave {}{how}", run(node, *round), glimpse(output))
        }
        Event::Fired { node, round, .. } => format!("{} passed", run(node, *round)),
        Event::Failed { node, round, error, setback: Setback::Final, .. } => {
            format!("{} failed for good: {error}", run(node, *round))
        }
        Event::Failed { node, round, attempt, error, .. } => {
            format!("{} failed attempt {attempt}: {error}", run(node, *round))
        }
        Event::Moved { node, to, reason } => format!("{node} moves to {}: {reason}", seat(to)),
        Event::Asked { request, refusal: None, .. } => deed(request),
        Event::Asked { request, refusal: Some(why), .. } => {
            format!("{}, which is not applied: {why}", deed(request))
        }
        Event::Lapsed { node, round, user, .. } => {
            format!("{user}'s lease on {} has run out", run(node, *round))
        }
        Event::Revoked { node, round, user } => {
            format!("{user}'s lease on {} is revoked", run(node, *round))
        }
        Event::Overdue { node, round } => format!("{} is overdue", run(node, *round)),
        Event::Stopped(ending) => format!("stopping, {}", verdict(ending)),
        Event::Ended(ending) => verdict(ending),
    }
}

fn deed(Request { node, round, action, .. }: &Request) -> String {
    let task = run(node, *round);
    match action {
        Action::Take { .. } => format!("takes {task}"),
        Action::Renew { .. } => format!("renews {task}"),
        Action::Done { output } => format!("hands in {} for {task}", glimpse(output)),
        Action::Release => format!("releases {task}"),
        Action::Fail { error, .. } => format!("fails at {task}: {error}"),
        Action::Delegate { to, .. } => format!("delegates {task} to {}", to.join(", ")),
    }
}
