//! What `lebre flow` prints. Names, outputs and errors come from others, so control characters in
//! them are escaped.

use std::collections::HashSet;
use std::io::{self, Write};

use console::{Alignment, measure_text_width, pad_str};
use lebre_client_common::terminal::{note, printable, printable_json, say};
use serde::Serialize;
use serde_json::json;

use crate::{
    Assignment, Ending, Entry, Event, Found, Instance, Node, Outcome, Pins, Summary, shares, time,
};

pub fn say_json(value: &impl Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable_json(&serde_json::to_string(value)?))
}

pub fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let rows = rows.into_iter().map(|row| row.map(|cell| printable(&cell).into_owned()));
    let rows: Vec<_> = [headings.map(String::from)].into_iter().chain(rows).collect();
    let widths: [_; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0)
    });
    rows.iter().try_for_each(|row| {
        let cells: Vec<_> = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| pad_str(cell, width, Alignment::Left, None))
            .collect();
        writeln!(io::stdout(), "{}", cells.join("  ").trim_end())
    })
}

pub fn progress(entry: &Entry) {
    let line = |text: &str| note(format_args!("{} {:8} {text}", &time(entry.at)[11..23], entry.by));
    match &entry.event {
        Event::Started { plan } => {
            line(&entry.event.to_string());
            for (task, ranking) in &plan.rankings {
                let bids: Vec<_> = ranking
                    .iter()
                    .map(|rank| {
                        format!(
                            "{} (cost {:.2}, load {:.2})",
                            rank.address.peer, rank.cost, rank.load
                        )
                    })
                    .collect();
                line(&format!("{task} goes to {}", bids.join(", or else ")));
            }
        }
        Event::Fired { output: None, .. } | Event::Ended(_) => {}
        other => line(&other.to_string()),
    }
}

pub fn pins(pins: &Pins) -> String {
    let each = pins.iter().map(|(name, pin)| format!("{name}: {}", String::from(*pin)));
    each.collect::<Vec<_>>().join(", ")
}

pub fn services(found: &[Found], json: bool) -> io::Result<()> {
    if json {
        return say_json(
            &found
                .iter()
                .map(|found| json!({ "peer": found.peer, "service": found.service }))
                .collect::<Vec<_>>(),
        );
    }
    let pins = |of: &Option<Pins>| of.as_ref().map_or("anything".into(), pins);
    let row = |Found { peer, service }: &Found| {
        [
            service.name.clone(),
            peer.clone(),
            service.cost.to_string(),
            pins(&service.inputs),
            pins(&service.outputs),
            service.text.clone(),
        ]
    };
    table(["SERVICE", "PEER", "COST", "TAKES", "GIVES", "DESCRIPTION"], found.iter().map(row))
}

pub fn list(all: &[Summary], json: bool) -> io::Result<()> {
    if json {
        return say_json(&all);
    }
    let row = |summary: &Summary| {
        [
            summary.id.clone(),
            summary.process.clone(),
            time(summary.started_at),
            summary.ending.as_ref().map_or("running".into(), ToString::to_string),
        ]
    };
    table(["ID", "PROCESS", "STARTED", "STATE"], all.iter().map(row))
}

/// `absent` has the inboxes of the peers and workers that have disconnected.
pub fn status(instance: &Instance, absent: &HashSet<String>, json: bool) -> io::Result<()> {
    let plan = instance.plan();
    let ending = instance.ending();
    let runs = instance.runs().map(|(id @ (index, round), run)| {
        let (_, state) = instance.state_of(id, run, &|inbox| !absent.contains(inbox));
        (instance.node(index), round, run.attempt, &*run.assignment, state)
    });
    if json {
        let steps: Vec<_> = runs.map(|(node, round, attempt, assignment, state)| {
            let role = node.role().map(|role| &role.name);
            let peer = &assignment.provider().peer;
            json!({ "node": node.name, "round": round, "attempt": attempt, "role": role, "peer": role.is_none().then_some(peer), "state": state })
        }).collect();
        return say_json(
            &json!({ "id": plan.id, "process": plan.process.name, "started_at": instance.started_at, "stopping": instance.stopping(), "ending": ending, "steps": steps }),
        );
    }
    say(format_args!(
        "{} is an instance of {}, started at {}",
        plan.id,
        plan.process.name,
        time(instance.started_at)
    ))?;
    instance
        .stopping()
        .iter()
        .try_for_each(|ending| say(format_args!("it is being undone, {ending}")))?;
    let executor = |node: &Node, assignment: &Assignment| {
        node.role().map_or_else(|| assignment.to_string(), |role| format!("role {}", role.name))
    };
    match ending {
        Some(Ending { outcome: Outcome::Completed, result, .. }) => {
            say("completed, with the result").and_then(|()| say_json(&result))
        }
        Some(ending) => say(ending),
        None => table(
            ["STEP", "ROUND", "ATTEMPT", "PEER", "STATE"],
            runs.map(|(node, round, attempt, assignment, state)| {
                [
                    node.name.clone(),
                    round.to_string(),
                    attempt.to_string(),
                    executor(node, assignment),
                    state,
                ]
            }),
        ),
    }
}

pub fn cancellation(instance: &Instance, json: bool) -> anyhow::Result<()> {
    let id = &instance.plan().id;
    match instance.ending() {
        _ if json => status(instance, &HashSet::new(), json)?,
        None => say(format_args!("{id} is being undone; see `lebre flow status {id}`"))?,
        Some(Ending { outcome: Outcome::Cancelled, .. }) => say(format_args!("{id} is cancelled"))?,
        Some(Ending { outcome, .. }) => anyhow::bail!("{id} had already {}", outcome.name()),
    }
    Ok(())
}

pub fn history(entries: &[Entry], json: bool) -> io::Result<()> {
    let shares = shares(entries);
    if json {
        return say_json(&json!({ "entries": entries, "peers": shares }));
    }
    table(
        ["TIME", "BY", "EVENT"],
        entries.iter().map(|entry| [time(entry.at), entry.by.clone(), entry.event.to_string()]),
    )?;
    say("")?;
    let rows = shares.into_iter().map(|(peer, share)| {
        let nodes: Vec<_> = share
            .agents
            .iter()
            .cloned()
            .chain(share.serves.iter().map(|task| format!("{task} (as a worker)")))
            .collect();
        [peer.into(), share.messages.to_string(), share.agents.len().to_string(), nodes.join(", ")]
    });
    table(["PEER", "MESSAGES", "AGENTS", "FOR"], rows)
}
