//! Header matching. A step in the trie is a condition: a header is present, or has a value.
//! An `all` binding is one path through its conditions; an `any` binding is a path for each.

use lebre_codec::{Table, Value};
use smallvec::SmallVec;

use super::trie::{Path, Trie};
use crate::display_value::DisplayValue;
use crate::error::Error;

/// A path is walked by recursion, so its length is bounded.
const MAX_CONDITIONS: usize = 256;

pub fn paths(arguments: Table<'_>) -> Result<Vec<Path>, Error> {
    let (all, with_x) = match arguments.get("x-match").map(|mode| (mode, mode.as_string())) {
        None | Some((_, Some(b"all"))) => (true, false),
        Some((_, Some(b"any"))) => (false, false),
        Some((_, Some(b"all-with-x"))) => (true, true),
        Some((_, Some(b"any-with-x"))) => (false, true),
        Some((mode, Some(_))) => {
            return Err(Error::precondition(format_args!(
                "Invalid x-match field value <<\"{}\">>; expected all, any, all-with-x, or \
                 any-with-x",
                DisplayValue(mode)
            )));
        }
        Some((mode, None)) => {
            return Err(Error::precondition(format_args!(
                "Invalid x-match field type {} (value {}); expected longstr",
                mode.type_name(),
                DisplayValue(mode)
            )));
        }
    };
    let conditions: Path = arguments
        .entries()
        .filter(|(name, _)| *name != b"x-match" && (with_x || !name.starts_with(b"x-")))
        .map(|(name, value)| {
            let mut step = Vec::new();
            write_condition(&mut step, name, Some(value).filter(|value| !value.is_void()));
            step.into()
        })
        .collect();
    if conditions.len() > MAX_CONDITIONS {
        let detail = format_args!("a binding may match on at most {MAX_CONDITIONS} headers");
        return Err(Error::precondition(detail));
    }
    Ok(if all { vec![conditions] } else { conditions.into_iter().map(|step| vec![step]).collect() })
}

/// The condition for "has this value" starts with the one for "is present".
fn write_condition(out: &mut Vec<u8>, name: &[u8], value: Option<Value<'_>>) {
    out.push(u8::try_from(name.len()).unwrap_or(u8::MAX));
    out.extend_from_slice(name);
    if let Some(value) = value {
        value.write_comparable(out);
    }
}

pub fn walk<'a>(root: &'a Trie, headers: Table<'_>, mut at_end: impl FnMut(&'a Trie)) {
    let mut bytes = Vec::with_capacity(2 * headers.as_bytes().len());
    // Where each header's conditions start, and where each of the two ends.
    let mut spans = SmallVec::<[_; 8]>::new();
    for (name, value) in headers.entries() {
        let start = bytes.len();
        write_condition(&mut bytes, name, Some(value));
        spans.push((start, start + 1 + name.len(), bytes.len()));
    }
    // The sort is stable, so of headers with one name the first counts. It also leaves `met` sorted.
    spans.sort_by_key(|&(start, name_end, _)| &bytes[start..name_end]);
    spans.dedup_by_key(|&mut (start, name_end, _)| &bytes[start..name_end]);
    let mut met = SmallVec::<[&[u8]; 16]>::new();
    for (start, name_end, end) in spans {
        met.push(&bytes[start..name_end]);
        met.push(&bytes[start..end]);
    }
    visit(root, &met, &mut at_end);
}

fn visit<'a>(node: &'a Trie, met: &[&[u8]], at_end: &mut impl FnMut(&'a Trie)) {
    at_end(node);
    // Iterate over the children or the conditions, whichever are fewer,
    // so that neither bindings nor headers set the cost alone.
    if node.child_count() < met.len() {
        for (condition, child) in node.children() {
            if met.binary_search(&condition).is_ok() {
                visit(child, met, at_end);
            }
        }
    } else {
        for child in met.iter().filter_map(|condition| node.child(condition)) {
            visit(child, met, at_end);
        }
    }
}
