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
/// What is published to this queue expires at once, and is dead-lettered to the exchange.
const DYING: Queue = "wide-dying";
const WIDTH: usize = 300;
const MESSAGE_BYTES: usize = 2 * 1024 * 1024;
/// No publisher of the workload has this number.
const PUBLISHER: u32 = 100;

static QUEUES: LazyLock<Vec<Queue>> =
    LazyLock::new(|| (0..WIDTH).map(|number| &*format!("wide-{number}").leak()).collect());

/// The wide queues and their clients.
#[derive(Default)]
pub struct FanOut {
    /// Absent until the first such fault, which a short run may lack.
    orders: Option<Sender<Target>>,
    ordered: u64,
}

impl FanOut {
    pub fn publish(&mut self, trial: &mut Trial, as_dead_letter: bool) -> Result<()> {
        let (exchange, key, route) = if as_dead_letter {
            ("", DYING, Route { queues: &[], dead_letters: &QUEUES })
        } else {
            (EXCHANGE, "", Route { queues: &QUEUES, dead_letters: &[] })
        };
        let orders = self.orders.take().map_or_else(|| start(trial), Ok)?;
        let sizes = MESSAGE_BYTES..MESSAGE_BYTES + 1;
        let target = Target { exchange, key, route, sizes, bursts: 1..2 };
        orders.send(target).context("the wide publisher has gone")?;
        self.orders = Some(orders);
        self.ordered += 1;
        Ok(())
    }

    /// Waits until each message has been confirmed, and has come from every queue.
    pub fn await_copies(&self, trial: &mut Trial) -> Result<()> {
        trial.until("each wide queue has delivered its copy", |trial| {
            let checker = trial.recorder.checker();
            let confirmed = checker.confirmed_for(PUBLISHER);
            ensure!(confirmed >= self.ordered, "the message is not confirmed");
            let owing = QUEUES.iter().filter(|queue| checker.is_owed_by(queue)).count();
            ensure!(owing == 0, "{owing} queues lack a confirmed message");
            Ok(())
        })
    }
}

/// Declares the queues and starts their clients. Returns the way to order a publish.
fn start(trial: &mut Trial) -> Result<Sender<Target>> {
    let definitions = definitions();
    trial.until("the wide queues are declared", |trial| {
        trial.cluster.serving()?.ask("POST", "definitions/%2F", &definitions)
    })?;
    let (orders, targets) = mpsc::channel();
    trial.clients.add("wide publisher", None, &[], Publisher::to_order(PUBLISHER, targets));
    let queues = QUEUES.iter().map(|queue| (*queue, PROMPT)).collect();
    trial.clients.add("wide consumer", None, &[], Consumer::new(queues, None, 0));
    Ok(orders)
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
