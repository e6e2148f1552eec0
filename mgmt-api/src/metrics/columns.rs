//! The metrics that each queue, exchange, connection and channel has, under RabbitMQ's names.

use lebre_engine::status::{
    ChannelStatus, ConnectionStatus, Counter, ExchangeTraffic, QueueStatus,
};

/// One metric of a kind of object. It is a counter if its name ends in `_total`.
pub struct Column<T> {
    /// The name by which `/metrics/detailed?family=` selects the metric.
    pub family: &'static str,
    pub name: &'static str,
    pub help: &'static str,
    pub read: fn(&T) -> u64,
}

macro_rules! columns {
    ($($family:literal { $($name:literal $help:literal $read:expr;)* })*) => {
        &[$($(Column { family: $family, name: $name, help: $help, read: $read },)*)*]
    };
}

pub const QUEUE: &[Column<QueueStatus>] = columns! {
    "queue_coarse_metrics" {
        "queue_messages_ready" "Messages waiting for a consumer" |queue| queue.ready.count;
        "queue_messages_unacked" "Messages delivered and not yet acked" |queue| queue.unacked.count;
        "queue_messages" "Messages in every state" |queue| queue.total().count;
        "queue_messages_delayed" "Messages waiting for a retry" |queue| queue.delayed.count;
    }
    "queue_consumer_count" {
        "queue_consumers" "Consumers of the queue" |queue| queue.consumers as u64;
    }
    "queue_metrics" {
        "queue_messages_ram_bytes" "Memory that messages take" |queue| queue.memory_bytes as u64;
        "queue_messages_persistent" "Messages that outlive a restart" |queue| queue.persistent.count;
        "queue_messages_persistent_bytes" "Their bodies" |queue| queue.persistent.body_bytes;
        "queue_messages_bytes" "Bodies of all messages" |queue| queue.total().body_bytes;
        "queue_messages_ready_bytes" "Bodies of ready messages" |queue| queue.ready.body_bytes;
        "queue_messages_unacked_bytes" "Bodies of unacked messages" |queue| queue.unacked.body_bytes;
        "queue_messages_dlx" "Dead letters yet to reach their targets" |queue| queue.forwarding.count;
    }
    "channel_queue_exchange_metrics" {
        "queue_messages_published_total" "Messages taken in" |queue| queue.counters[Counter::Publish];
    }
    "queue_delivery_metrics" {
        "queue_get_ack_total" "Gets to be acked" |queue| queue.counters[Counter::Get];
        "queue_get_total" "Gets with no ack" |queue| queue.counters[Counter::GetNoAck];
        "queue_get_empty_total" "Gets that found nothing" |queue| queue.counters[Counter::GetEmpty];
        "queue_messages_delivered_ack_total" "Deliveries to be acked"
            |queue| queue.counters[Counter::Deliver];
        "queue_messages_delivered_total" "Deliveries with no ack"
            |queue| queue.counters[Counter::DeliverNoAck];
        "queue_messages_redelivered_total" "Deliveries flagged as repeats"
            |queue| queue.counters[Counter::Redeliver];
        "queue_messages_acked_total" "Messages acked" |queue| queue.counters[Counter::Ack];
    }
};

pub const EXCHANGE: &[Column<ExchangeTraffic>] = columns! {
    "exchange_metrics" {
        "exchange_messages_published_total" "Messages published to it" |exchange| exchange.published;
    }
};

/// These are read from the hidden queue in which a delayed exchange keeps its messages.
pub const DELAYED_EXCHANGE: &[Column<QueueStatus>] = columns! {
    "exchange_metrics" {
        "exchange_messages_delayed" "Messages waiting in the exchange" |delayed| delayed.total().count;
    }
};

pub const CONNECTION: &[Column<ConnectionStatus>] = columns! {
    "connection_coarse_metrics" {
        "connection_incoming_bytes_total" "Bytes received" |connection| connection.received_bytes;
        "connection_outgoing_bytes_total" "Bytes sent" |connection| connection.sent_bytes;
    }
    "connection_metrics" {
        "connection_channels" "Open channels" |connection| connection.channels.len() as u64;
    }
};

pub const CHANNEL: &[Column<ChannelStatus>] = columns! {
    "channel_metrics" {
        "channel_consumers" "Consumers on the channel" |channel| channel.consumers.len() as u64;
        "channel_messages_unacked" "Deliveries not yet acked" |channel| channel.unacked;
        "channel_messages_unconfirmed" "Publishes not yet confirmed" |channel| channel.unconfirmed;
        "channel_messages_uncommitted" "Publishes in a transaction" |channel| channel.uncommitted_publishes;
        "channel_acks_uncommitted" "Acks in a transaction" |channel| channel.uncommitted_acks;
        "consumer_prefetch" "Prefetch of each new consumer" |channel| channel.prefetch.into();
        "channel_prefetch" "Prefetch of the whole channel" |channel| channel.global_prefetch.into();
    }
    "channel_exchange_metrics" {
        "channel_messages_published_total" "Messages published" |channel| channel.counters[Counter::Publish];
        "channel_messages_confirmed_total" "Publishes confirmed" |channel| channel.counters[Counter::Confirm];
        "channel_messages_unroutable_returned_total" "Publishes returned for want of a queue"
            |channel| channel.counters[Counter::ReturnUnroutable];
        "channel_messages_unroutable_dropped_total" "Publishes dropped for want of a queue"
            |channel| channel.counters[Counter::DropUnroutable];
    }
    "channel_queue_metrics" {
        "channel_get_ack_total" "Gets to be acked" |channel| channel.counters[Counter::Get];
        "channel_get_total" "Gets with no ack" |channel| channel.counters[Counter::GetNoAck];
        "channel_get_empty_total" "Gets that found nothing" |channel| channel.counters[Counter::GetEmpty];
        "channel_messages_delivered_ack_total" "Deliveries to be acked"
            |channel| channel.counters[Counter::Deliver];
        "channel_messages_delivered_total" "Deliveries with no ack"
            |channel| channel.counters[Counter::DeliverNoAck];
        "channel_messages_redelivered_total" "Deliveries flagged as repeats"
            |channel| channel.counters[Counter::Redeliver];
        "channel_messages_acked_total" "Messages acked" |channel| channel.counters[Counter::Ack];
    }
};
