//! Takes a round of samples every five seconds.

use std::sync::Arc;
use std::time::Duration;

use lebre_broker::Node;
use lebre_engine::status::{ConnectionStatus, DropReason};

use super::continuity::{Continuity, Newcomers};
use super::series::{TICK_SECONDS, Tick};
use super::{History, MAX_CHANGES, Subject};
use crate::stats::metric::{self, Metric, Reading};
use crate::stats::totals::{ClusterStats, Totals};

const TICK_MS: u64 = TICK_SECONDS as u64 * 1000;

pub fn start(node: Arc<Node>) -> Arc<History> {
    let history = Arc::new(History::new(MAX_CHANGES));
    let written = history.clone();
    tokio::spawn(async move {
        tokio::select! {
            () = node.stopping() => {}
            () = run(&node, &written) => {}
        }
    });
    history
}

async fn run(node: &Arc<Node>, history: &Arc<History>) {
    let mut next = node.now() / TICK_MS;
    let mut continuity = Continuity::default();
    loop {
        tokio::time::sleep(Duration::from_millis((next * TICK_MS).saturating_sub(node.now())))
            .await;
        let current = next.max(node.now() / TICK_MS);
        next = current + 1;
        let Ok(now) = Tick::try_from(current) else { return };
        let (mut stats, connections) =
            tokio::join!(ClusterStats::gather(node), node.all_connections());
        let history = history.clone();
        let is_clustered = node.is_clustered();
        if is_clustered && !node.is_in_service() {
            continue;
        }
        // This does not go through `offload`, because waiting requests must not delay it.
        let round = move || {
            let newcomers =
                if is_clustered { continuity.join(&mut stats) } else { Newcomers::default() };
            record_totals(&history, now, &stats);
            record_parts(&history, now, &stats, &connections, &newcomers);
            history.finish_round(now);
            continuity
        };
        continuity = tokio::task::spawn_blocking(round).await.unwrap_or_default();
    }
}

fn record_totals(history: &History, now: Tick, stats: &ClusterStats) {
    let figures = stats.by_vhost();
    let readings = metric::messages(&stats.traffic.total)
        .chain(Totals::lengths_of_all(figures.values()))
        .chain(metric::churn(&stats.traffic.churn));
    history.record(now, Subject::Broker, readings);

    for (id, vhost) in &figures {
        let readings = metric::messages(&vhost.counters).chain(vhost.lengths()).chain(vhost.data());
        history.record(now, Subject::Vhost(*id), readings);
    }
    for (id, vhost) in &stats.traffic.vhosts {
        let exists = |name: &str| {
            stats
                .catalog
                .vhost(*id)
                .is_some_and(|vhost| name.is_empty() || vhost.exchange(name).is_some())
        };
        for (name, traffic) in vhost.exchanges.iter().filter(|(name, _)| exists(name)) {
            let subject = Subject::Exchange(*id, name.clone());
            let unroutable = [
                (Metric::DropUnroutable, traffic.dropped.saturating_sub(traffic.expected_drops)),
                (
                    Metric::ReturnUnroutable,
                    traffic.returned.saturating_sub(traffic.expected_returns),
                ),
            ];
            history.record(
                now,
                subject,
                metric::exchange_messages(*traffic).into_iter().chain(unroutable),
            );
        }
    }
}

/// Records the subjects that one node counts, and that therefore vanish while that node does not
/// answer.
fn record_parts(
    history: &History,
    now: Tick,
    stats: &ClusterStats,
    connections: &[ConnectionStatus],
    newcomers: &Newcomers,
) {
    let record = |is_new: bool, subject: Subject, readings: &mut dyn Iterator<Item = Reading>| {
        if is_new {
            history.begin_anew(now, subject.clone());
        }
        history.record(now, subject, readings);
    };
    for report in &stats.reports {
        let churn = metric::churn(&report.traffic.churn);
        let readings = &mut metric::resources(&report.resources).into_iter().chain(churn);
        record(
            newcomers.nodes.contains(&report.name),
            Subject::Node(report.name.clone()),
            readings,
        );
    }
    for (queue, status) in stats.all_queues() {
        let key = queue.record.key;
        // Of the hidden queues, only those of delayed exchanges are of interest.
        let is_kept = !queue.is_hidden() || queue.settings.holds_delayed;
        if is_kept && !stats.queues.unanswered.contains(&key.shard) {
            let unroutable = (Metric::DropUnroutable, status.dropped[DropReason::Unroutable]);
            let readings = metric::queue_messages(&status.counters).into_iter();
            let readings = &mut readings.chain(metric::queue_lengths(status)).chain([unroutable]);
            record(newcomers.shards.contains(&key.shard), Subject::Queue(key), readings);
        }
    }
    for connection in connections {
        let session = connection.session;
        let is_new = newcomers.nodes.contains(&connection.node);
        let data = metric::data(connection.received_bytes, connection.sent_bytes);
        record(is_new, Subject::Connection(session), &mut data.into_iter());
        for channel in &connection.channels {
            let subject = Subject::Channel(session, channel.number);
            record(is_new, subject, &mut metric::messages(&channel.counters));
        }
    }
}
