//! What `lebre flow` prints. Names, outputs and errors come from others, and stay text.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use console::{Alignment, measure_text_width, pad_str};
use lebre_workflow::{
    Ending, Entry, Event, Found, Instance, Millis, Outcome, Pins, Seat, Setback, Summary, shares,
};
use serde::Serialize;
use serde_json::json;

use crate::ctl::{printable, printable_json};

const GLIMPSE_CHARACTERS: usize = 100;

pub fn say(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable(&text.to_string()))
}

pub fn say_json(value: &impl Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable_json(&serde_json::to_string(value)?))
}

pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", printable(&text.to_string()));
}

fn table<const N: usize>(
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

fn time(at: Millis) -> String {
    // The formatter stops at the year 9999.
    humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(at.min(1 << 47)))
        .to_string()
}

fn glimpse(value: &impl Serialize) -> String {
    console::truncate_str(
        &serde_json::to_string(value).unwrap_or_default(),
        GLIMPSE_CHARACTERS,
        "…",
    )
    .into()
}

fn seat(seat: &Seat) -> String {
    seat.worker.as_ref().map_or_else(
        || seat.agent.peer.clone(),
        |it| format!("{} (agent on {})", it.peer, seat.agent.peer),
    )
}

fn verdict(ending: &Ending) -> String {
    match ending.outcome {
        Outcome::Completed => format!("completed: {}", glimpse(&ending.result)),
        other => format!("{}: {}", other.name(), ending.reason),
    }
}

fn describe(event: &Event) -> String {
    let run =
        |node: &str, round: u64| if round > 1 { format!("{node} #{round}") } else { node.into() };
    match event {
        Event::Started { plan } => format!("{} started as {}", plan.process.name, plan.id),
        Event::Began { node, round, attempt: 1 } => format!("{} is running", run(node, *round)),
        Event::Began { node, round, attempt } => {
            format!("{} is running, attempt {attempt}", run(node, *round))
        }
        Event::Fired { node, round, output: Some(output), .. } => {
            format!("{} gave {}", run(node, *round), glimpse(output))
        }
        Event::Fired { node, round, .. } => format!("{} passed", run(node, *round)),
        Event::Failed { node, round, error, setback: Setback::Final, .. } => {
            format!("{} failed for good: {error}", run(node, *round))
        }
        Event::Failed { node, round, attempt, error, .. } => {
            format!("{} failed attempt {attempt}: {error}", run(node, *round))
        }
        Event::Moved { node, to, reason } => format!("{node} moves to {}: {reason}", seat(to)),
        Event::Ended(ending) => verdict(ending),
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

pub fn services(found: &[Found], json: bool) -> io::Result<()> {
    if json {
        return say_json(
            &found
                .iter()
                .map(|it| json!({ "peer": it.peer, "service": it.service }))
                .collect::<Vec<_>>(),
        );
    }
    let pins = |pins: &Option<Pins>| {
        let each =
            pins.iter().flatten().map(|(name, pin)| format!("{name}: {}", String::from(*pin)));
        if pins.is_none() { "anything".into() } else { each.collect::<Vec<_>>().join(", ") }
    };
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
    let runs = instance.runs().map(|((node, round), run)| {
        let state = match run {
            _ if run.has_begun => "running".into(),
            _ if run.due > 0 => format!("due at {}", time(run.due)),
            _ => "ready".into(),
        };
        (&instance.node(node).name, round, run.attempt, instance.seat(node), state)
    });
    if json {
        let steps: Vec<_> = runs.map(|(node, round, attempt, seat, state)| json!({ "node": node, "round": round, "attempt": attempt, "peer": seat.provider().peer, "state": state })).collect();
        return say_json(
            &json!({ "id": plan.id, "process": plan.process.name, "started_at": instance.started_at, "ending": ending, "steps": steps }),
        );
    }
    say(format_args!(
        "{} is an instance of {}, started at {}",
        plan.id,
        plan.process.name,
        time(instance.started_at)
    ))?;
    match ending {
        Some(Ending { outcome: Outcome::Completed, result, .. }) => {
            say("completed, with the result").and_then(|()| say_json(&result))
        }
        Some(ending) => say(verdict(&ending)),
        None => table(
            ["STEP", "ROUND", "ATTEMPT", "PEER", "STATE"],
            runs.map(|it| [it.0.clone(), it.1.to_string(), it.2.to_string(), seat(it.3), it.4]),
        ),
    }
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
