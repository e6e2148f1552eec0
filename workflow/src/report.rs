//! Who did how much of an instance.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::{Entry, Event};

#[derive(Debug, Default, PartialEq, Eq, Serialize)]
pub struct Share {
    /// The nodes whose agents it has had.
    pub agents: BTreeSet<String>,
    /// The tasks that it has had as a worker, for an agent elsewhere.
    pub serves: BTreeSet<String>,
    /// What it has written to the instance's stream.
    pub messages: u64,
}

/// By peer.
pub fn shares(history: &[Entry]) -> BTreeMap<&str, Share> {
    let mut shares = BTreeMap::<&str, Share>::new();
    for entry in history {
        let seated: Vec<_> = match &entry.event {
            Event::Started { plan } => {
                let seated = plan.process.nodes.iter().zip(&plan.seats);
                seated
                    .filter(|(node, _)| node.role().is_none())
                    .map(|(node, seat)| (&node.name, seat))
                    .collect()
            }
            Event::Moved { node, to, .. } => vec![(node, to)],
            _ => Vec::new(),
        };
        for (node, seat) in seated {
            shares.entry(&seat.agent.peer).or_default().agents.insert(node.clone());
            if let Some(worker) = &seat.worker {
                shares.entry(&worker.peer).or_default().serves.insert(node.clone());
            }
        }
        if !entry.by.is_empty() && !matches!(entry.event, Event::Asked { .. }) {
            shares.entry(&entry.by).or_default().messages += 1;
        }
    }
    shares
}
