//! A process as TOML.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{Edge, Input, Kind, Node, Process, Task};
use crate::text_file::Time;
use crate::{Error, Pin, Pins};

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

impl Process {
    pub fn from_toml(text: &str) -> Result<Self, Error> {
        let file: File =
            toml::from_str(text).map_err(|error| Error::invalid(error.to_string().trim_end()))?;
        let mut process =
            Self { input: file.input, result: file.result, ..Self::named(&file.name) };
        process.patience_ms = file.patience.map_or(process.patience_ms, |it| it.0);
        process.add("start".into(), Kind::Start, Some(file.start));
        for (name, mut table) in file.tasks {
            let next = table.next.take();
            let task = table.into_task(&name)?;
            process.add(name, Kind::Task(task.into()), next);
        }
        for (name, TimerTable { after, next }) in file.timers {
            process.add(name, Kind::Timer { after_ms: after.0 }, next);
        }
        let controls = [
            (Kind::Fork, file.forks),
            (Kind::Join, file.joins),
            (Kind::Decision, file.decisions),
            (Kind::Merge, file.merges),
        ];
        for (kind, tables) in controls {
            for (name, table) in tables {
                process.add(name, kind.clone(), table.next);
            }
        }
        for kind in [Kind::Stop, Kind::End] {
            if process.edges.iter().any(|edge| edge.to == kind.name()) {
                process.add(kind.name().into(), kind, None);
            }
        }
        Ok(process)
    }

    fn add(&mut self, name: String, kind: Kind, next: Option<Next>) {
        let targets = match next {
            Some(Next::Many(targets)) => targets,
            Some(Next::One(target)) => vec![target],
            None => Vec::new(),
        };
        self.edges.extend(targets.into_iter().map(|target| match target {
            Target::Name(to) => Edge { from: name.clone(), to, guard: None },
            Target::Guarded { to, when } => Edge { from: name.clone(), to, guard: when },
        }));
        self.nodes.push(Node { name, kind });
    }
}

impl TaskTable {
    fn into_task(self, name: &str) -> Result<Task, Error> {
        if self.service.is_some() && self.find.is_some() {
            return Err(Error::invalid(format_args!(
                "task {name:?} has both service and find; keep one"
            )));
        }
        let usual = Task::of(self.service.as_deref().unwrap_or(name));
        let input = |value| match value {
            InputValue::Expression(from) => Input { from: Some(from), pin: Pin::default() },
            InputValue::Typed { from, pin } => Input { from, pin },
        };
        Ok(Task {
            find: self.find,
            inputs: self.inputs.into_iter().map(|(name, value)| (name, input(value))).collect(),
            outputs: self.outputs,
            retries: self.retries.unwrap_or(usual.retries),
            backoff_ms: self.backoff.map_or(usual.backoff_ms, |it| it.0),
            timeout_ms: self.timeout.map(|it| it.0),
            ..usual
        })
    }
}
