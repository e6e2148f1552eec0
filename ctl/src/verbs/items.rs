//! The info items that each listing can show, and the API's fields behind them. An item that only
//! an Erlang node has is accepted, and is empty.

use crate::failure::{Code, Outcome};
use crate::request::Request;
use crate::table::Column;
use crate::terms::Form;

#[derive(clap::Args)]
pub struct Items {
    /// The columns to show, in order.
    #[arg(value_name = "ITEM", value_delimiter = ',')]
    pub names: Vec<String>,
}

pub struct ItemSet {
    default: &'static str,
    /// The items that have the same name and form as in the API, with spaces between.
    plain: &'static str,
    others: &'static [Column],
}

const ARGUMENTS: Column = Column::new("arguments", "arguments", Form::Arguments);
const DROPPED_BY_REASON: Column =
    Column::new("messages_dropped_by_reason", "messages_dropped_by_reason", Form::Pairs);
const PID: Column = Column::new("pid", "name", Form::Pid);

pub const VHOSTS: ItemSet = ItemSet {
    default: "name",
    plain: "name description tags default_queue_type tracing protected_from_deletion",
    others: &[Column::new("cluster_state", "cluster_state", Form::Pairs)],
};

pub const QUEUES: ItemSet = ItemSet {
    default: "name messages",
    plain: "name type durable auto_delete exclusive state paused policy operator_policy messages \
        messages_ready messages_unacknowledged messages_persistent messages_ram messages_ready_ram \
        messages_unacknowledged_ram messages_dlx message_bytes message_bytes_ready \
        message_bytes_unacknowledged message_bytes_persistent message_bytes_ram message_bytes_dlx \
        head_message_timestamp disk_reads disk_writes consumers consumer_utilisation \
        consumer_capacity exclusive_consumer_pid exclusive_consumer_tag single_active_consumer_tag \
        memory delivery_limit members online slave_pids synchronised_slave_pids mirror_pids \
        synchronised_mirror_pids messages_delayed message_bytes_delayed messages_dropped",
    others: &[
        ARGUMENTS,
        DROPPED_BY_REASON,
        Column::new("effective_policy_definition", "effective_policy_definition", Form::Definition),
        Column::plain("skipped_policies"),
        Column::new("leader", "node", Form::Plain),
        Column::new("pid", "node", Form::Pid),
        Column::new("owner_pid", "owner_pid_details.name", Form::Pid),
    ],
};

pub const EXCHANGES: ItemSet = ItemSet {
    default: "name type",
    plain: "name type durable auto_delete internal policy messages_delayed \
        message_bytes_delayed messages_dropped",
    others: &[ARGUMENTS, DROPPED_BY_REASON],
};

pub const BINDINGS: ItemSet = ItemSet {
    default: "source_name source_kind destination_name destination_kind routing_key arguments",
    plain: "routing_key",
    others: &[
        Column::new("source_name", "source", Form::Plain),
        Column::new("source_kind", "source", Form::Always("exchange")),
        Column::new("destination_name", "destination", Form::Plain),
        Column::new("destination_kind", "destination_type", Form::Plain),
        ARGUMENTS,
    ],
};

pub const CONNECTIONS: ItemSet = ItemSet {
    default: "user peer_host peer_port state",
    plain: "name user vhost state port peer_port channels auth_mechanism timeout frame_max \
        channel_max connected_at user_provided_name container_id ssl ssl_protocol ssl_key_exchange \
        ssl_cipher ssl_hash peer_cert_subject peer_cert_issuer peer_cert_validity recv_oct \
        recv_cnt send_oct send_cnt send_pend",
    others: &[
        PID,
        Column::new("host", "host", Form::Address),
        Column::new("peer_host", "peer_host", Form::Address),
        Column::new("protocol", "protocol", Form::Protocol),
        Column::new("client_properties", "client_properties", Form::Arguments),
    ],
};

pub const CHANNELS: ItemSet = ItemSet {
    default: "pid user consumer_count messages_unacknowledged",
    plain: "name number user vhost transactional confirm consumer_count messages_unacknowledged \
        messages_uncommitted acks_uncommitted messages_unconfirmed prefetch_count \
        global_prefetch_count",
    others: &[PID, Column::new("connection", "connection_details.name", Form::Pid)],
};

pub const CONSUMERS: ItemSet = ItemSet {
    default: "queue_name channel_pid consumer_tag ack_required prefetch_count active arguments",
    plain: "consumer_tag ack_required prefetch_count active activity_status",
    others: &[
        Column::new("queue_name", "queue.name", Form::Plain),
        Column::new("channel_pid", "channel_details.name", Form::Pid),
        ARGUMENTS,
    ],
};

pub const FEATURE_FLAGS: ItemSet = ItemSet {
    default: "name state",
    plain: "name state stability provided_by desc doc_url",
    others: &[],
};

pub const MESSAGES: ItemSet = ItemSet {
    default: "id state routing_key payload_bytes payload_encoding payload",
    plain: "id state enqueued_at due_at redelivered exchange routing_key properties \
        payload_bytes payload_encoding payload",
    others: &[],
};

impl ItemSet {
    pub fn all(&self) -> impl Iterator<Item = Column> {
        self.plain.split(' ').map(Column::plain).chain(self.others.iter().copied())
    }

    pub fn help(&self) -> String {
        let names = self.all().map(|column| column.name).collect::<Vec<_>>().join(", ");
        format!("Items: {names}. By default: {}.", self.default.replace(' ', ", "))
    }

    pub fn choose(&self, items: &Items) -> Outcome<Vec<Column>> {
        let mut names: Vec<_> =
            items.names.iter().flat_map(|names| names.split_whitespace()).collect();
        if names.is_empty() {
            names.extend(self.default.split(' '));
        }
        let mut columns = Vec::<Column>::new();
        for name in names {
            let column = self.all().find(|column| column.name == name).ok_or_else(|| {
                let reason = format!("Info key(s) {name} are not supported");
                Code::Usage.because(reason).and(self.help())
            })?;
            if columns.iter().all(|chosen| chosen.name != name) {
                columns.push(column);
            }
        }
        Ok(columns)
    }
}

/// Asks only for the fields that will be shown, which saves the broker work.
pub fn narrowed(request: Request, columns: &[Column]) -> Request {
    let fields = columns.iter().map(|column| column.field).chain(["vhost"]);
    request.with("columns", fields.collect::<Vec<_>>().join(","))
}
