//! The metrics of the node as a whole.

use lebre_broker::Node;
use lebre_engine::status::{Churn, ConnectionStatus, Counter, Sizes, Traffic};
use lebre_engine::{RABBITMQ_VERSION, VERSION};

use super::exposition::{Exposition, labels};

const PROTOCOL: (&str, &str) = ("protocol", "amqp091");

const MESSAGES: [(&str, &str, Counter); 13] = [
    ("received", "Messages published", Counter::Publish),
    ("received_confirm", "Messages published in confirm mode", Counter::PublishToConfirm),
    ("confirmed", "Publishes confirmed", Counter::Confirm),
    ("routed", "Copies of messages routed to queues", Counter::Routed),
    ("unroutable_dropped", "Publishes dropped for want of a queue", Counter::DropUnroutable),
    ("unroutable_returned", "Publishes returned for want of a queue", Counter::ReturnUnroutable),
    ("delivered_consume_manual_ack", "Deliveries to be acked", Counter::Deliver),
    ("delivered_consume_auto_ack", "Deliveries with no ack", Counter::DeliverNoAck),
    ("delivered_get_manual_ack", "Gets to be acked", Counter::Get),
    ("delivered_get_auto_ack", "Gets with no ack", Counter::GetNoAck),
    ("get_empty", "Gets that found nothing", Counter::GetEmpty),
    ("redelivered", "Deliveries flagged as repeats", Counter::Redeliver),
    ("acknowledged", "Messages acked", Counter::Ack),
];

/// Writes the metrics with which dashboards join every other.
pub fn identity(node: &Node, endpoint: &str, out: &mut Exposition) {
    let build = [
        ("rabbitmq_version", RABBITMQ_VERSION),
        ("erlang_version", "none"),
        ("lebre_version", VERSION),
    ];
    out.family("build_info", "Versions", [(labels(build), 1)]);
    let identity = labels([
        ("rabbitmq_node", &node.options().node_name),
        ("rabbitmq_cluster", &node.cluster_name()),
        ("rabbitmq_endpoint", endpoint),
    ]);
    out.family("identity_info", "The node and its cluster", [(identity, 1)]);
}

pub fn resources(node: &Node, out: &mut Exposition) {
    let resources = node.resources();
    let alarms = resources.alarms();
    for (name, help, value) in [
        (
            "erlang_uptime_seconds",
            "Time since the node started",
            (node.now() - node.started_at()) / 1000,
        ),
        ("process_resident_memory_bytes", "Memory in use", resources.memory_used),
        (
            "resident_memory_limit_bytes",
            "Memory above which publishers are blocked",
            resources.memory_limit,
        ),
        ("disk_space_available_bytes", "Free space for the data folder", resources.disk_free),
        (
            "disk_space_available_limit_bytes",
            "Free space below which publishers are blocked",
            resources.disk_free_limit,
        ),
        ("process_open_fds", "Open files and sockets", resources.open_files),
        ("process_max_fds", "The limit on those", resources.max_files),
        ("alarms_memory_used_watermark", "1 during a memory alarm", alarms.memory.into()),
        ("alarms_free_disk_space_watermark", "1 during a disk alarm", alarms.disk.into()),
    ] {
        out.one(name, help, value);
    }
}

pub fn objects(
    connections: &[ConnectionStatus],
    queue_count: usize,
    churn: &Churn,
    out: &mut Exposition,
) {
    let channels = || connections.iter().flat_map(|connection| &connection.channels);
    let consumers = channels().map(|channel| channel.consumers.len() as u64).sum();
    for (name, help, value) in [
        ("connections", "Open connections", connections.len() as u64),
        ("connections_opened_total", "Connections opened", churn.connections_opened),
        ("connections_closed_total", "Connections closed", churn.connections_closed),
        ("channels", "Open channels", channels().count() as u64),
        ("channels_opened_total", "Channels opened", churn.channels_opened),
        ("channels_closed_total", "Channels closed", churn.channels_closed),
        ("consumers", "Consumers", consumers),
        ("queues", "Queues and streams", queue_count as u64),
        ("queues_declared_total", "Declarations of queues", churn.queues_declared),
        ("queues_created_total", "Queues created", churn.queues_created),
        ("queues_deleted_total", "Queues deleted", churn.queues_deleted),
    ] {
        out.one(name, help, value);
    }
    let publishers = channels().filter(|channel| channel.counters[Counter::Publish] > 0).count();
    out.family(
        "global_publishers",
        "Channels that have published",
        [(labels([PROTOCOL]), publishers as u64)],
    );
    out.family("global_consumers", "Consumers", [(labels([PROTOCOL]), consumers)]);
}

pub fn logins(churn: &Churn, out: &mut Exposition) {
    let accepted = [churn.logins_accepted, churn.api_logins_accepted];
    let refused = [churn.logins_refused, churn.api_logins_refused];
    for (name, help, values) in [
        (
            "auth_attempts_total",
            "Logins tried",
            [0, 1].map(|index| accepted[index] + refused[index]),
        ),
        ("auth_attempts_succeeded_total", "Logins accepted", accepted),
        ("auth_attempts_failed_total", "Logins refused", refused),
    ] {
        out.family(
            name,
            help,
            [labels([PROTOCOL]), labels([("protocol", "http")])].into_iter().zip(values),
        );
    }
}

pub fn messages(traffic: &Traffic, out: &mut Exposition) {
    let total = traffic.total;
    let sizes = traffic.sizes;
    let each = MESSAGES.map(|(name, help, counter)| (name, help, total[counter]));
    for (name, help, value) in
        each.into_iter().chain([("delivered", "Deliveries and gets", total.delivered())])
    {
        out.family(&format!("global_messages_{name}_total"), help, [(labels([PROTOCOL]), value)]);
    }
    let count = total[Counter::Publish];
    let buckets = Sizes::BOUNDS.into_iter().zip(sizes.above);
    let buckets = buckets.map(|(bound, above)| (bound as u64, count.saturating_sub(above)));
    let about = ("message_size_bytes", "Sizes of published bodies");
    out.histogram(about, labels([PROTOCOL]), buckets, (count, sizes.total_bytes));
}
