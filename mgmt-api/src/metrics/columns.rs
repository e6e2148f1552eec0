//! The metrics that each queue, exchange, connection and channel has, under RabbitMQ's names.

use lebre_engine::status::{
    ChannelStatus, ConnectionStatus, Counter, ExchangeTraffic, QueueStatus,
};

/// A name that ends in `_total` is a counter's.
pub struct Column<T> {
    /// What `/metrics/detailed?family=` calls it.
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
        "queue_messages_ready" "Messages waiting for a consumer" |it| it.ready.count;
        "queue_messages_unacked" "Messages delivered and not yet acked" |it| it.unacked.count;
        "queue_messages" "Messages in every state" |it| it.total().count;
        "queue_messages_delayed" "Messages waiting for a retry" |it| it.delayed.count;
    }
    "queue_consumer_count" {
        "queue_consumers" "Consumers of the queue" |it| it.consumers as u64;
    }
    "queue_metrics" {
        "queue_messages_ram_bytes" "Memory that messages take" |it| it.memory_bytes as u64;
        "queue_messages_persistent" "Messages that outlive a restart" |it| it.persistent.count;
        "queue_messages_persistent_bytes" "Their bodies" |it| it.persistent.body_bytes;
        "queue_messages_bytes" "Bodies of all messages" |it| it.total().body_bytes;
        "queue_messages_ready_bytes" "Bodies of ready messages" |it| it.ready.body_bytes;
        "queue_messages_unacked_bytes" "Bodies of unacked messages" |it| it.unacked.body_bytes;
        "queue_messages_dlx" "Dead letters yet to reach their targets" |it| it.forwarding.count;
    }
    "channel_queue_exchange_metrics" {
        "queue_messages_published_total" "Messages taken in" |it| it.counters[Counter::Publish];
    }
    "queue_delivery_metrics" {
        "queue_get_ack_total" "Gets to be acked" |it| it.counters[Counter::Get];
        "queue_get_total" "Gets with no ack" |it| it.counters[Counter::GetNoAck];
        "queue_get_empty_total" "Gets that found nothing" |it| it.counters[Counter::GetEmpty];
        "queue_messages_delivered_ack_total" "Deliveries to be acked"
            |it| it.counters[Counter::Deliver];
        "queue_messages_delivered_total" "Deliveries with no ack"
            |it| it.counters[Counter::DeliverNoAck];
        "queue_messages_redelivered_total" "Deliveries flagged as repeats"
            |it| it.counters[Counter::Redeliver];
        "queue_messages_acked_total" "Messages acked" |it| it.counters[Counter::Ack];
    }
};

pub const EXCHANGE: &[Column<ExchangeTraffic>] = columns! {
    "exchange_metrics" {
        "exchange_messages_published_total" "Messages published to it" |it| it.published;
    }
};

/// Of the hidden queue in which a delayed exchange keeps its messages.
pub const DELAYED_EXCHANGE: &[Column<QueueStatus>] = columns! {
    "exchange_metrics" {
        "exchange_messages_delayed" "Messages waiting in the exchange" |it| it.total().count;
    }
};

pub const CONNECTION: &[Column<ConnectionStatus>] = columns! {
    "connection_coarse_metrics" {
        "connection_incoming_bytes_total" "Bytes received" |it| it.received_bytes;
        "connection_outgoing_bytes_total" "Bytes sent" |it| it.sent_bytes;
    }
    "connection_metrics" {
        "connection_channels" "Open channels" |it| it.channels.len() as u64;
    }
};

pub const CHANNEL: &[Column<ChannelStatus>] = columns! {
    "channel_metrics" {
        "channel_consumers" "Consumers on the channel" |it| it.consumers.len() as u64;
        "channel_messages_unacked" "Deliveries not yet acked" |it| it.unacked;
        "channel_messages_unconfirmed" "Publishes not yet confirmed" |it| it.unconfirmed;
        "channel_messages_uncommitted" "Publishes in a transaction" |it| it.uncommitted_publishes;
        "channel_acks_uncommitted" "Acks in a transaction" |it| it.uncommitted_acks;
        "consumer_prefetch" "Prefetch of each new consumer" |it| it.prefetch.into();
        "channel_prefetch" "Prefetch of the whole channel" |it| it.global_prefetch.into();
    }
    "channel_exchange_metrics" {
        "channel_messages_published_total" "Messages published" |it| it.counters[Counter::Publish];
        "channel_messages_confirmed_total" "Publishes confirmed" |it| it.counters[Counter::Confirm];
        "channel_messages_unroutable_returned_total" "Publishes returned for want of a queue"
            |it| it.counters[Counter::ReturnUnroutable];
        "channel_messages_unroutable_dropped_total" "Publishes dropped for want of a queue"
            |it| it.counters[Counter::DropUnroutable];
    }
    "channel_queue_metrics" {
        "channel_get_ack_total" "Gets to be acked" |it| it.counters[Counter::Get];
        "channel_get_total" "Gets with no ack" |it| it.counters[Counter::GetNoAck];
        "channel_get_empty_total" "Gets that found nothing" |it| it.counters[Counter::GetEmpty];
        "channel_messages_delivered_ack_total" "Deliveries to be acked"
            |it| it.counters[Counter::Deliver];
        "channel_messages_delivered_total" "Deliveries with no ack"
            |it| it.counters[Counter::DeliverNoAck];
        "channel_messages_redelivered_total" "Deliveries flagged as repeats"
            |it| it.counters[Counter::Redeliver];
        "channel_messages_acked_total" "Messages acked" |it| it.counters[Counter::Ack];
    }
};
