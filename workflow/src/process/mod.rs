//! A process: a UML activity, whatever file it came from.

mod check;
mod draw;
mod graph;
mod names;
mod reach;
mod role;
mod task_checks;
mod toml_file;
mod xmi_file;
mod xmi_model;

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::path::Path;

use serde::{Deserialize, Serialize};

pub(crate) use self::check::can_feed;
pub(crate) use self::graph::Graph;
pub(crate) use self::reach::Reachability;
pub use self::role::{Conflict, Role};
pub(crate) use self::role::{MAX_REPLICAS, check_name as check_role};
use crate::{Error, Millis, Object, Pin, Pins, text_file};

pub(crate) const ELSE: &str = "else";
const MAX_BACKOFF_MS: Millis = 5 * 60 * 1000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub name: String,
    /// The input's types are absent if the process takes anything.
    pub input: Option<Pins>,
    /// Without this expression, the result is every task's latest outputs.
    pub result: Option<String>,
    /// How long a task may be without a provider.
    pub patience_ms: Millis,
    pub nodes: Vec<Node>,
    pub edges: Vec<Edge>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub name: String,
    #[serde(flatten)]
    pub kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Kind {
    Start,
    Task(Box<Task>),
    Timer {
        after_ms: Millis,
    },
    Fork,
    Join,
    Decision,
    Merge,
    /// UML's flow final, which ends one branch.
    Stop,
    /// UML's activity final, which ends them all.
    End,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub service: String,
    /// Words by which to find the service instead. In a plan the service has been found, and this
    /// is absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub find: Option<String>,
    pub inputs: BTreeMap<String, Input>,
    /// The outputs' types are absent if they can be anything.
    pub outputs: Option<Pins>,
    pub retries: u32,
    /// The wait before the first retry. It doubles for each further retry.
    pub backoff_ms: Millis,
    pub timeout_ms: Option<Millis>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub role: Option<Role>,
    /// The longest wait, counted from when the task has its tokens. After it the output is the
    /// default, or the task fails.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wait_ms: Option<Millis>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default: Option<Object>,
    /// The task that undoes this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compensation: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Input {
    /// Without an expression, the input is the latest value that has the input's name.
    pub from: Option<String>,
    #[serde(rename = "type")]
    pub pin: Pin,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Edge {
    pub from: String,
    pub to: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub guard: Option<String>,
}

impl Process {
    pub(crate) fn named(name: &str) -> Self {
        let nodes = Vec::new();
        let edges = Vec::new();
        Self {
            name: name.into(),
            input: None,
            result: None,
            patience_ms: 10 * 60 * 1000,
            nodes,
            edges,
        }
    }

    /// Reads XMI if the name ends in `.xmi`, `.uml` or `.xml`, and otherwise TOML. `activity` picks
    /// one of several in a model. The process may yet have faults for [`check`](Self::check) to find.
    pub fn load(path: &Path, activity: Option<&str>) -> Result<Self, Error> {
        let bytes = text_file::read(path)?;
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        if ["xmi", "uml", "xml"].iter().any(|known| extension == *known) {
            Self::from_xmi(&bytes, activity)
        } else {
            Self::from_toml(&text_file::decode(&bytes, encoding_rs::UTF_8)?)
        }
    }

    pub fn from_toml(text: &str) -> Result<Self, Error> {
        toml_file::parse(text)
    }

    pub fn from_xmi(bytes: &[u8], activity: Option<&str>) -> Result<Self, Error> {
        xmi_file::parse(bytes, activity)
    }

    /// Fails with every fault that can be found without a broker. Each names the element at fault.
    pub fn check(&self) -> Result<(), Error> {
        check::check(self)
    }

    /// Draws the process as SVG. Of its faults, only dangling edges and clashing names prevent that.
    pub fn draw(&self) -> Result<String, Error> {
        draw::draw(self)
    }

    pub(crate) fn starts(&self) -> Vec<usize> {
        (0..self.nodes.len()).filter(|node| self.nodes[*node].kind == Kind::Start).collect()
    }

    pub fn tasks(&self) -> impl Iterator<Item = (&str, &Task)> {
        self.nodes.iter().filter_map(|node| Some((&*node.name, node.task()?)))
    }
}

impl Task {
    pub(crate) fn of(service: &str) -> Self {
        Self {
            service: service.into(),
            find: None,
            inputs: BTreeMap::new(),
            outputs: None,
            retries: 3,
            backoff_ms: 1000,
            timeout_ms: None,
            role: None,
            wait_ms: None,
            default: None,
            compensation: None,
        }
    }

    pub(crate) fn backoff_after(&self, failures: u32) -> Millis {
        let doubled =
            self.backoff_ms.saturating_mul(2_u64.saturating_pow(failures.saturating_sub(1)));
        doubled.min(MAX_BACKOFF_MS.max(self.backoff_ms))
    }

    /// The task that settles this one's conflicts.
    pub(crate) fn resolver(&self) -> Option<&String> {
        if let Some(Conflict::Task(name)) = &self.role.as_ref()?.joint { Some(name) } else { None }
    }
}

impl Node {
    pub fn task(&self) -> Option<&Task> {
        if let Kind::Task(task) = &self.kind { Some(task) } else { None }
    }

    pub fn role(&self) -> Option<&Role> {
        self.task()?.role.as_ref()
    }
}

impl Kind {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Start => "start",
            Self::Task(_) => "task",
            Self::Timer { .. } => "timer",
            Self::Fork => "fork",
            Self::Join => "join",
            Self::Decision => "decision",
            Self::Merge => "merge",
            Self::Stop => "stop",
            Self::End => "end",
        }
    }

    /// Whether such a node needs a token from each incoming edge, and not just from one.
    pub(crate) fn waits_for_all(&self) -> bool {
        matches!(self, Self::Task(_) | Self::Timer { .. } | Self::Fork | Self::Join)
    }
}

impl Display for Node {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} \"{}\"", self.kind.name(), self.name)
    }
}

impl Display for Edge {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "the edge from \"{}\" to \"{}\"", self.from, self.to)
    }
}
