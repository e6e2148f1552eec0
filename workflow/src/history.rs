//! An instance's entries, for those who read them afterwards. This module does no I/O.

use std::collections::HashSet;

use serde::Deserialize;

use crate::{Entry, Event, Instance, Node, Plan};

/// A message of the history's stream.
#[derive(Deserialize)]
#[serde(untagged)]
pub enum Record {
    Page(Vec<Entry>),
    /// A copy of a result, which may have come after the end.
    Copy(Box<Entry>),
}

/// Writes into each request why it was refused, if it was.
#[derive(Default)]
pub struct Annotator(Option<Instance>);

impl Annotator {
    pub fn read(&mut self, entry: &mut Entry) {
        match &mut self.0 {
            Some(instance) => instance.annotate(entry, 0),
            None => self.0 = Instance::start(entry.clone()).ok(),
        }
    }
}

/// Writes into each request why it was refused, and gives the instance after the last entry.
pub fn annotate(entries: &mut [Entry]) -> Option<Instance> {
    let mut annotator = Annotator::default();
    for entry in entries {
        annotator.read(entry);
    }
    annotator.0
}

/// Returns the entries of an ended instance, given its messages in the history's stream. Returns
/// `None` if they lack its start.
pub fn from_archive<'a>(messages: impl Iterator<Item = &'a [u8]>) -> Option<Vec<Entry>> {
    assemble(messages.filter_map(|message| serde_json::from_slice(message).ok()))
}

pub fn assemble(records: impl IntoIterator<Item = Record>) -> Option<Vec<Entry>> {
    let mut entries = Vec::new();
    let mut copies = Vec::new();
    for record in records {
        match record {
            Record::Page(page) => entries.extend(page),
            Record::Copy(entry) => copies.push(*entry),
        }
    }
    let Event::Started { plan } = &entries.first()?.event else { return None };
    let known: HashSet<_> = entries.iter().map(Entry::id).collect();
    copies.retain(|copy| !known.contains(&copy.id()) && is_for(copy, plan));
    entries.extend(copies);
    Some(entries)
}

/// Whether the copy is for a task that its role has in this plan. A role's member may name any
/// instance, whether or not the role has a task there.
fn is_for(copy: &Entry, plan: &Plan) -> bool {
    let Event::Asked { role, request, .. } = &copy.event else { return false };
    let node = plan.process.nodes.iter().find(|node| node.name == request.node);
    node.and_then(Node::role).is_some_and(|own| own.name == *role)
}
