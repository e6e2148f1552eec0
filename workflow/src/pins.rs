//! The types of what goes into a task and comes out of it.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::wording::quoted_list;

/// The limit on an instance's input or a task's output, as JSON.
pub const MAX_VALUE_BYTES: usize = 256 * 1024;
/// The limit on a task's inputs or a result, which can be made of several such values.
pub const MAX_GATHERED_BYTES: usize = 16 * MAX_VALUE_BYTES;
/// A value is read again inside an entry, and parsers stop at a depth of 128.
const MAX_DEPTH: usize = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Type {
    #[default]
    Any,
    Boolean,
    Integer,
    Number,
    String,
    List,
    Object,
}

const NAMES: [(Type, &str); 7] = [
    (Type::Any, "any"),
    (Type::Boolean, "boolean"),
    (Type::Integer, "integer"),
    (Type::Number, "number"),
    (Type::String, "string"),
    (Type::List, "list"),
    (Type::Object, "object"),
];

/// A pin is the type of an input or an output, as in UML. It is written as a type's name, with a
/// `?` if the value may be absent or null.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pin {
    pub kind: Type,
    pub is_optional: bool,
}

pub type Object = serde_json::Map<String, Value>;
pub type Pins = BTreeMap<String, Pin>;

impl Type {
    /// Returns `None` for null, which has no type.
    pub fn of(value: &Value) -> Option<Self> {
        Some(match value {
            Value::Null => return None,
            Value::Bool(_) => Self::Boolean,
            Value::Number(number)
                if number.as_f64().is_some_and(|number| number.fract() == 0.0) =>
            {
                Self::Integer
            }
            Value::Number(_) => Self::Number,
            Value::String(_) => Self::String,
            Value::Array(_) => Self::List,
            Value::Object(_) => Self::Object,
        })
    }

    /// Whether a value of this type may go where `wanted` is. `Any` is judged when it has a value.
    pub fn fits(self, wanted: Self) -> bool {
        self == wanted
            || [self, wanted].contains(&Self::Any)
            || (self, wanted) == (Self::Integer, Self::Number)
    }

    /// The narrowest type that has both.
    #[must_use]
    pub fn or(self, other: Self) -> Self {
        match (self, other) {
            _ if self == other => self,
            (Self::Integer | Self::Number, Self::Integer | Self::Number) => Self::Number,
            _ => Self::Any,
        }
    }
}

impl Display for Type {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(NAMES.iter().find(|(kind, _)| kind == self).map_or("", |(_, name)| name))
    }
}

impl From<Type> for Pin {
    fn from(kind: Type) -> Self {
        Self { kind, is_optional: false }
    }
}

impl TryFrom<String> for Pin {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let name = text.strip_suffix('?').unwrap_or(&text);
        let found = NAMES.iter().find(|(_, known)| *known == name);
        let unknown = || {
            format!("\"{text}\" is no type; there are {}", NAMES.map(|(_, name)| name).join(", "))
        };
        Ok(Self { kind: found.ok_or_else(unknown)?.0, is_optional: name != text })
    }
}

impl From<Pin> for String {
    fn from(pin: Pin) -> Self {
        format!("{}{}", pin.kind, if pin.is_optional { "?" } else { "" })
    }
}

/// `what` names the values in an error, as in "the input". Values that have no pin pass.
pub fn check<'a>(
    what: &str,
    values: &Object,
    pins: impl IntoIterator<Item = (&'a String, &'a Pin)>,
) -> Result<(), String> {
    for (name, Pin { kind, is_optional }) in pins {
        match values.get(name).map(Type::of) {
            Some(Some(found)) if !found.fits(*kind) => {
                return Err(format!("{what} \"{name}\" must be {kind}, and is {found}"));
            }
            Some(None) if !is_optional && *kind != Type::Any => {
                return Err(format!("{what} \"{name}\" must be {kind}, and is null"));
            }
            None if !is_optional => return Err(format!("{what} \"{name}\" is missing")),
            _ => {}
        }
    }
    Ok(())
}

/// Also refuses values that have no pin. An executor must not slip in a value that a later task
/// would take for the latest of its name.
pub fn check_exactly(what: &str, values: &Object, pins: &Pins) -> Result<(), String> {
    match values.keys().find(|name| !pins.contains_key(*name)) {
        Some(name) => Err(format!("{what} \"{name}\" is none of {}", quoted_list(pins.keys()))),
        None => check(what, values, pins),
    }
}

pub fn check_size(what: &str, value: &Value, max_bytes: usize) -> Result<(), String> {
    if !is_within(value, MAX_DEPTH) {
        Err(format!("{what} is nested more than {MAX_DEPTH} deep"))
    } else if value.to_string().len() > max_bytes {
        Err(format!("{what} is larger than {} KiB; pass a reference to the data", max_bytes / 1024))
    } else {
        Ok(())
    }
}

fn is_within(value: &Value, depth: usize) -> bool {
    let mut parts = value
        .as_array()
        .into_iter()
        .flatten()
        .chain(value.as_object().into_iter().flat_map(Object::values));
    parts.all(|part| depth > 0 && is_within(part, depth - 1))
}
