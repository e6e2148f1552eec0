//! Asking the shards how their queues stand.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use lebre_engine::data::QueueKey;
use lebre_engine::rpc::{Answer, Request};
use lebre_engine::status::QueueStatus;
use tokio::time::sleep;

use super::Node;
use super::line::Line;
use crate::peers::Mirror;

/// Between looks at whether a shard that has not answered still could.
const GLANCE: Duration = Duration::from_millis(250);
/// It outlasts a failover.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default)]
pub struct QueueStats {
    /// A queue that is absent has the default status, if its shard has answered.
    pub statuses: HashMap<QueueKey, QueueStatus>,
    /// Nothing is known of these shards' queues. A single node has none.
    pub unanswered: BTreeSet<u16>,
}

impl QueueStats {
    /// Nothing, if its shard has not answered.
    pub fn get(&self, key: &QueueKey) -> Option<QueueStatus> {
        let is_known = !self.unanswered.contains(&key.shard);
        is_known.then(|| self.statuses.get(key).copied().unwrap_or_default())
    }
}

/// A shard, and which of its queues are asked about if not all are.
type Errand = (u16, Option<Vec<QueueKey>>);

impl Node {
    /// Of those queues, or of all. Once a single node is stopping, all have the default status.
    pub async fn queue_statuses(self: &Arc<Self>, keys: Option<&[QueueKey]>) -> QueueStats {
        let errand = |shard| {
            let own = keys.map(|keys| keys.iter().filter(|key| key.shard == shard).copied());
            let own = own.map(Iterator::collect::<Vec<_>>);
            own.as_ref().is_none_or(|own| !own.is_empty()).then_some((shard, own))
        };
        let errands = self.catalog().shards().filter_map(errand).collect();
        self.survey(errands).await
    }

    /// Of all the queues in those shards.
    pub async fn queue_statuses_in(self: &Arc<Self>, shards: &BTreeSet<u16>) -> QueueStats {
        self.survey(shards.iter().map(|shard| (*shard, None)).collect()).await
    }

    async fn survey(self: &Arc<Self>, errands: Vec<Errand>) -> QueueStats {
        let mut survey = QueueStats::default();
        if !self.is_clustered() {
            let mut line = Line::open(self);
            // One shard at a time, so that the others go on serving.
            for errand in errands {
                survey.statuses.extend(ask(&mut line, errand).await.into_iter().flatten());
            }
            return survey;
        }
        let ask_briefly = async |errand: Errand| {
            let shard = errand.0;
            let mut line = Line::open(self);
            tokio::select! {
                found = ask(&mut line, errand) => found.ok_or(shard),
                () = self.despair_of(shard) => Err(shard),
            }
        };
        for answer in join_all(errands.into_iter().map(ask_briefly)).await {
            match answer {
                Ok(found) => survey.statuses.extend(found),
                Err(shard) => _ = survey.unanswered.insert(shard),
            }
        }
        survey
    }

    /// Returns once a shard is not worth waiting for.
    async fn despair_of(&self, shard: u16) {
        let has_hope = || {
            let layout = self.layout();
            let can_elect = |it: &Mirror| it.online.len() > it.members.len() / 2;
            layout.host(&self.catalog(), shard).is_some()
                || layout.mirrors.get(&shard).is_some_and(can_elect)
        };
        let began = Instant::now();
        sleep(GLANCE).await;
        while began.elapsed() < PATIENCE && has_hope() {
            sleep(GLANCE).await;
        }
    }
}

async fn ask(line: &mut Line, (shard, keys): Errand) -> Option<Vec<(QueueKey, QueueStatus)>> {
    match line.call(shard, vec![Request::QueueStats(keys)]).await {
        Ok((Answer::QueueStats(found), _)) => Some(found),
        _ => None,
    }
}
