//! A process as TOML.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{Conflict, Edge, Input, Kind, Node, Process, Role, Task};
use crate::expression::RESULTS;
use crate::text_file::Time;
use crate::{Error, Millis, Object, Pin, Pins, Type};

const HOUR_MS: Millis = 60 * 60 * 1000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    name: String,
    start: Next,
    input: Option<Pins>,
    result: Option<String>,
    patience: Option<Time>,
    #[serde(default)]
    tasks: BTreeMap<String, TaskTable>,
    #[serde(default)]
    timers: BTreeMap<String, TimerTable>,
    #[serde(default)]
    forks: BTreeMap<String, ControlTable>,
    #[serde(default)]
    joins: BTreeMap<String, ControlTable>,
    #[serde(default)]
    decisions: BTreeMap<String, ControlTable>,
    #[serde(default)]
    merges: BTreeMap<String, ControlTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TaskTable {
    service: Option<String>,
    find: Option<String>,
    #[serde(default)]
    inputs: BTreeMap<String, InputValue>,
    outputs: Option<Pins>,
    retries: Option<u32>,
    backoff: Option<Time>,
    timeout: Option<Time>,
    wait: Option<Time>,
    default: Option<Object>,
    compensation: Option<String>,
    role: Option<String>,
    description: Option<String>,
    lease: Option<Time>,
    disconnectable: Option<bool>,
    replicas: Option<usize>,
    joint: Option<bool>,
    conflict: Option<String>,
    next: Option<Next>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TimerTable {
    after: Time,
    next: Option<Next>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ControlTable {
    next: Option<Next>,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "expected an expression in quotes, or { from = \"EXPRESSION\", type = \"TYPE\" }"
)]
enum InputValue {
    Expression(String),
    Typed {
        from: Option<String>,
        #[serde(rename = "type", default)]
        pin: Pin,
    },
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "expected a name, or a list of names and of { to = \"NAME\", when = \"CONDITION\" }"
)]
enum Next {
    Many(Vec<Target>),
    One(Target),
}

#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields)]
enum Target {
    Name(String),
    Guarded { to: String, when: Option<String> },
}

pub fn parse(text: &str) -> Result<Process, Error> {
    let file: File =
        toml::from_str(text).map_err(|error| Error::invalid(error.to_string().trim_end()))?;
    let mut process =
        Process { input: file.input, result: file.result, ..Process::named(&file.name) };
    process.patience_ms = file.patience.map_or(process.patience_ms, |time| time.0);
    add(&mut process, "start".into(), Kind::Start, Some(file.start));
    let mut tasks = file.tasks;
    equip_resolvers(&mut tasks);
    for (name, mut table) in tasks {
        let next = table.next.take();
        let task = table.into_task(&name)?;
        add(&mut process, name, Kind::Task(task.into()), next);
    }
    for (name, TimerTable { after, next }) in file.timers {
        add(&mut process, name, Kind::Timer { after_ms: after.0 }, next);
    }
    let controls = [
        (Kind::Fork, file.forks),
        (Kind::Join, file.joins),
        (Kind::Decision, file.decisions),
        (Kind::Merge, file.merges),
    ];
    for (kind, tables) in controls {
        for (name, table) in tables {
            add(&mut process, name, kind.clone(), table.next);
        }
    }
    for kind in [Kind::Stop, Kind::End] {
        if process.edges.iter().any(|edge| edge.to == kind.name()) {
            add(&mut process, kind.name().into(), kind, None);
        }
    }
    Ok(process)
}

fn add(process: &mut Process, name: String, kind: Kind, next: Option<Next>) {
    let targets = match next {
        Some(Next::Many(targets)) => targets,
        Some(Next::One(target)) => vec![target],
        None => Vec::new(),
    };
    process.edges.extend(targets.into_iter().map(|target| match target {
        Target::Name(to) => Edge { from: name.clone(), to, guard: None },
        Target::Guarded { to, when } => Edge { from: name.clone(), to, guard: when },
    }));
    process.nodes.push(Node { name, kind });
}

/// A task that settles conflicts takes the results, and by default gives what they are.
fn equip_resolvers(tasks: &mut BTreeMap<String, TaskTable>) {
    let named = tasks.values().filter_map(|table| match table.conflict() {
        Conflict::Task(name) => Some((name, table.outputs.clone())),
        _ => None,
    });
    for (name, outputs) in named.collect::<Vec<_>>() {
        if let Some(resolver) = tasks.get_mut(&name) {
            resolver.outputs = resolver.outputs.take().or(outputs);
            let list = InputValue::Typed { from: None, pin: Type::List.into() };
            resolver.inputs.entry(RESULTS.into()).or_insert(list);
        }
    }
}

impl TaskTable {
    fn conflict(&self) -> Conflict {
        match self.conflict.as_deref() {
            None | Some("majority") => Conflict::Majority,
            Some("first") => Conflict::First,
            Some(task) => Conflict::Task(task.into()),
        }
    }

    fn role(&self) -> Result<Option<Role>, String> {
        let Some(name) = self.role.clone() else {
            let keys = [
                ("lease", self.lease.is_some()),
                ("disconnectable", self.disconnectable.is_some()),
                ("replicas", self.replicas.is_some()),
                ("joint", self.joint.is_some()),
                ("conflict", self.conflict.is_some()),
                ("description", self.description.is_some()),
            ];
            return keys.iter().find(|(_, is_set)| *is_set).map_or(Ok(None), |(key, _)| {
                Err(format!("has {key}, which needs a role, as does the service that is to do it"))
            });
        };
        let is_joint = self.joint == Some(true);
        let is_disconnectable = self.disconnectable == Some(true);
        if self.conflict.is_some() && !is_joint {
            return Err("has a rule for conflicts, which needs joint = true".into());
        }
        let usual_lease_ms = if is_disconnectable { 24 * HOUR_MS } else { HOUR_MS };
        Ok(Some(Role {
            name,
            description: self.description.clone().unwrap_or_default(),
            lease_ms: self.lease.map_or(usual_lease_ms, |time| time.0),
            is_disconnectable,
            replicas: self.replicas.unwrap_or(1),
            joint: is_joint.then(|| self.conflict()),
        }))
    }

    fn into_task(self, name: &str) -> Result<Task, Error> {
        if self.service.is_some() && self.find.is_some() {
            return Err(Error::invalid(format_args!(
                "task \"{name}\" has both service and find; keep one"
            )));
        }
        let role =
            self.role().map_err(|why| Error::invalid(format_args!("task \"{name}\" {why}")))?;
        let usual = Task::of(self.service.as_deref().unwrap_or(name));
        let input = |value| match value {
            InputValue::Expression(from) => Input { from: Some(from), pin: Pin::default() },
            InputValue::Typed { from, pin } => Input { from, pin },
        };
        Ok(Task {
            find: self.find,
            inputs: self.inputs.into_iter().map(|(name, value)| (name, input(value))).collect(),
            outputs: self.outputs.or_else(|| role.as_ref().map(|_| Pins::new())),
            role,
            wait_ms: self.wait.map(|time| time.0),
            default: self.default,
            compensation: self.compensation,
            retries: self.retries.unwrap_or(usual.retries),
            backoff_ms: self.backoff.map_or(usual.backoff_ms, |time| time.0),
            timeout_ms: self.timeout.map(|time| time.0),
            ..usual
        })
    }
}
