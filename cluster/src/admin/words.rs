//! Sets of groups and of nodes, as an operator reads them.

use std::collections::BTreeSet;

use lebre_engine::data::records::Name;

use crate::ids::Group;

/// Such as "the catalog and 5 shards".
pub fn groups(groups: impl IntoIterator<Item = Group>) -> Option<String> {
    let (catalog, shards): (Vec<_>, Vec<_>) =
        groups.into_iter().partition(|group| *group == Group::Catalog);
    let shards = match shards[..] {
        [] => None,
        [only] => Some(only.to_string()),
        _ => Some(format!("{} shards", shards.len())),
    };
    let parts: Vec<_> = catalog.iter().map(Group::to_string).chain(shards).collect();
    (!parts.is_empty()).then(|| parts.join(" and "))
}

/// Such as "node a" or "nodes a, b".
pub fn nodes<'a>(names: impl IntoIterator<Item = &'a Name>) -> Option<String> {
    let names: BTreeSet<&str> = names.into_iter().map(|name| &**name).collect();
    let noun = if names.len() == 1 { "node" } else { "nodes" };
    (!names.is_empty()).then(|| format!("{noun} {}", Vec::from_iter(names).join(", ")))
}
