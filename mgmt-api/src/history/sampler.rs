//! Takes a round of samples every five seconds.

use std::sync::Arc;
use std::time::Duration;

use lebre_broker::Node;
use lebre_broker::status::{ConnectionStatus, Resources};

use super::series::{TICK_SECONDS, Tick};
use super::{History, MAX_CHANGES, Subject, metric};
use crate::totals::Census;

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
    loop {
        tokio::time::sleep(Duration::from_millis((next * TICK_MS).saturating_sub(node.now())))
            .await;
        let current = next.max(node.now() / TICK_MS);
        next = current + 1;
        let Ok(now) = Tick::try_from(current) else { return };
        let (census, connections) = tokio::join!(Census::take(node), node.connections());
        let (history, resources) = (history.clone(), node.resources());
        // Not in turn with requests, which must not delay it.
        let round = move || record(&history, now, &census, &connections, &resources);
        let _ = tokio::task::spawn_blocking(round).await;
    }
}

fn record(
    history: &History,
    now: Tick,
    census: &Census,
    connections: &[ConnectionStatus],
    resources: &Resources,
) {
    let figures = census.by_vhost();
    let (ready, unacked) =
        figures.values().fold((0, 0), |sum, it| (sum.0 + it.ready, sum.1 + it.unacked));
    let readings = metric::messages(&census.traffic.total)
        .chain(metric::lengths(ready, unacked))
        .chain(metric::churn(&census.traffic.churn))
        .chain(metric::resources(resources));
    history.record(now, Subject::Node, readings);

    for (id, vhost) in &figures {
        let readings = metric::messages(&vhost.counters).chain(vhost.lengths()).chain(vhost.data());
        history.record(now, Subject::Vhost(*id), readings);
    }
    for (id, vhost) in &census.traffic.vhosts {
        let exists = |name: &str| {
            census
                .catalog
                .vhost(*id)
                .is_some_and(|it| name.is_empty() || it.exchange(name).is_some())
        };
        for (name, traffic) in vhost.exchanges.iter().filter(|(name, _)| exists(name)) {
            let subject = Subject::Exchange(*id, name.clone());
            history.record(now, subject, metric::exchange_messages(*traffic));
        }
    }
    for (queue, status) in census.queues() {
        let lengths = metric::lengths(status.ready.count, status.unacked.count);
        let readings = metric::queue_messages(&status.counters).into_iter().chain(lengths);
        history.record(now, Subject::Queue(queue.record.key), readings);
    }
    for ConnectionStatus { session, received_bytes, sent_bytes, channels, .. } in connections {
        let data = metric::data(*received_bytes, *sent_bytes);
        history.record(now, Subject::Connection(*session), data);
        for channel in channels {
            let subject = Subject::Channel(*session, channel.number);
            history.record(now, subject, metric::messages(&channel.counters));
        }
    }
    history.finish_round(now);
}
