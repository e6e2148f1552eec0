//! What an expression can name: the input, each task's latest outputs, and any of those by its own
//! name. A scope travels with a token, so rounds of a loop that overlap each have their own.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use serde_json::Value;

use crate::Object;

pub const INPUT: &str = "input";
pub const RUNS: &str = "runs";
/// The name under which a task that settles a conflict gets the results.
pub const RESULTS: &str = "results";

/// The input, or what one run of a task gave.
#[derive(Debug, Default)]
struct Record {
    task: String,
    object: Value,
    runs: u64,
    /// A later record has a higher number.
    order: u64,
}

/// A clone shares the values.
#[derive(Clone, Debug)]
pub struct Scope {
    input: Arc<Record>,
    /// Each task's latest record, by the task's identifier.
    tasks: BTreeMap<Arc<str>, Arc<Record>>,
    /// For each name, the latest record that had a value of that name.
    sources: BTreeMap<Arc<str>, Arc<Record>>,
    /// The identifiers of all the process's tasks.
    identifiers: Arc<[String]>,
}

/// How an expression writes a name: "Read meter" is `Read_meter`, and "né" is `n_e9`.
pub fn identifier(name: &str) -> String {
    let mut plain =
        String::from(if name.starts_with(|first: char| first.is_ascii_digit()) { "_" } else { "" });
    for character in name.chars() {
        plain.push(if character.is_ascii_alphanumeric() { character } else { '_' });
        if !character.is_ascii() {
            let _ = write!(plain, "{:x}", u32::from(character));
        }
    }
    plain
}

impl Scope {
    pub fn new<'a>(input: &Object, tasks: impl IntoIterator<Item = &'a str>) -> Self {
        let input = Arc::new(Record { object: input.clone().into(), ..Record::default() });
        let identifiers = tasks.into_iter().map(identifier).collect();
        let mut scope = Self {
            input: input.clone(),
            tasks: BTreeMap::new(),
            sources: BTreeMap::new(),
            identifiers,
        };
        scope.spread(&input);
        scope
    }

    pub fn record(&mut self, task: &str, output: Object, order: u64) {
        let name = identifier(task);
        let record = Arc::new(Record {
            task: task.into(),
            object: output.into(),
            runs: self.runs(&name) + 1,
            order,
        });
        self.spread(&record);
        self.tasks.insert(name.into(), record);
    }

    pub fn add_results(&mut self, results: Vec<Object>) {
        let object = [(RESULTS, results)].into_iter().collect();
        self.spread(&Arc::new(Record { object, ..Record::default() }));
    }

    fn spread(&mut self, record: &Arc<Record>) {
        let names = record.object.as_object().into_iter().flat_map(Object::keys);
        self.sources.extend(names.map(|name| (name.as_str().into(), record.clone())));
    }

    /// Takes what another branch knows, where that is later.
    pub fn absorb(&mut self, other: &Self) {
        for (own, others) in [(&mut self.tasks, &other.tasks), (&mut self.sources, &other.sources)]
        {
            for (name, record) in others {
                if own.get(name).is_none_or(|known| known.order < record.order) {
                    own.insert(name.clone(), record.clone());
                }
            }
        }
    }

    fn runs(&self, task: &str) -> u64 {
        self.tasks.get(task).map_or(0, |record| record.runs)
    }

    /// The latest output of that name, or else the input's field.
    pub fn latest(&self, name: &str) -> Option<&Value> {
        self.sources.get(name)?.object.get(name)
    }

    pub fn get(&self, name: &str) -> Option<Cow<'_, Value>> {
        match (name, self.tasks.get(name)) {
            (INPUT, _) => Some(Cow::Borrowed(&self.input.object)),
            (RUNS, _) => Some(Cow::Owned(
                self.identifiers.iter().map(|task| (task, self.runs(task))).collect(),
            )),
            (_, Some(record)) => Some(Cow::Borrowed(&record.object)),
            _ if self.identifiers.iter().any(|task| task == name) => {
                Some(Cow::Owned(Object::new().into()))
            }
            _ => self.latest(name).map(Cow::Borrowed),
        }
    }

    /// Returns the latest outputs of each task that has run.
    pub fn outputs(&self) -> Value {
        self.tasks.values().map(|record| (&record.task, record.object.clone())).collect()
    }
}
