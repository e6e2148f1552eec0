//! Who did how much of an instance.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::{Entry, Event};

#[derive(Debug, Default, PartialEq, Eq, Serialize)]
pub struct Share {
    /// The nodes whose agents the peer has had.
    pub agents: BTreeSet<String>,
    /// The tasks that the peer has had as a worker, for an agent elsewhere.
    pub serves: BTreeSet<String>,
    /// How many entries the peer has written to the instance's stream.
    pub messages: u64,
}

/// Returns each peer's share, by the peer's name.
pub fn shares(history: &[Entry]) -> BTreeMap<&str, Share> {
    let mut shares = BTreeMap::<&str, Share>::new();
    for entry in history {
        let assigned: Vec<_> = match &entry.event {
            Event::Started { plan } => {
                let assigned = plan.process.nodes.iter().zip(&plan.assignments);
                assigned
                    .filter(|(node, _)| node.role().is_none())
                    .map(|(node, assignment)| (&node.name, assignment))
                    .collect()
            }
            Event::Moved { node, to, .. } => vec![(node, to)],
            _ => Vec::new(),
        };
        for (node, assignment) in assigned {
            shares.entry(&assignment.agent.peer).or_default().agents.insert(node.clone());
            if let Some(worker) = &assignment.worker {
                shares.entry(&worker.peer).or_default().serves.insert(node.clone());
            }
        }
        if !entry.by.is_empty() && !matches!(entry.event, Event::Asked { .. }) {
            shares.entry(&entry.by).or_default().messages += 1;
        }
    }
    shares
}
