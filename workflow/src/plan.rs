//! All that an instance starts with: its process with each task bound to a service, the rankings,
//! and where each agent lives.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use rand::seq::IteratorRandom;
use serde::{Deserialize, Serialize};

use crate::auction::{Auction, Rule};
use crate::message::{Address, Ask, Bid, Description};
use crate::process::{Graph, Reachability};
use crate::{Error, Input, Kind, Node, Object, Pin, Process, Task, Type, pins};

const MAX_ID_BYTES: usize = 100;
/// A plan keeps this many providers for each task. Beyond them, a takeover holds a new auction.
const MAX_RANKS: usize = 5;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub id: String,
    pub process: Process,
    pub input: Object,
    pub rule: Rule,
    /// Each task's providers, the winner first.
    pub rankings: BTreeMap<String, Vec<Rank>>,
    /// There is one assignment for each node.
    #[serde(rename = "seats")]
    pub assignments: Vec<Assignment>,
}

/// A provider's bid in a task's ranking.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rank {
    #[serde(flatten)]
    pub address: Address,
    pub hosts_agents: bool,
    pub cost: f64,
    pub load: f64,
}

/// Where a node's agent runs, and who runs its service.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    pub agent: Address,
    /// Who runs the service, if the agent's own peer does not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worker: Option<Address>,
}

impl Assignment {
    pub fn provider(&self) -> &Address {
        self.worker.as_ref().unwrap_or(&self.agent)
    }
}

impl Rank {
    pub(crate) fn of((bid, offer): (&Bid, &Description)) -> Self {
        Self {
            address: bid.address.clone(),
            hosts_agents: bid.hosts_agents,
            cost: offer.cost,
            load: bid.load,
        }
    }

    /// `host` keeps the agent if this provider is a worker.
    pub(crate) fn assignment(&self, host: &Address) -> Assignment {
        if self.hosts_agents {
            Assignment { agent: self.address.clone(), worker: None }
        } else {
            Assignment { agent: host.clone(), worker: Some(self.address.clone()) }
        }
    }
}

/// An id becomes part of a queue's name.
pub fn check_id(id: &str) -> Result<(), Error> {
    let is_plain = id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:@".contains(&byte));
    (is_plain && (1..=MAX_ID_BYTES).contains(&id.len())).then_some(()).ok_or_else(|| {
        Error::invalid(format_args!(
            "an instance's id has 1 to {MAX_ID_BYTES} letters, digits and -_.:@"
        ))
    })
}

pub fn ask_for<'a>(tasks: impl IntoIterator<Item = &'a Task>) -> Ask {
    let mut ask = Ask::default();
    for task in tasks.into_iter().filter(|task| task.role.is_none()) {
        let (list, wanted) = task
            .find
            .as_ref()
            .map_or((&mut ask.services, &task.service), |query| (&mut ask.queries, query));
        if !list.contains(wanted) {
            list.push(wanted.clone());
        }
    }
    ask
}

/// Why the service cannot do the task, as far as the two alone tell.
fn mismatch(task: &Task, offer: &Description) -> Option<String> {
    let of_inputs = offer
        .inputs
        .iter()
        .flat_map(|taken| task.inputs.iter().map(move |input| (taken, input)))
        .find_map(|(taken, (name, input))| match taken.get(name) {
            None => Some(format!("it takes no \"{name}\"")),
            Some(pin) if !input.pin.kind.fits(pin.kind) => {
                Some(format!("it takes \"{name}\" as {}, not {}", pin.kind, input.pin.kind))
            }
            Some(_) => None,
        });
    let of_outputs = || {
        offer
            .outputs
            .iter()
            .flat_map(|given| task.outputs.iter().flatten().map(move |output| (given, output)))
            .find_map(|(given, (name, wanted))| match given.get(name) {
                None if !wanted.is_optional => Some(format!("it gives no \"{name}\"")),
                Some(pin) if !pin.kind.fits(wanted.kind) => {
                    Some(format!("it gives \"{name}\" as {}, not {}", pin.kind, wanted.kind))
                }
                _ => None,
            })
    };
    of_inputs.or_else(of_outputs)
}

/// Returns the task, completed with all that the service says of itself.
fn bound(task: &Task, offer: &Description) -> Task {
    let mut task = Task { service: offer.name.clone(), find: None, ..task.clone() };
    for (name, &pin) in offer.inputs.iter().flatten() {
        let input = task.inputs.entry(name.clone()).or_insert(Input { from: None, pin });
        if input.pin.kind == Type::Any {
            input.pin = pin;
        }
    }
    for (name, &pin) in offer.outputs.iter().flatten() {
        let output = task.outputs.get_or_insert_default().entry(name.clone()).or_insert(pin);
        if output.kind == Type::Any {
            output.kind = pin.kind;
        }
    }
    if offer.outputs.is_some() {
        task.outputs.get_or_insert_default();
    }
    task
}

/// An input that the service needs and the task does not give.
fn unfed_input<'a>(task: &Task, offer: &'a Description) -> Option<&'a String> {
    let needed = offer.inputs.iter().flatten().filter(|(_, pin)| !pin.is_optional);
    needed.map(|(name, _)| name).find(|name| !task.inputs.contains_key(*name))
}

/// Whether the service can do a task that has been bound.
pub fn can_provide(task: &Task, offer: &Description) -> bool {
    offer.is_named(&task.service)
        && mismatch(task, offer).is_none()
        && unfed_input(task, offer).is_none()
}

/// Returns the providers that can stand in for each other at a task that has been bound.
pub fn providers(task: &Task, ranking: &[(&Bid, &Description)]) -> Vec<Rank> {
    let fit = ranking.iter().filter(|(_, offer)| can_provide(task, offer));
    fit.take(MAX_RANKS).copied().map(Rank::of).collect()
}

/// Why none of the offers can do the task. The offers are those that the task's name or words find.
pub fn why_unprovided<'a>(
    task: &Task,
    mut offers: impl Iterator<Item = &'a (&'a Bid, &'a Description)>,
) -> String {
    let unfit = offers.find_map(|(bid, offer)| {
        let lacking = || Some(format!("it needs \"{}\"", unfed_input(task, offer)?));
        let why = mismatch(task, offer).or_else(lacking)?;
        Some(format!("\"{}\" of peer \"{}\" does not fit: {why}", offer.name, bid.address.peer))
    });
    unfit.unwrap_or_else(|| match &task.find {
        Some(query) => format!("no peer describes a service with the words \"{query}\""),
        None => format!("no peer offers the service \"{}\"", task.service),
    })
}

/// Returns the task, bound to the best service that fits it.
fn bind(
    task: &Task,
    ranking: &[(&Bid, &Description)],
    can_feed: impl Fn(Task) -> bool,
) -> Result<Task, String> {
    let is_meant = |offer: &Description| {
        task.find
            .as_ref()
            .map_or_else(|| offer.is_named(&task.service), |query| offer.has_every_word(query))
    };
    let meant = || ranking.iter().filter(|(_, offer)| is_meant(offer));
    let mut fitting: Vec<_> =
        meant().map(|(_, offer)| *offer).filter(|offer| mismatch(task, offer).is_none()).collect();
    // Prefer the services whose inputs the process can give. If there are none, the check of the
    // whole process says why.
    if fitting.iter().any(|offer| offer.inputs != fitting[0].inputs)
        && fitting.iter().any(|offer| can_feed(bound(task, offer)))
    {
        fitting.retain(|offer| can_feed(bound(task, offer)));
    }
    let Some(best) = fitting.first() else {
        let why = why_unprovided(task, meant());
        return Err(format!("has no provider: {why}"));
    };
    // A price must not decide between services that do different things.
    match fitting.iter().find(|other| !other.is_named(&best.name)) {
        Some(other) => Err(format!(
            "finds both \"{}\" and \"{}\"; add a word, or name the service",
            best.name, other.name
        )),
        None => Ok(bound(task, best)),
    }
}

/// Whether binding `written` to some service gives `planned`.
fn is_bound_from(planned: &Node, written: &Node) -> bool {
    let (Some(planned_task), Some(task)) = (planned.task(), written.task()) else {
        return planned == written;
    };
    let inputs = planned_task.inputs.iter().map(|(name, input)| (name.clone(), input.pin));
    let offer = Description {
        name: planned_task.service.clone(),
        inputs: Some(inputs.collect()),
        outputs: planned_task.outputs.clone(),
        ..Description::default()
    };
    planned.name == written.name
        && (task.find.is_some() || offer.is_named(&task.service))
        && (task == planned_task || task.role.is_none() && bound(task, &offer) == *planned_task)
}

impl Plan {
    /// Fails unless the plan was made from this process and input. A caller that only wants the
    /// result need not repeat the input.
    pub(crate) fn check_is_of(&self, process: &Process, input: &Object) -> Result<(), Error> {
        let own = &self.process;
        let is_same_process = own.name == process.name
            && own.result == process.result
            && own.edges == process.edges
            && own.nodes.len() == process.nodes.len()
            && own.nodes.iter().zip(&process.nodes).all(|(own, other)| is_bound_from(own, other));
        let what = match (is_same_process, input.is_empty() || self.input == *input) {
            (true, true) => return Ok(()),
            (true, false) => "another input",
            (false, _) => "another process",
        };
        let id = &self.id;
        Err(Error::Unable(format!(
            "the id {id} was used with {what}. Choose a new id, or see `lebre flow status {id}`"
        )))
    }

    pub(crate) fn make(
        id: String,
        process: &Process,
        input: Object,
        auction: &Auction,
        rule: Rule,
    ) -> Result<Self, Error> {
        pins::check("the input", &input, process.input.iter().flatten()).map_err(Error::invalid)?;
        let mut process = process.clone();
        let given = input
            .iter()
            .map(|(name, value)| (name.clone(), Pin::from(Type::of(value).unwrap_or_default())));
        process.input = Some(given.chain(process.input.take().into_iter().flatten()).collect());

        let mut rankings = BTreeMap::new();
        let mut faults = Vec::new();
        let graph = Graph::of(&process)?;
        let reach = OnceCell::new();
        // Tasks are bound in the order of the flow, so that each task knows what those before it
        // give.
        let flow = graph.walk(&process.starts(), false);
        let auxiliaries = (0..process.nodes.len()).filter(|node| !graph.owners[*node].is_empty());
        for index in flow.into_iter().chain(auxiliaries) {
            let node = &process.nodes[index];
            let ranking = auction.ranking(rule);
            let Some(task) = node.task().filter(|task| task.role.is_none()) else { continue };
            let can_feed = |task| {
                crate::process::can_feed(
                    &process,
                    &graph,
                    reach.get_or_init(|| Reachability::of(&process, &graph)),
                    index,
                    task,
                )
            };
            match bind(task, &ranking, can_feed) {
                Ok(bound) => {
                    rankings.insert(node.name.clone(), providers(&bound, &ranking));
                    process.nodes[index].kind = Kind::Task(bound.into());
                }
                Err(why) => faults.push(format!("{node} {why}")),
            }
        }
        if !faults.is_empty() {
            return Err(Error::Unable(faults.join("\n")));
        }
        process.check()?;
        let host = auction.bids().filter(|bid| bid.hosts_agents).choose(&mut rand::rng());
        let host = host.ok_or_else(|| {
            Error::Unable("no peer can host agents; start one with `lebre flow peer`".into())
        })?;
        let assignments = assign(&process, &graph, &rankings, &host.address);
        Ok(Self { id, process, input, rule, rankings, assignments })
    }
}

/// Forks and decisions are assigned with the task before them, and the rest with the task after.
fn assign(
    process: &Process,
    graph: &Graph,
    rankings: &BTreeMap<String, Vec<Rank>>,
    host: &Address,
) -> Vec<Assignment> {
    let won =
        |node: usize| Some(rankings.get(&process.nodes[node].name)?.first()?.assignment(host));
    let assignment = |node: usize| {
        let looks_back =
            matches!(process.nodes[node].kind, Kind::Fork | Kind::Decision | Kind::Timer { .. });
        let nearest = || {
            [looks_back, !looks_back]
                .into_iter()
                .find_map(|back| graph.walk(&[node], back).into_iter().find_map(won))
        };
        won(node).unwrap_or_else(|| Assignment {
            agent: nearest().map_or_else(|| host.clone(), |assignment| assignment.agent),
            worker: None,
        })
    };
    (0..process.nodes.len()).map(assignment).collect()
}
