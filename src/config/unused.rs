//! RabbitMQ's keys that lebre does not act on, and whether it may start in spite of them.
//!
//! A key is passed over only if it means nothing outside RabbitMQ's own runtime and storage, or
//! tunes something that is not turned on. Whatever turns such a thing on is refused.
//!
//! In a pattern, `*` stands for one word of the key, and `**` for all the rest.

#[derive(Clone, Copy)]
pub enum Treatment {
    Irrelevant,
    Refused(&'static str),
}

const ERLANG: &str = "
    background_gc_enabled background_gc_target_interval classic_queue.default_version
    collect_statistics collect_statistics_interval credentials_obfuscation.** default_worker_pool_size
    delegate_count deprecated_features.permit.* distributed_cookie distribution.** erlang.**
    hipe_compile link_max_per_session memory_monitor_interval
    message_store_shutdown_timeout metadata_store.** mirroring_sync_batch_size
    mirroring_sync_max_throughput mnesia_table_loading_retry_limit
    mnesia_table_loading_retry_timeout net_ticktime nodename num_acceptors.ssl
    num_acceptors.tcp queue_index_embed_msgs_below raft.**
    session_max_per_connection socket_writer.gc_threshold ssl_allow_poodle_attack sysmon_handler.**
    vhost_restart_strategy vm_memory_calculation_strategy vm_memory_high_watermark_paging_ratio

    tcp_listen_options tcp_listen_options.buffer tcp_listen_options.delay_send
    tcp_listen_options.exit_on_close tcp_listen_options.fd
    tcp_listen_options.high_msgq_watermark tcp_listen_options.high_watermark
    tcp_listen_options.low_msgq_watermark
    tcp_listen_options.low_watermark tcp_listen_options.port
    tcp_listen_options.send_timeout tcp_listen_options.send_timeout_close

    log.console.color_esc_seqs.* log.console.use_colors log.error_logger_format_depth
    log.federation.** log.mirroring.** log.queue.level log.ra.** log.summarize_process_state
    log.upgrade.**

    management.db_cache_multiplier management.delegate_count management.disable_stats
    management.enable_queue_totals management.listener.server.* management.rates_mode
    management.sample_retention_policies.** management_agent.disable_metrics_collector
    management.restrictions.quorum_queue_replica_operations.disabled";

/// lebre has its own ways to form a cluster, place leaders and keep the number of copies.
const CLUSTERING: &str = "
    cluster_formation.** cluster_keepalive_interval cluster_partition_handling
    cluster_partition_handling.** queue_leader_locator queue_master_locator quorum_queue.**";

/// The login backends among them do nothing unless `auth_backends` names them, which is refused.
/// So are the listeners of other protocols.
const PLUGINS: &str = "
    amqp1_0.** auth_cache.** auth_http.** auth_ldap.** auth_oauth2.** aws.** event_exchange.**
    federation.** mqtt.** shovel.** stomp.** stream.** tracing.** web_mqtt.** web_stomp.**

    management.oauth_authorization_endpoint_params.*
    management.oauth_client_id management.oauth_client_secret management.oauth_disable_basic_auth
    management.oauth_initiated_logon_type management.oauth_metadata_url
    management.oauth_provider_url management.oauth_resource_servers.**
    management.oauth_response_type management.oauth_scopes management.oauth_token_endpoint_params.*
    management.require_auth_for_api_reference definitions.hashing.algorithm definitions.https.url
    definitions.tls.**";

/// These keys only tune a feature whose main key is refused.
const DETAILS_OF_REFUSED: &str = "
    log.exchange.** log.journald.** log.syslog.** log.*.rotation.* management.cors.max_age";

/// A feature that lebre lacks: its keys, the values that leave it turned off, and advice for the
/// operator.
struct Refusal(&'static str, &'static [&'static str], &'static str);

const PROTECTIONS: &[Refusal] = &[
    Refusal(
        "auth_backends.** http_dispatch.auth_backends.**",
        &["internal", "rabbit_auth_backend_internal"],
        "lebre checks logins against its own users only; create them, and set this to internal",
    ),
    Refusal(
        "management.oauth_enabled management.disable_basic_auth",
        &["false"],
        "the HTTP API has no OAuth 2, and takes passwords only; remove this line to allow them",
    ),
    Refusal(
        "proxy_protocol",
        &["false"],
        "lebre does not read the PROXY header, so every client would have the proxy's address; \
         turn it off in the proxy, and remove this line",
    ),
    Refusal(
        "credential_validator.*",
        &["rabbit_credential_validator_accept_everything"],
        "lebre does not judge new passwords; check them where they are made, and remove this line",
    ),
    Refusal(
        "trust_store.**",
        &[],
        "lebre keeps no list of trusted client certificates; use ssl_options.cacertfile",
    ),
    Refusal(
        "management.restrictions.operator_policy_changes.disabled",
        &["false"],
        "any administrator may change operator policies; remove this line to accept that",
    ),
    Refusal(
        "management.csp.policy management.hsts.policy management.headers.*",
        &["nosniff"],
        "lebre does not let these headers be set; add them in a proxy, and remove this line",
    ),
    Refusal(
        "prometheus.authentication.enabled",
        &["false"],
        "the Prometheus port asks for no password; use prometheus.ssl with verify = verify_peer",
    ),
];

const MISSING_FEATURES: &[Refusal] = &[
    Refusal(
        "mqtt.listeners.** stomp.listeners.** stream.listeners.** web_mqtt.tcp.listener web_mqtt.tcp.port
         web_mqtt.ssl.listener web_mqtt.ssl.port web_stomp.port web_stomp.tcp.listener web_stomp.tcp.port
         web_stomp.ssl.listener web_stomp.ssl.port",
        &["none"],
        "lebre speaks only AMQP 0-9-1, so nothing would listen here; remove this line if no client needs it",
    ),
    Refusal(
        "queue_types.*.enabled exchange_types.local_random.enabled
         deprecated_features.permit.transient_nonexcl_queues deprecated_features.permit.global_qos
         deprecated_features.permit.queue_master_locator",
        &["true"],
        "lebre cannot turn this off; remove this line to allow it",
    ),
    Refusal(
        "message_interceptors.**",
        &[],
        "lebre adds no timestamp or header to a message; set them in the publishers, and remove this line",
    ),
    Refusal(
        "runtime_parameters.limits.*",
        &[],
        "lebre does not limit how many parameters there are; remove this line to accept that",
    ),
    Refusal("reverse_dns_lookups", &["false"], "lebre shows clients by their addresses; remove this line"),
    Refusal(
        "product.name product.version motd_file",
        &[],
        "lebre's name and greeting cannot be set; remove this line",
    ),
    Refusal(
        "tcp_listen_options.dontroute tcp_listen_options.priority tcp_listen_options.tos",
        &["false", "0"],
        "lebre does not set this socket option; use the firewall or the routing table, and remove this line",
    ),
    Refusal(
        "log.syslog log.journald log.exchange",
        &["false"],
        "lebre logs only to the console, which systemd puts in the journal, and to a file; remove this line",
    ),
    Refusal(
        "log.*.file",
        &["false"],
        "lebre writes all categories to one log; use log.file, and remove this line",
    ),
    Refusal(
        "log.file.rotation.date log.file.rotation.compress log.default.rotation.date log.default.rotation.compress",
        &["false", "", "\"\""],
        "lebre rotates by size only, and does not compress; use log.file.rotation.size or logrotate, and remove this line",
    ),
    Refusal(
        "log.console.formatter.** log.file.formatter.**",
        &["on", "true"],
        "the layout of lebre's log lines cannot be set; remove this line",
    ),
    Refusal(
        "management.http_log_dir",
        &[],
        "lebre keeps no access log, and logs each write to the API in its own; remove this line",
    ),
    Refusal(
        "management.cors.allow_origins management.cors.allow_origins.*",
        &["none"],
        "pages of other origins cannot call lebre's API; serve both through one proxy, and remove this line",
    ),
    Refusal("prometheus.path", &["/metrics"], "the metrics are at /metrics; scrape that, and remove this line"),
    Refusal(
        "prometheus.filter_aggregated_queue_metrics_pattern management_agent.filter_aggregated_queue_metrics_pattern",
        &[],
        "lebre's totals count every queue; remove this line",
    ),
];

/// Lists every pattern, with its treatment and the values that make a refused key harmless. The
/// first pattern that matches a key decides.
pub fn patterns() -> impl Iterator<Item = (&'static str, Treatment, &'static [&'static str])> {
    let refusals = PROTECTIONS.iter().chain(MISSING_FEATURES);
    let refused =
        refusals.map(|Refusal(keys, harmless, why)| (*keys, Treatment::Refused(why), *harmless));
    let irrelevant = [ERLANG, CLUSTERING, PLUGINS, DETAILS_OF_REFUSED]
        .map(|keys| (keys, Treatment::Irrelevant, &[][..]));
    refused.chain(irrelevant).flat_map(|(keys, treatment, harmless)| {
        keys.split_whitespace().map(move |key| (key, treatment, harmless))
    })
}

/// Returns `None` for a key that RabbitMQ does not have either.
pub fn classify(key: &str, value: &str) -> Option<Treatment> {
    let key = key.replace("\\.", "_");
    let (_, treatment, harmless) = patterns().find(|(pattern, ..)| fill(pattern, &key) == key)?;
    Some(if harmless.contains(&value) { Treatment::Irrelevant } else { treatment })
}

/// The pattern, with the words of `key` in place of its stars.
pub fn fill(pattern: &str, key: &str) -> String {
    let words = pattern.split('.').enumerate().map(|(index, word)| match word {
        "*" => key.split('.').nth(index).unwrap_or("NAME"),
        "**" => key.splitn(index + 1, '.').nth(index).unwrap_or("NAME"),
        word => word,
    });
    words.collect::<Vec<_>>().join(".")
}
