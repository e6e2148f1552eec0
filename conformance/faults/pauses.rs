//! How long confirms pause for publishers on the nodes that stay, when a node that leads goes.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lebre_conformance::raw::method;
use lebre_conformance::{exchange, queue};

use crate::clients::{Publisher, Target};
use crate::history::{Node, Route};
use crate::trial::Trial;

/// Queues are spread by the golden ratio, so this many, declared in a row, cover all 16 shards.
const QUEUES: usize = 21;
const QUIET_SPELL: Duration = Duration::from_secs(2);
/// How long a node is away. It is longer than a lease, so that the expiry of the node's lease is
/// measured too.
const ABSENCE: Duration = Duration::from_secs(7);

#[derive(Clone, Copy)]
enum Loss {
    Nothing,
    Kill,
    CutOff,
    Stall,
    Restart,
}

/// Returns a table in Markdown. A round of a rolling restart restarts every node.
pub fn measure(trial: &mut Trial, rounds: usize, interval: Duration) -> Result<String> {
    load(trial, interval)?;
    let members = trial.cluster.members.clone();
    let mut table = vec![
        "| Longest wait for a confirm | Rounds | Median | Worst |".to_owned(),
        "|---|---|---|---|".to_owned(),
    ];
    for (loss, name) in [
        (Loss::Nothing, "No fault"),
        (Loss::Kill, "A leader is killed"),
        (Loss::CutOff, "A leader is cut off"),
        (Loss::Stall, "A leader's disk stalls"),
        (Loss::Restart, "Rolling restart"),
    ] {
        let mut waits = Vec::new();
        for (round, node) in (1..=rounds).zip(members.chunks(1).cycle()) {
            let nodes = if matches!(loss, Loss::Restart) { &members } else { node };
            let each = nodes.iter().map(|node| longest_wait(trial, loss, *node));
            let wait = each.collect::<Result<Vec<_>>>()?.into_iter().max().unwrap_or_default();
            eprintln!("[{round}/{rounds}] {name}: {} ms", wait.as_millis());
            waits.push(wait.as_millis());
        }
        waits.sort_unstable();
        let median = waits[rounds / 2];
        let worst = waits[rounds - 1];
        table.push(format!("| {name} | {rounds} | {median} ms | {worst} ms |"));
    }
    Ok(table.join("\n"))
}

fn load(trial: &mut Trial, interval: Duration) -> Result<()> {
    let mut channel = trial.channel()?;
    channel.call(&exchange("all", "fanout").durable().into())?;
    let names = (0..QUEUES).map(|number| format!("queue-{number}"));
    for name in names.clone() {
        channel.call(&queue(&name).durable().number("x-max-length", 1000).into())?;
    }
    for name in names {
        channel.call(&method::bind(&name, "all", ""))?;
    }
    let route = Route { queues: &[], dead_letters: &[] };
    let target = Target { exchange: "all", key: "", route, sizes: 100..101, bursts: 1..2 };
    for (number, node) in (0..).zip(trial.cluster.members.clone()) {
        let publisher = Publisher::new(number, vec![target.clone()], interval, 0);
        trial.clients.add("publisher", Some(node), &[Publisher::CHECK], publisher);
    }
    trial.recover()
}

fn longest_wait(trial: &mut Trial, loss: Loss, node: Node) -> Result<Duration> {
    await_balance(trial)?;
    trial.clients.take_longest_wait(None);
    if matches!(loss, Loss::Nothing) {
        trial.wait_for(QUIET_SPELL)?;
        return Ok(trial.clients.take_longest_wait(None));
    }
    trial.affect(&[node]);
    match loss {
        Loss::Kill => trial.cluster.host(node).kill(),
        Loss::CutOff => trial.cluster.cut_off(node, true, true),
        Loss::Stall => trial.cluster.host(node).stall().set(true)?,
        _ => {
            // The node's return, and that of its share of the leaders, are part of a restart.
            trial.stop(node)?;
            trial.heal()?;
            trial.recover()?;
            await_balance(trial)?;
            return Ok(trial.clients.take_longest_wait(Some(node)));
        }
    }
    trial.wait_for(ABSENCE)?;
    let mut others = trial.cluster.members.clone();
    let since = Instant::now();
    others.retain(|member| *member != node);
    trial.until("confirms resume", |trial| trial.clients.have_worked(&others, since))?;
    let wait = trial.clients.take_longest_wait(Some(node));
    trial.heal()?;
    trial.recover()?;
    Ok(wait)
}

/// Waits until every node leads its share of the shards, and no earlier publish is unconfirmed.
fn await_balance(trial: &mut Trial) -> Result<()> {
    trial.until("the leaders are spread", |trial| {
        let status = trial.cluster.status()?;
        ensure!(status["is_balanced"] == true, "the status is {status}");
        Ok(())
    })?;
    let since = Instant::now();
    trial.until("confirms come", |trial| trial.clients.have_worked(&trial.cluster.members, since))
}
