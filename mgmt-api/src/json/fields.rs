//! Builds only those fields of an object that are asked for. One description of an object thus
//! serves to show it, to pick its columns, and to sort a great many by one field.

use serde::Serialize;
use serde_json::{Map, Value};

/// A tree of the wanted field names. A node without branches wants every field below it.
#[derive(Clone, Debug, Default)]
pub struct Columns(Vec<(String, Columns)>);

static EVERYTHING: Columns = Columns(Vec::new());

impl Columns {
    /// Builds the tree from dotted paths. The caller must bound their number and length.
    pub fn of<'a>(paths: impl IntoIterator<Item = &'a str>) -> Self {
        let mut columns = Self::default();
        paths.into_iter().for_each(|path| columns.add(path));
        columns
    }

    fn add(&mut self, path: &str) {
        let (name, rest) =
            path.split_once('.').map_or((path, None), |(name, rest)| (name, Some(rest)));
        match (self.0.iter_mut().find(|(other, _)| other == name), rest) {
            (None, _) => self.0.push((name.into(), Self::of(rest))),
            (Some((_, branch)), None) => branch.0.clear(),
            (Some((_, branch)), Some(rest)) if !branch.0.is_empty() => branch.add(rest),
            (Some(_), Some(_)) => {}
        }
    }

    fn branch(&self, name: &str) -> Option<&Self> {
        if self.0.is_empty() {
            return Some(&EVERYTHING);
        }
        self.0.iter().find(|(other, _)| other == name).map(|(_, branch)| branch)
    }

    /// Whether a field other than these is wanted.
    pub fn wants_more_than(&self, names: &[&str]) -> bool {
        self.0.is_empty() || self.0.iter().any(|(name, _)| !names.contains(&name.as_str()))
    }

    pub fn build(&self, describe: impl FnOnce(&mut Fields<'_>)) -> Value {
        let mut fields = Fields { columns: self, object: Map::new() };
        describe(&mut fields);
        Value::Object(fields.object)
    }

    fn prune(&self, value: &mut Value) {
        match value {
            _ if self.0.is_empty() => {}
            Value::Array(items) => items.iter_mut().for_each(|item| self.prune(item)),
            Value::Object(object) => object.retain(|name, value| {
                self.branch(name).map(|branch| branch.prune(value)).is_some()
            }),
            _ => {}
        }
    }
}

/// A JSON object that is being built. It ignores the fields that are not wanted.
pub struct Fields<'a> {
    columns: &'a Columns,
    object: Map<String, Value>,
}

impl Fields<'_> {
    pub fn wants_more_than(&self, names: &[&str]) -> bool {
        self.columns.wants_more_than(names)
    }

    pub fn put(&mut self, name: &str, value: impl Serialize) {
        self.put_with(name, || value);
    }

    /// Like [`Self::put`], but computes the value only if the field is wanted.
    pub fn put_with<T: Serialize>(&mut self, name: &str, value: impl FnOnce() -> T) {
        if let Some(branch) = self.columns.branch(name) {
            let mut value = serde_json::to_value(value()).unwrap_or_default();
            branch.prune(&mut value);
            self.object.insert(name.into(), value);
        }
    }

    pub fn put_object(&mut self, name: &str, describe: impl FnOnce(&mut Fields<'_>)) {
        if let Some(branch) = self.columns.branch(name) {
            self.object.insert(name.into(), branch.build(describe));
        }
    }

    pub fn put_objects<T>(
        &mut self,
        name: &str,
        items: impl IntoIterator<Item = T>,
        describe: impl Fn(T, &mut Fields<'_>),
    ) {
        if let Some(branch) = self.columns.branch(name) {
            let items = items.into_iter().map(|item| branch.build(|out| describe(item, out)));
            self.object.insert(name.into(), items.collect());
        }
    }

    /// Adds every field of a JSON object.
    pub fn put_all(&mut self, object: &Value) {
        object.as_object().into_iter().flatten().for_each(|(name, value)| self.put(name, value));
    }
}
