//! Joins a session to its shards, through a tether for each that is not sure to stay.

use std::collections::BTreeMap;

use super::Node;
use super::sessions::SessionEvent;
use crate::handoff::{Handoff, Report, Tenure};
use crate::seams::Whereabouts;
use crate::tether::{Reattachment, Tether};

#[derive(Default)]
pub struct Tethers(BTreeMap<u16, Tether>);

impl Tethers {
    #[inline]
    pub fn send(&mut self, node: &Node, shard: u16, mut handoff: Handoff) {
        let session = handoff.session;
        let whereabouts = node.reach.whereabouts(shard);
        let tenure = match whereabouts {
            Whereabouts::Here => return node.reach.send(shard, handoff),
            Whereabouts::Led(tenure) => tenure,
            Whereabouts::Lost => Tenure::default(),
        };
        let tether = self.0.entry(shard).or_insert_with(|| Tether::new(session, shard, tenure));
        tether.send(&mut handoff);
        if whereabouts == Whereabouts::Lost {
            node.sessions.send(session, SessionEvent::Moved(None));
        } else {
            node.reach.send(shard, handoff);
        }
    }

    #[inline]
    pub fn hear(&mut self, mut report: Report) -> Report {
        if let Some(tether) = self.0.get_mut(&report.shard) {
            tether.hear(&mut report);
        }
        report
    }

    /// Follows the shards that have moved, and returns what the session must hear of them.
    pub fn follow(&mut self, node: &Node) -> Vec<Report> {
        let follow = |(&shard, tether): (&u16, &mut Tether)| match node.reach.whereabouts(shard) {
            Whereabouts::Led(tenure) if tenure != tether.tenure() => {
                let Reattachment { report, attachment, resends } = tether.reattach(tenure);
                node.reach.attach(shard, attachment);
                for handoff in resends {
                    node.reach.send(shard, handoff);
                }
                Some(report)
            }
            Whereabouts::Lost => Some(tether.lose()),
            _ => None,
        };
        self.0.iter_mut().filter_map(follow).collect()
    }
}
