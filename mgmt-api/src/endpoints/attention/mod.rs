//! `/api/attention`: what an operator should look at, found here so that no client need fetch
//! every queue.

mod symptoms;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use axum::Json;
use axum::extract::State;
use lebre_engine::catalog::{Name, QueueEntry, QueueKind, Vhost};
use lebre_engine::data::QueueKey;
use lebre_engine::status::{ConnectionStatus, QueueStatus};
use lebre_engine::workflows;
use serde_json::{Value, json};

use self::symptoms::Samples;
use crate::context::Context;
use crate::http::error::{Answer, ApiError};
use crate::http::offload::offload;
use crate::http::query::Query;
use crate::http::scope::Scope;
use crate::stats::history::{History, Period, Subject};
use crate::stats::metric::Metric;
use crate::stats::totals::ClusterStats;

const DEFAULT_SECONDS: u32 = 60;
const DEFAULT_COUNT: usize = 5;
const MAX_COUNT: usize = 500;

pub async fn show(
    State(context): State<Context>,
    scope: Scope,
    query: Query,
) -> Answer<Json<Value>> {
    let seconds = query.number("seconds")?.unwrap_or(DEFAULT_SECONDS);
    if !(10..=600).contains(&seconds) {
        return Err(ApiError::bad("'seconds' must be from 10 to 600"));
    }
    let most = query.number("count")?.unwrap_or(DEFAULT_COUNT).min(MAX_COUNT);
    let (cluster, connections) =
        tokio::join!(ClusterStats::gather(&context.node), context.node.all_connections());
    offload(move || {
        let recent = Recent { history: &context.history, period: context.history.period(seconds) };
        let stuck = stuck_holders(connections, seconds);
        let mut answer = queues_with_problems(&scope, &cluster, &recent, &stuck, most);
        let losses = scope.vhosts().flat_map(|vhost| unroutable(vhost, &recent));
        answer["unroutable"] = worst(losses.collect(), most, |item| item);
        answer["alarms"] = alarms(&context);
        answer["seconds"] = recent.period.map_or(0, Period::seconds).into();
        Json(answer)
    })
    .await
}

struct Recent<'a> {
    history: &'a History,
    period: Option<Period>,
}

impl Recent<'_> {
    fn values_over(&self, subject: &Subject, metric: Metric) -> Option<[u64; 3]> {
        self.history.values_over(subject, metric, self.period?)
    }

    fn rise(&self, subject: &Subject, metric: Metric) -> u64 {
        self.values_over(subject, metric).map_or(0, |[start, _, end]| end.saturating_sub(start))
    }

    fn of_queue(&self, queue: &QueueEntry) -> Option<Samples> {
        let values_over = |metric| self.values_over(&Subject::Queue(queue.record.key), metric);
        Some(Samples {
            ready: values_over(Metric::Ready)?,
            published: values_over(Metric::Publish)?,
        })
    }
}

/// Returns the number of items, and the `most` items that have the highest figures.
fn worst<T>(mut found: Vec<(u64, T)>, most: usize, describe: impl Fn(T) -> Value) -> Value {
    let count = found.len();
    found.sort_by_key(|(figure, _)| Reverse(*figure));
    let items: Vec<_> = found.into_iter().take(most).map(|(_, item)| describe(item)).collect();
    json!({ "count": count, "items": items })
}

/// The consumers and getting channels of one queue that have held messages for the whole period,
/// and settled none.
#[derive(Clone, Copy, Default)]
struct Stuck {
    holders: u64,
    messages: u64,
}

fn stuck_holders(connections: Vec<ConnectionStatus>, seconds: u32) -> HashMap<QueueKey, Stuck> {
    let mut all = HashMap::<_, Stuck>::new();
    let channels = connections.into_iter().flat_map(|connection| connection.channels);
    for unacked in channels.flat_map(|channel| channel.unacked_by_holder) {
        if unacked.idle_seconds >= seconds.into() {
            let stuck = all.entry(unacked.queue).or_default();
            stuck.holders += 1;
            stuck.messages += unacked.count;
        }
    }
    all
}

fn queues_with_problems(
    scope: &Scope,
    cluster: &ClusterStats,
    recent: &Recent<'_>,
    stuck_holders: &HashMap<QueueKey, Stuck>,
    most: usize,
) -> Value {
    let [mut down, mut paused, mut unserved, mut growing, mut stuck] = [(); 5].map(|()| Vec::new());
    for vhost in scope.vhosts() {
        for queue in vhost.queues() {
            let Some(status) = cluster.queues.get(&queue.record.key) else {
                down.push((0, (vhost, &**queue, None)));
                continue;
            };
            let ready = status.ready.count;
            // A stream keeps what has been read, so its length says nothing of its readers.
            let is_stream = queue.record.kind == QueueKind::Stream;
            let has_backlog = ready > 0 && !is_stream;
            let samples = has_backlog.then(|| recent.of_queue(queue)).flatten();
            let growth = samples.and_then(|samples| symptoms::growth(&samples, &status));
            // A workflow's plan is held for as long as its instance runs.
            let may_be_stuck = !is_stream && !workflows::holds_state(&queue.record);
            let held = stuck_holders.get(&queue.record.key).filter(|_| may_be_stuck);
            for (list, figure) in [
                (&mut paused, queue.record.is_paused.then_some(ready)),
                (&mut unserved, (has_backlog && status.consumers == 0).then_some(ready)),
                (&mut growing, growth),
                (&mut stuck, held.map(|stuck| stuck.messages)),
            ] {
                list.extend(figure.map(|figure| (figure, (vhost, &**queue, growth))));
            }
        }
    }
    let describe = |(vhost, queue, growth): (&Vhost, &QueueEntry, Option<u64>)| {
        let status: Option<QueueStatus> = cluster.queues.get(&queue.record.key);
        let stuck = stuck_holders.get(&queue.record.key);
        json!({
            "vhost": vhost.record.name,
            "name": queue.record.name,
            "messages_ready": status.map(|status| status.ready.count),
            "messages_unacknowledged": status.map(|status| status.unacked.count),
            "consumers": status.map(|status| status.consumers),
            "growth": growth,
            "stuck_holders": stuck.map(|stuck| stuck.holders),
            "stuck_messages": stuck.map(|stuck| stuck.messages),
        })
    };
    json!({
        "down": worst(down, most, describe),
        "paused": worst(paused, most, describe),
        "no_consumer": worst(unserved, most, describe),
        "growing": worst(growing, most, describe),
        "stuck": worst(stuck, most, describe),
    })
}

/// Counts the publishes, dead letters and delayed messages for which each exchange found no queue.
fn unroutable(vhost: &Vhost, recent: &Recent<'_>) -> Vec<(u64, Value)> {
    let mut losses = BTreeMap::<Name, [u64; 2]>::new();
    let mut add = |name: &str, dropped: u64, returned: u64| {
        if dropped + returned > 0 {
            let counts = losses.entry(name.into()).or_default();
            counts[0] += dropped;
            counts[1] += returned;
        }
    };
    let dropped_by = |queue| recent.rise(&Subject::Queue(queue), Metric::DropUnroutable);
    for name in vhost.exchanges().map(|exchange| &*exchange.record.name).chain([""]) {
        let subject = Subject::Exchange(vhost.record.id, name.into());
        let delay_queue = vhost.exchange(name).and_then(|exchange| exchange.record.delay_queue);
        let dropped =
            recent.rise(&subject, Metric::DropUnroutable) + delay_queue.map_or(0, dropped_by);
        add(name, dropped, recent.rise(&subject, Metric::ReturnUnroutable));
    }
    // Dead letters are counted by their queue, because its dead-letter exchange may not exist.
    for queue in vhost.queues() {
        if let Some(target) = &queue.settings.dead_letter {
            add(&String::from_utf8_lossy(&target.exchange), dropped_by(queue.record.key), 0);
        }
    }
    let vhost = &vhost.record.name;
    let describe = |(name, [dropped, returned]): (Name, [u64; 2])| {
        let item =
            json!({ "vhost": vhost, "name": name, "dropped": dropped, "returned": returned });
        (dropped + returned, item)
    };
    losses.into_iter().map(describe).collect()
}

fn alarms(context: &Context) -> Value {
    let nodes = context.node.layout().nodes.into_iter();
    let alarms = nodes.flat_map(|(node, presence)| {
        let resources = [("memory", presence.alarms.memory), ("disk", presence.alarms.disk)];
        let raised = resources.into_iter().filter(|(_, is_raised)| *is_raised);
        raised.map(move |(resource, _)| json!({ "node": node, "resource": resource }))
    });
    alarms.collect()
}
