//! Joins a session to its shards as the real driver does.

use std::collections::BTreeMap;

use lebre_broker::handoff::{Handoff, Report, Tenure};
use lebre_broker::seams::{Reach, Whereabouts};
use lebre_broker::tether::{Reattachment, Tether};

#[derive(Default)]
pub struct Tethers {
    all: BTreeMap<u16, Tether>,
    /// A shard may have moved or been lost since it last followed.
    pub must_follow: bool,
}

impl Tethers {
    pub fn send(&mut self, reach: &dyn Reach, shard: u16, mut handoff: Handoff) {
        let session = handoff.session;
        let whereabouts = reach.whereabouts(shard);
        let tenure = match whereabouts {
            Whereabouts::Here => return reach.send(shard, handoff),
            Whereabouts::Led(tenure) => tenure,
            Whereabouts::Lost => Tenure::default(),
        };
        let tether = self.all.entry(shard).or_insert_with(|| Tether::new(session, shard, tenure));
        tether.send(&mut handoff);
        if whereabouts == Whereabouts::Lost {
            self.must_follow = true;
        } else {
            reach.send(shard, handoff);
        }
    }

    pub fn hear(&mut self, mut report: Report) -> Report {
        if let Some(tether) = self.all.get_mut(&report.shard) {
            tether.hear(&mut report);
        }
        report
    }

    pub fn follow(&mut self, reach: &dyn Reach) -> Vec<Report> {
        self.must_follow = false;
        let follow = |(&shard, tether): (&u16, &mut Tether)| match reach.whereabouts(shard) {
            Whereabouts::Led(tenure) if tenure != tether.tenure() => {
                let Reattachment { report, attachment, resends } = tether.reattach(tenure);
                reach.attach(shard, attachment);
                for handoff in resends {
                    reach.send(shard, handoff);
                }
                Some(report)
            }
            Whereabouts::Lost => Some(tether.lose()),
            _ => None,
        };
        self.all.iter_mut().filter_map(follow).collect()
    }
}
