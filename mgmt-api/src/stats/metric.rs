//! What has a rate and a history, under RabbitMQ's names, and how it is read from the broker.

use lebre_engine::status::{Churn, Counter, Counters, ExchangeTraffic, QueueStatus, Resources};

/// Metrics whose samples are asked for by the same pair of parameters.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Lengths,
    Messages,
    Data,
    Node,
    Churn,
}

impl Family {
    pub(crate) const ALL: [Self; 5] =
        [Self::Lengths, Self::Messages, Self::Data, Self::Node, Self::Churn];

    /// The prefix of the query parameters that end in `_age` and `_incr`.
    pub(crate) fn parameter(self) -> &'static str {
        match self {
            Self::Lengths => "lengths",
            Self::Messages => "msg_rates",
            Self::Data => "data_rates",
            Self::Node | Self::Churn => "node_stats",
        }
    }

    pub(crate) fn only_rises(self) -> bool {
        !matches!(self, Self::Lengths | Self::Node)
    }
}

macro_rules! metrics {
    ($($family:ident { $($metric:ident $name:literal),* $(,)? })*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Metric { $($($metric,)*)* }

        impl Metric {
            /// The names of the fields for the metric's value and for its rate.
            pub fn names(self) -> (&'static str, &'static str) {
                match self { $($(Self::$metric => ($name, concat!($name, "_details")),)*)* }
            }

            pub fn family(self) -> Family {
                match self { $($(Self::$metric)|* => Family::$family,)* }
            }
        }
    };
}

metrics! {
    Lengths { Messages "messages", Ready "messages_ready", Unacked "messages_unacknowledged" }
    Messages {
        Publish "publish",
        Confirm "confirm",
        ReturnUnroutable "return_unroutable",
        DropUnroutable "drop_unroutable",
        Deliver "deliver",
        DeliverNoAck "deliver_no_ack",
        Get "get",
        GetNoAck "get_no_ack",
        GetEmpty "get_empty",
        DeliverGet "deliver_get",
        Redeliver "redeliver",
        Ack "ack",
        PublishIn "publish_in",
        PublishOut "publish_out",
    }
    Data { Received "recv_oct", Sent "send_oct" }
    Node { MemoryUsed "mem_used", FilesOpen "fd_used", DiskFree "disk_free" }
    Churn {
        ConnectionCreated "connection_created",
        ConnectionClosed "connection_closed",
        ChannelCreated "channel_created",
        ChannelClosed "channel_closed",
        QueueDeclared "queue_declared",
        QueueCreated "queue_created",
        QueueDeleted "queue_deleted",
    }
}

pub type Reading = (Metric, u64);

/// `total` also has the delayed messages and the dead letters.
pub fn lengths(total: u64, ready: u64, unacked: u64) -> [Reading; 3] {
    [(Metric::Messages, total), (Metric::Ready, ready), (Metric::Unacked, unacked)]
}

pub fn queue_lengths(status: &QueueStatus) -> [Reading; 3] {
    lengths(status.total().count, status.ready.count, status.unacked.count)
}

/// The counts of the messages that pass through a queue.
pub fn queue_messages(counters: &Counters) -> [Reading; 9] {
    [
        (Metric::Publish, counters[Counter::Publish]),
        (Metric::Deliver, counters[Counter::Deliver]),
        (Metric::DeliverNoAck, counters[Counter::DeliverNoAck]),
        (Metric::Get, counters[Counter::Get]),
        (Metric::GetNoAck, counters[Counter::GetNoAck]),
        (Metric::GetEmpty, counters[Counter::GetEmpty]),
        (Metric::DeliverGet, counters.delivered()),
        (Metric::Redeliver, counters[Counter::Redeliver]),
        (Metric::Ack, counters[Counter::Ack]),
    ]
}

/// The counts of the messages that pass through one channel, or through many.
pub fn messages(counters: &Counters) -> impl Iterator<Item = Reading> + Clone + use<> {
    queue_messages(counters).into_iter().chain([
        (Metric::Confirm, counters[Counter::Confirm]),
        (Metric::ReturnUnroutable, counters[Counter::ReturnUnroutable]),
        (Metric::DropUnroutable, counters[Counter::DropUnroutable]),
    ])
}

pub fn exchange_messages(traffic: ExchangeTraffic) -> [Reading; 2] {
    [(Metric::PublishIn, traffic.published), (Metric::PublishOut, traffic.routed)]
}

pub fn data(received_bytes: u64, sent_bytes: u64) -> [Reading; 2] {
    [(Metric::Received, received_bytes), (Metric::Sent, sent_bytes)]
}

pub fn resources(resources: &Resources) -> [Reading; 3] {
    [
        (Metric::MemoryUsed, resources.memory_used),
        (Metric::FilesOpen, resources.open_files),
        (Metric::DiskFree, resources.disk_free),
    ]
}

pub fn churn(churn: &Churn) -> [Reading; 7] {
    [
        (Metric::ConnectionCreated, churn.connections_opened),
        (Metric::ConnectionClosed, churn.connections_closed),
        (Metric::ChannelCreated, churn.channels_opened),
        (Metric::ChannelClosed, churn.channels_closed),
        (Metric::QueueDeclared, churn.queues_declared),
        (Metric::QueueCreated, churn.queues_created),
        (Metric::QueueDeleted, churn.queues_deleted),
    ]
}
