//! Keeps a cluster's sums from jumping when a node or a shard drops out of them, or comes back.

use std::collections::BTreeSet;

use lebre_broker::QueueStats;
use lebre_broker::peers::NodeReport;
use lebre_engine::catalog::Name;
use lebre_engine::status::Traffic;

use crate::stats::totals::Census;

/// The last round of samples.
#[derive(Default)]
pub struct Continuity(Option<Round>);

struct Round {
    reports: Vec<NodeReport>,
    traffic: Traffic,
    survey: QueueStats,
}

/// What answered in this round and not in the last. Its figures did not rise from zero meanwhile.
#[derive(Default)]
pub struct Newcomers {
    pub nodes: BTreeSet<Name>,
    pub shards: BTreeSet<u16>,
}

impl Continuity {
    /// Makes the census's traffic the last one's, and what each node has done since. A shard that
    /// has not answered keeps its part in the totals.
    pub fn join(&mut self, census: &mut Census) -> Newcomers {
        let mut newcomers = Newcomers::default();
        if let Some(Round { reports, mut traffic, survey }) = self.0.take() {
            for now in &census.reports {
                let is_same =
                    |it: &&NodeReport| it.name == now.name && it.started_at == now.started_at;
                match reports.iter().find(is_same) {
                    Some(before) => traffic.add_rise(&before.traffic, &now.traffic),
                    None => _ = newcomers.nodes.insert(now.name.clone()),
                }
            }
            census.catalog.prune_traffic(&mut traffic);
            census.traffic = traffic;
            let QueueStats { statuses, unanswered } = &mut census.survey;
            let kept = survey.statuses.into_iter();
            statuses.extend(kept.filter(|(key, _)| unanswered.contains(&key.shard)));
            newcomers.shards = &survey.unanswered - unanswered;
        }
        let Census { reports, traffic, survey, .. } = census;
        let reports = reports.clone();
        let traffic = traffic.clone();
        let survey = survey.clone();
        self.0 = Some(Round { reports, traffic, survey });
        newcomers
    }
}
