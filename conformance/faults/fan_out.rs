//! A large message that goes to hundreds of durable queues at once.

use std::sync::LazyLock;
use std::sync::mpsc::{self, Sender};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::clients::{Consumer, Publisher, Target};
use crate::history::{Queue, Route};
use crate::trial::Trial;
use crate::workload::PROMPT;

const EXCHANGE: &str = "wide";
/// What is published to it expires at once, into the exchange.
const DYING: Queue = "wide-dying";
const WIDTH: usize = 300;
const MESSAGE_BYTES: usize = 2 * 1024 * 1024;
/// No publisher of the workload has this number.
const PUBLISHER: u32 = 100;

static QUEUES: LazyLock<Vec<Queue>> =
    LazyLock::new(|| (0..WIDTH).map(|number| &*format!("wide-{number}").leak()).collect());

/// The queues and their clients. They are made at the first such fault, which a short run may lack.
pub struct FanOut {
    orders: Sender<Target>,
    ordered: u64,
}

impl FanOut {
    fn start(trial: &mut Trial) -> Result<Self> {
        let definitions = definitions();
        trial.until("the wide queues are declared", |trial| {
            trial.cluster.serving()?.ask("POST", "definitions/%2F", &definitions)
        })?;
        let (orders, targets) = mpsc::channel();
        trial.clients.add("wide publisher", None, &[], Publisher::to_order(PUBLISHER, targets));
        let queues = QUEUES.iter().map(|queue| (*queue, PROMPT)).collect();
        trial.clients.add("wide consumer", None, &[], Consumer::new(queues, None, 0));
        Ok(Self { orders, ordered: 0 })
    }
}

/// One import is one entry of the catalog, where declares and binds would be hundreds.
fn definitions() -> Value {
    let queue = |name, arguments| json!({"name": name, "durable": true, "arguments": arguments});
    let dying = queue(DYING, json!({"x-message-ttl": 1, "x-dead-letter-exchange": EXCHANGE}));
    let queues: Vec<_> = QUEUES.iter().map(|name| queue(name, json!({}))).chain([dying]).collect();
    let binding = |name| json!({"source": EXCHANGE, "destination": name, "destination_type": "queue", "routing_key": ""});
    json!({
        "exchanges": [{"name": EXCHANGE, "type": "fanout", "durable": true}],
        "queues": queues,
        "bindings": QUEUES.iter().map(binding).collect::<Vec<_>>(),
    })
}

pub fn publish(trial: &mut Trial, as_dead_letter: bool) -> Result<()> {
    let (exchange, key, route) = if as_dead_letter {
        ("", DYING, Route { queues: &[], dead_letters: &QUEUES })
    } else {
        (EXCHANGE, "", Route { queues: &QUEUES, dead_letters: &[] })
    };
    let mut fan_out = trial.fan_out.take().map_or_else(|| FanOut::start(trial), Ok)?;
    let sizes = MESSAGE_BYTES..MESSAGE_BYTES + 1;
    let target = Target { exchange, key, route, sizes, bursts: 1..2 };
    fan_out.orders.send(target).context("the wide publisher has gone")?;
    fan_out.ordered += 1;
    trial.fan_out = Some(fan_out);
    Ok(())
}

/// Waits until each message has been confirmed, and has come from every queue.
pub fn await_copies(trial: &mut Trial) -> Result<()> {
    let ordered = trial.fan_out.as_ref().map_or(0, |fan_out| fan_out.ordered);
    trial.until("each wide queue has delivered its copy", |trial| {
        let checker = trial.recorder.checker();
        ensure!(checker.confirmed_for(PUBLISHER) >= ordered, "the message is not confirmed");
        let owing = QUEUES.iter().filter(|queue| checker.is_owed_by(queue)).count();
        ensure!(owing == 0, "{owing} queues lack a confirmed message");
        Ok(())
    })
}
