//! What an expression can name: the input, each task's latest outputs, and any of those by its own
//! name.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use crate::Object;

pub const INPUT: &str = "input";
pub const RUNS: &str = "runs";

/// A clone shares the values.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    input: Arc<Value>,
    /// With how often each has run.
    tasks: BTreeMap<Arc<str>, (Arc<Value>, u64)>,
    /// The latest object that had each name.
    sources: BTreeMap<Arc<str>, Arc<Value>>,
}

/// How an expression writes a name: "Read meter" is `Read_meter`.
pub fn identifier(name: &str) -> String {
    let plain: String =
        name.chars().map(|it| if it.is_ascii_alphanumeric() { it } else { '_' }).collect();
    if plain.starts_with(|it: char| it.is_ascii_digit()) { format!("_{plain}") } else { plain }
}

impl Scope {
    pub fn new<'a>(input: &Object, tasks: impl IntoIterator<Item = &'a str>) -> Self {
        let (input, nothing) =
            (Arc::new(Value::Object(input.clone())), Arc::new(Value::Object(Object::new())));
        let tasks =
            tasks.into_iter().map(|name| (identifier(name).into(), (nothing.clone(), 0))).collect();
        let mut scope = Self { input: input.clone(), tasks, sources: BTreeMap::new() };
        scope.spread(&input);
        scope
    }

    pub fn record(&mut self, task: &str, output: Object) {
        let output = Arc::new(Value::Object(output));
        self.spread(&output);
        if let Some((latest, runs)) = self.tasks.get_mut(&*identifier(task)) {
            (*latest, *runs) = (output, *runs + 1);
        }
    }

    fn spread(&mut self, object: &Arc<Value>) {
        let names = object.as_object().into_iter().flat_map(Object::keys);
        self.sources.extend(names.map(|name| (name.as_str().into(), object.clone())));
    }

    /// The latest output of that name, or else the input's field.
    pub fn latest(&self, name: &str) -> Option<&Value> {
        self.sources.get(name)?.get(name)
    }

    pub fn get(&self, name: &str) -> Option<Cow<'_, Value>> {
        match name {
            INPUT => Some(Cow::Borrowed(&self.input)),
            RUNS => Some(Cow::Owned(self.tasks.iter().map(|(name, it)| (&**name, it.1)).collect())),
            _ => self
                .tasks
                .get(name)
                .map(|it| &*it.0)
                .or_else(|| self.latest(name))
                .map(Cow::Borrowed),
        }
    }

    /// Of each task that has run.
    pub fn outputs(&self) -> Value {
        self.tasks
            .iter()
            .filter(|(_, it)| it.1 > 0)
            .map(|(name, it)| (&**name, (*it.0).clone()))
            .collect()
    }
}
