//! Sorting, in Erlang's order of terms as RabbitMQ does.

use std::cmp::Ordering;
use std::ops::Range;

use serde_json::Value;

/// JSON has no NaN, so any two keys compare.
#[derive(PartialEq, PartialOrd)]
pub enum Key {
    Number(f64),
    Flag(bool),
    Text(Box<str>),
}

impl Key {
    /// An absent field counts as zero, so that an idle queue sorts as one with no traffic.
    pub fn at(object: &Value, dotted_path: &str) -> Self {
        match at(object, dotted_path) {
            Value::Null => Self::Number(0.0),
            Value::Number(number) => Self::Number(number.as_f64().unwrap_or_default()),
            Value::Bool(flag) => Self::Flag(*flag),
            Value::String(text) => Self::Text(text.as_str().into()),
            other => Self::Text(other.to_string().into()),
        }
    }
}

pub fn at<'a>(object: &'a Value, dotted_path: &str) -> &'a Value {
    dotted_path.split('.').fold(object, |value, name| &value[name])
}

/// Returns the rows that would lie in `range` if all were sorted, and sorts only those.
pub fn cut<T>(
    mut rows: Vec<T>,
    range: Range<usize>,
    is_reversed: bool,
    compare: impl Fn(&T, &T) -> Ordering,
) -> Vec<T> {
    let compare = |a: &T, b: &T| if is_reversed { compare(b, a) } else { compare(a, b) };
    if range.end < rows.len() {
        rows.select_nth_unstable_by(range.end, compare);
        rows.truncate(range.end);
    }
    if range.start > 0 {
        rows.select_nth_unstable_by(range.start, compare);
        rows.drain(..range.start);
    }
    rows.sort_unstable_by(compare);
    rows
}
