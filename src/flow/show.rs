//! What `lebre flow` prints. Names, outputs and errors come from others, and stay text.

use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use console::{Alignment, measure_text_width, pad_str};
use lebre_workflow::{
    Ending, Entry, Event, Found, Instance, Leases, Millis, Node, Outcome, Pins, Seat, Stage,
    Summary, shares,
};
use serde::Serialize;
use serde_json::json;

use super::events::describe;
use crate::client::{note, say};
use crate::ctl::{printable, printable_json};

const GLIMPSE_CHARACTERS: usize = 100;

pub fn say_json(value: &impl Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable_json(&serde_json::to_string(value)?))
}

pub fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let rows = rows.into_iter().map(|row| row.map(|cell| printable(&cell).into_owned()));
    let rows: Vec<_> = [headings.map(String::from)].into_iter().chain(rows).collect();
    let widths: [_; N] = std::array::from_fn(|it| {
        rows.iter().map(|row| measure_text_width(&row[it])).max().unwrap_or(0)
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

pub fn time(at: Millis) -> String {
    // The formatter stops at the year 9999.
    humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(at.min(1 << 47)))
        .to_string()
}

pub fn glimpse(value: &impl Serialize) -> String {
    console::truncate_str(
        &serde_json::to_string(value).unwrap_or_default(),
        GLIMPSE_CHARACTERS,
        "…",
    )
    .into()
}

pub fn seat(seat: &Seat) -> String {
    seat.worker.as_ref().map_or_else(
        || seat.agent.peer.clone(),
        |it| format!("{} (agent on {})", it.peer, seat.agent.peer),
    )
}

pub fn verdict(ending: &Ending) -> String {
    match ending.outcome {
        Outcome::Completed => format!("completed: {}", glimpse(&ending.result)),
        other => format!("{}: {}", other.name(), ending.reason),
    }
}

pub fn progress(entry: &Entry) {
    let line = |text: &str| note(format_args!("{} {:8} {text}", &time(entry.at)[11..23], entry.by));
    match &entry.event {
        Event::Started { plan } => {
            line(&describe(&entry.event));
            for (task, ranking) in &plan.rankings {
                let bids: Vec<_> = ranking
                    .iter()
                    .map(|it| {
                        format!("{} (cost {:.2}, load {:.2})", it.address.peer, it.cost, it.load)
                    })
                    .collect();
                line(&format!("{task} goes to {}", bids.join(", or else ")));
            }
        }
        Event::Fired { output: None, .. } | Event::Ended(_) => {}
        other => line(&describe(other)),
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
                .map(|it| json!({ "peer": it.peer, "service": it.service }))
                .collect::<Vec<_>>(),
        );
    }
    let pins = |of: &Option<Pins>| of.as_ref().map_or("anything".into(), pins);
    let row = |Found { peer, service: it }: &Found| {
        [
            it.name.clone(),
            peer.clone(),
            it.cost.to_string(),
            pins(&it.inputs),
            pins(&it.outputs),
            it.text.clone(),
        ]
    };
    table(["SERVICE", "PEER", "COST", "TAKES", "GIVES", "DESCRIPTION"], found.iter().map(row))
}

pub fn list(all: &[Summary], json: bool) -> io::Result<()> {
    if json {
        return say_json(&all);
    }
    let row = |it: &Summary| {
        [
            it.id.clone(),
            it.process.clone(),
            time(it.started_at),
            it.ending.as_ref().map_or("running".into(), verdict),
        ]
    };
    table(["ID", "PROCESS", "STARTED", "STATE"], all.iter().map(row))
}

pub fn status(instance: &Instance, json: bool) -> io::Result<()> {
    let (plan, ending) = (instance.plan(), instance.ending());
    let runs = instance.runs().map(|(id @ (place, round), run)| {
        let node = instance.node(place);
        let holders: Vec<_> =
            instance.leases(id).into_iter().flat_map(Leases::held).map(|it| &*it.user).collect();
        let state = match run.stage {
            Stage::Posted if holders.is_empty() => "on the worklist".into(),
            Stage::Posted => format!("taken by {}", holders.join(", ")),
            Stage::InConflict => "in conflict".into(),
            Stage::Assigned if run.has_begun => "running".into(),
            Stage::Assigned if run.due > 0 => format!("due at {}", time(run.due)),
            _ => "ready".into(),
        };
        (node, round, run.attempt, instance.seat(place), state)
    });
    if json {
        let steps: Vec<_> = runs.map(|(node, round, attempt, seat, state)| {
            let (role, peer) = (node.role().map(|it| &it.name), &seat.provider().peer);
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
        .try_for_each(|it| say(format_args!("it is being undone, {}", verdict(it))))?;
    let place =
        |node: &Node, at| node.role().map_or_else(|| seat(at), |it| format!("role {}", it.name));
    match ending {
        Some(Ending { outcome: Outcome::Completed, result, .. }) => {
            say("completed, with the result").and_then(|()| say_json(&result))
        }
        Some(ending) => say(verdict(&ending)),
        None => table(
            ["STEP", "ROUND", "ATTEMPT", "PEER", "STATE"],
            runs.map(|it| {
                [it.0.name.clone(), it.1.to_string(), it.2.to_string(), place(it.0, it.3), it.4]
            }),
        ),
    }
}

pub fn cancellation(instance: &Instance, json: bool) -> anyhow::Result<()> {
    let id = &instance.plan().id;
    match instance.ending() {
        _ if json => status(instance, json)?,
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
        entries.iter().map(|it| [time(it.at), it.by.clone(), describe(&it.event)]),
    )?;
    say("")?;
    let rows = shares.into_iter().map(|(peer, it)| {
        let nodes: Vec<_> = it
            .agents
            .iter()
            .cloned()
            .chain(it.serves.iter().map(|it| format!("{it} (as a worker)")))
            .collect();
        [peer.into(), it.messages.to_string(), it.agents.len().to_string(), nodes.join(", ")]
    });
    table(["PEER", "MESSAGES", "AGENTS", "FOR"], rows)
}
