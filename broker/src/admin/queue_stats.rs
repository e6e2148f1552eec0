//! Asking the shards for the status of their queues.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use lebre_engine::data::QueueKey;
use lebre_engine::rpc::{Answer, Request};
use lebre_engine::status::QueueStatus;
use tokio::time::sleep;

use super::client::OperatorClient;
use crate::node::Node;
use crate::peers::ShardPlacement;

/// How often to check whether a shard that has not answered still could.
const CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// How long a shard may take to answer. This is longer than a failover.
const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default)]
pub struct QueueStats {
    /// A queue that is absent has the default status, if its shard has answered.
    pub statuses: HashMap<QueueKey, QueueStatus>,
    /// Nothing is known of these shards' queues. A single node has none.
    pub unanswered: BTreeSet<u16>,
}

/// A shard, and which of its queues are asked about if not all are.
type StatusQuery = (u16, Option<Vec<QueueKey>>);

impl QueueStats {
    /// Asks about those queues, or all. Once a single node is stopping, all have the default status.
    pub async fn of(node: &Arc<Node>, keys: Option<&[QueueKey]>) -> Self {
        let query = |shard| {
            let own = keys.map(|keys| keys.iter().filter(|key| key.shard == shard).copied());
            let own = own.map(Iterator::collect::<Vec<_>>);
            own.as_ref().is_none_or(|own| !own.is_empty()).then_some((shard, own))
        };
        let queries = node.catalog().shards().filter_map(query).collect();
        Self::gather(node, queries).await
    }

    /// Asks about all the queues in those shards.
    pub async fn of_shards(node: &Arc<Node>, shards: &BTreeSet<u16>) -> Self {
        Self::gather(node, shards.iter().map(|shard| (*shard, None)).collect()).await
    }

    /// `None` if the queue's shard has not answered.
    pub fn get(&self, key: &QueueKey) -> Option<QueueStatus> {
        let is_known = !self.unanswered.contains(&key.shard);
        is_known.then(|| self.statuses.get(key).copied().unwrap_or_default())
    }

    async fn gather(node: &Arc<Node>, queries: Vec<StatusQuery>) -> Self {
        let mut stats = Self::default();
        if !node.is_clustered() {
            let mut client = OperatorClient::open(node);
            // One shard at a time, so that the others go on serving.
            for query in queries {
                stats.statuses.extend(ask(&mut client, query).await.into_iter().flatten());
            }
            return stats;
        }
        let ask_briefly = async |query: StatusQuery| {
            let shard = query.0;
            let mut client = OperatorClient::open(node);
            tokio::select! {
                found = ask(&mut client, query) => found.ok_or(shard),
                () = give_up_on(node, shard) => Err(shard),
            }
        };
        for answer in join_all(queries.into_iter().map(ask_briefly)).await {
            match answer {
                Ok(found) => stats.statuses.extend(found),
                Err(shard) => _ = stats.unanswered.insert(shard),
            }
        }
        stats
    }
}

/// Returns once a shard is not worth waiting for.
async fn give_up_on(node: &Node, shard: u16) {
    let could_answer = || {
        let layout = node.layout();
        let can_elect =
            |placement: &ShardPlacement| placement.online.len() > placement.members.len() / 2;
        layout.host(&node.catalog(), shard).is_some()
            || layout.placements.get(&shard).is_some_and(can_elect)
    };
    let began = Instant::now();
    sleep(CHECK_INTERVAL).await;
    while began.elapsed() < TIMEOUT && could_answer() {
        sleep(CHECK_INTERVAL).await;
    }
}

async fn ask(
    client: &mut OperatorClient,
    (shard, keys): StatusQuery,
) -> Option<Vec<(QueueKey, QueueStatus)>> {
    match client.ask_shard(shard, Request::QueueStats(keys)).await {
        Ok(Answer::QueueStats(found)) => Some(found),
        _ => None,
    }
}
