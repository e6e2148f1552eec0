//! Every field in which the two brokers may differ, and why. All else must be equal.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tolerance {
    /// Both brokers have the field, with the same type.
    Volatile,
    /// Either broker may lack the field.
    Fleeting,
    /// lebre leaves the field out.
    Absent,
    /// RabbitMQ leaves the field out.
    Added,
    /// On both brokers the field is zero, false, empty, null or left out, or else it is equal.
    Blank,
    /// A list with the same items in any order.
    Unordered,
    /// A list of which only the first item is compared.
    Newest,
}

use Tolerance::{Absent, Added, Blank, Fleeting, Newest, Unordered, Volatile};

/// Where it holds, and for which fields, both as lists of words.
///
/// A place is a part of the request's `/path?query`, or the `:type` of a queue; none means
/// everywhere. A field is the end of a dotted path, and takes its `_details` with it.
type Allowance = (Tolerance, &'static str, &'static str);

#[rustfmt::skip]
const VOLATILE: &[Allowance] = &[
    // Clocks, and what is derived from them.
    (Volatile, "", ".rate .avg .avg_rate .timestamp .connected_at .uptime"),
    (Fleeting, "/queues", ".idle_since"),
    // lebre's history begins when it starts, and RabbitMQ pads its own with zeros.
    (Newest, "", ".samples"),
    // The process and its sockets.
    (Volatile, "", ".port .peer_port .os_pid .db_dir"),
    (Volatile, "/nodes", ".mem_used .mem_limit .disk_free .fd_used .fd_total"),
    (Volatile, "/queues /memory", ".memory"),
    (Volatile, "/port-listener", ".ports"),
    // The brokers' greetings differ in length.
    (Volatile, "", ".send_oct"),
    // Counted since the start, and RabbitMQ has served other tests.
    (Volatile, "/overview /nodes", ".connection_created .connection_closed .channel_created
        .channel_closed .queue_declared .queue_created .queue_deleted"),
    (Volatile, "/auth/attempts", ".auth_attempts .auth_attempts_failed .auth_attempts_succeeded"),
    // The product's name and version.
    (Volatile, "", ".product_name .product_version .rabbit_version .rabbitmq_version
        .management_version .exchange_types.description .auth_mechanisms.description
        .contexts.description"),
    // RabbitMQ lists these as they lie in its tables.
    (Unordered, "/definitions", ".users .vhosts .permissions .topic_permissions .parameters
        .global_parameters .policies .queues .exchanges .bindings"),
    (Unordered, "/parameters /consumers /channels /auth/attempts", "."),
    (Unordered, "", ".consumer_details .exchange_types .auth_mechanisms"),
];

#[rustfmt::skip]
const ERLANG_ONLY: &[Allowance] = &[
    // Figures of Erlang's virtual machine.
    (Absent, "", ".garbage_collection .reductions"),
    (Absent, "/nodes", ".context_switches .gc_num .gc_bytes_reclaimed .net_ticktime
        .metrics_gc_queue_length .proc_used_details .sockets_used_details"),
    // Tools fail without these, so lebre has them as zero or empty.
    (Volatile, "/overview /nodes", ".erlang_version .erlang_full_version .crypto_lib_version
        .proc_total .proc_used .run_queue .applications .enabled_plugins"),
    (Absent, "/overview", ".backlog .exit_on_close .linger .nodelay .cowboy_opts .socket_opts.ip
        .socket_opts.port"),
    (Absent, "/overview /nodes", ".contexts.cowboy_opts .contexts.ssl_opts"),
    // RabbitMQ's stores.
    (Absent, "/nodes", ".io_read_count .io_read_bytes .io_read_avg_time .io_write_count
        .io_write_bytes .io_write_avg_time .io_sync_count .io_sync_avg_time .io_seek_count
        .io_seek_avg_time .io_reopen_count .mnesia_ram_tx_count .mnesia_disk_tx_count
        .msg_store_read_count .msg_store_write_count .queue_index_read_count
        .queue_index_write_count .ra_open_file_metrics"),
    (Absent, "/queues", ".storage_version .open_files .segments .readers .messages_ram
        .messages_ready_ram .messages_unacknowledged_ram .message_bytes_ram .messages_paged_out
        .message_bytes_paged_out"),
    (Absent, "/channels", ".cached_segments .pending_raft_commands"),
    // lebre's priorities are strict, and a requeued message regains its place.
    (Absent, ":quorum", ".messages_ready_high .messages_ready_normal .messages_ready_returned"),
];

/// Fields that would mean something on lebre too, but that lebre does not give.
#[rustfmt::skip]
const NOT_REPORTED: &[Allowance] = &[
    (Absent, "/queues", ".consumer_capacity .consumer_utilisation .head_message_timestamp
        .publishers"),
    (Absent, "/channels", ".idle_since"),
    (Absent, "/connections", ".recv_cnt .send_cnt"),
    (Absent, "/exchanges", ".user_who_performed_action"),
    (Absent, "/overview", ".disk_reads .disk_writes"),
    (Absent, "/nodes", ".config_files .log_files"),
];

#[rustfmt::skip]
const DELIBERATE: &[Allowance] = &[
    (Added, "", ".lebre_version .paused"),
    // lebre counts what it drops, and what waits for a retry.
    (Added, "/queues /exchanges /overview", ".messages_dropped .messages_dropped_by_reason"),
    (Blank, "/queues", ".messages_delayed .message_bytes_delayed"),
    // lebre says why a policy that matches a queue is not its policy.
    (Added, "/queues", ".skipped_policies"),
    // lebre keeps more of the disk free, for compactions.
    (Volatile, "/nodes", ".disk_free_limit"),
    // The default of 20 holds only where a queue dead-letters.
    (Absent, ":quorum", ".delivery_limit"),
    // One engine gives every type of queue the same figures.
    (Added, ":stream", ".message_bytes .message_bytes_ready .message_bytes_unacknowledged
        .message_bytes_persistent .messages_persistent"),
    (Blank, "/queues", ".messages_dlx .message_bytes_dlx .exclusive_consumer_tag
        .single_active_consumer_tag"),
    // RabbitMQ 4 no longer reports a global prefetch.
    (Blank, "/channels", ".global_prefetch_count"),
    // lebre also tells how many of the unacked messages are those of queues.
    (Added, "/channels", ".messages_held"),
    // RabbitMQ has no counter until something is counted.
    (Blank, "/queues", ".publish .ack .deliver .deliver_no_ack .deliver_get .get .get_no_ack
        .get_empty .redeliver"),
    (Blank, "/vhosts", ".recv_oct .send_oct"),
    // RabbitMQ says "none" in several ways, by route and by type of queue.
    (Blank, "/connections", ".peer_cert_issuer .peer_cert_subject .peer_cert_validity .ssl_cipher
        .ssl_hash .ssl_key_exchange .ssl_protocol"),
    (Blank, "disable_stats", ".policy .operator_policy"),
    (Blank, "/definitions", ".protected_from_deletion"),
    // RabbitMQ gives these elsewhere, and lebre here too.
    (Added, "/queues", ".owner_pid_details"),
    (Added, "/overview", ".object_totals.consumers"),
];

/// Items that only one of the brokers has: the end of the list's path, and the item's name.
pub const ONE_SIDED_ITEMS: [(&str, &str); 5] = [
    (".exchange_types", "x-delayed-message"),
    (".auth_mechanisms", "EXTERNAL"),
    (".auth_mechanisms", "RABBIT-CR-DEMO"),
    (".listeners", "clustering"),
    (".protocols", "clustering"),
];

/// `field` is empty for the answer as a whole, which the lists call `.`.
pub fn tolerances(place: &str, field: &str) -> Vec<Tolerance> {
    let field = if field.is_empty() { "." } else { field };
    let figure = field.strip_suffix("_details").unwrap_or(field);
    let applies = |(_, places, fields): &&Allowance| {
        (places.is_empty() || places.split_whitespace().any(|part| place.contains(part)))
            && fields.split_whitespace().any(|end| field.ends_with(end) || figure.ends_with(end))
    };
    let all = [VOLATILE, ERLANG_ONLY, NOT_REPORTED, DELIBERATE].into_iter().flatten();
    all.filter(applies).map(|allowance| allowance.0).collect()
}
