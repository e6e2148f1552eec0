use std::fs;

use lebre_engine::Mechanism;

use super::*;
use crate::logging::Destination;

/// Any readable file will do until it is loaded.
const TLS: &str = "listeners.ssl.1 = 127.0.0.1:5671\nssl_options.certfile = Cargo.toml\n";

fn load_files(files: &[(&str, &[u8])], mut flags: Flags, env: &[(&str, &str)]) -> Result<Config> {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    flags.config = vec![folder.path().join(files[0].0)];
    Config::load_in(&flags, &|name| {
        env.iter().find(|pair| pair.0 == name).map(|pair| pair.1.into())
    })
}

fn try_load(text: impl AsRef<[u8]>) -> Result<Config> {
    load_files(&[("a.conf", text.as_ref())], Flags::default(), &[])
}

#[track_caller]
fn load(text: impl AsRef<[u8]>) -> Config {
    try_load(text).unwrap()
}

#[track_caller]
fn refusal(text: impl AsRef<[u8]>) -> String {
    format!("{:#}", try_load(text).err().expect("it is refused"))
}

fn urls(config: &Config) -> Vec<String> {
    config.listeners.iter().map(|listener| listener.url(listener.address)).collect()
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = "heartbeat = 30\ncluster_name = 'São # Paulo'\ndisk_free_limit.absolute = 2GB\n";
    let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let forms: [Vec<u8>; _] = [
        format!("\u{feff}{clean}").into(),
        clean.replace('\n', "\r\n").into(),
        clean.replace('\n', "\r").into(),
        clean.replace(" = ", "=").trim_end().into(),
        clean.replace(" = ", "\t=\u{a0} ").replace('\n', " \t\n\n  ").into(),
        clean.replace('\n', "  # note\n\u{feff}").replace("2GB", "2 gb").into(),
        [b"# n\xe3o\n", clean.as_bytes()].concat(),
        utf16,
    ];
    for form in forms {
        let config = load(&form);
        assert_eq!(config.broker.tuning.heartbeat_seconds, 30);
        assert_eq!(config.cluster_name.as_deref(), Some("São # Paulo"));
        assert_eq!(config.thresholds.disk_free, Threshold::Bytes(2_000_000_000));
        assert_eq!(config.notes.warnings, [""; 0]);
    }
}

#[test]
fn a_refusal_names_the_line_and_what_to_do() {
    let cases = [
        ("heartbeet = 30", "heartbeet: no such key; did you mean heartbeat?"),
        ("HEARTBEAT = 30", "did you mean heartbeat?"),
        ("listener.tcp.default = 1", "did you mean listeners.tcp.default?"),
        ("ssl_options.verfy = verify_peer", "did you mean ssl_options.verify?"),
        ("auth_backend.1 = ldap", "did you mean auth_backends.1?"),
        ("zzzzzz = 1", "docs/configuration.md"),
        ("heartbeat = 65536", "from 0 to 65535"),
        ("heartbeat = \"30\"", "double quotes are part of the value"),
        ("heartbeat: 30", "expected `key = value`"),
        ("heartbeat =", "the value is missing"),
        ("[{rabbit, []}].", "Erlang terms"),
        ("listeners.tcp = 5672", "listeners.tcp.default"),
        ("vm_memory_high_watermark.relative = 0,6", "from 0 to 1"),
        ("vm_memory_high_watermark.relative = NaN", "from 0 to 1"),
        ("disk_free_limit.absolute = 1.5GB", "such as 1500MB"),
        ("disk_free_limit.absolute = 99999999999PB", "such as 1500MB"),
        ("default_user = $(NOBODY)", "$(NOBODY) is neither"),
        ("include a.conf", "includes itself"),
        ("include missing.conf", "cannot read"),
        ("load_definitions = missing.json", "cannot read it"),
        ("listeners.ssl.default = 5671", "needs ssl_options.certfile"),
        ("management.ssl.port = 15671", "needs management.ssl.certfile"),
        ("management.listener.ssl = true", "needs management.listener.ssl_opts.certfile"),
    ];
    for (line, advice) in cases {
        let message = refusal(format!("# first\n{line}\n"));
        assert!(message.contains("a.conf:2: ") && message.contains(advice), "{line}: {message}");
    }
    assert_eq!(refusal("heartbeat = x\nchannel_max = y\nhartbeat = 1").lines().count(), 3);
    assert!(refusal(vec![b'#'; 2 << 20]).contains("larger than 1 MiB"));
}

#[test]
fn a_protection_that_lebre_cannot_give_stops_the_start() {
    let cases = [
        ("auth_backends.1", "ldap", Some("internal")),
        ("auth_backends.2.authz", "http", Some("rabbit_auth_backend_internal")),
        ("http_dispatch.auth_backends.1", "oauth2", Some("internal")),
        ("management.oauth_enabled", "true", Some("false")),
        ("proxy_protocol", "true", Some("false")),
        ("ssl_options.crl_check", "best_effort", Some("false")),
        ("ssl_options.versions.1", "tlsv1.1", Some("tlsv1.3")),
        ("ssl_options.ciphers.1", "DHE-RSA-AES256-SHA", Some("ECDHE-RSA-AES256-GCM-SHA384")),
        ("ssl_options.verify", "verify_peer", Some("verify_none")),
        ("ssl_options.fail_if_no_peer_cert", "true", Some("false")),
        ("definitions.import_backend", "https", Some("local_filesystem")),
        ("ssl_options.psk_identity", "x", None),
        ("credential_validator.min_length", "30", None),
        ("trust_store.directory", "trusted", None),
    ];
    for (key, asked, harmless) in cases {
        let message = refusal(format!("{TLS}{key} = {asked}"));
        assert!(message.contains(&format!("a.conf:3: {key}: ")), "{message}");
        assert!(!message.contains("no such key"), "{message}");
        if let Some(value) = harmless {
            load(format!("{TLS}{key} = {value}"));
        }
    }
}

#[test]
fn a_setting_that_lebre_cannot_honour_stops_the_start() {
    let cases = [
        ("raft.data_dir", "/mnt/fast", Some("/var/lebre/quorum")),
        ("stream.data_dir", "/var/lebre-streams", Some("/var/lebre")),
        ("mqtt.listeners.tcp.default", "1883", None),
        ("stomp.listeners.tcp", "61613", Some("none")),
        ("queue_types.stream.enabled", "false", Some("true")),
        ("deprecated_features.permit.global_qos", "false", Some("true")),
        ("message_interceptors.incoming.set_header_timestamp.overwrite", "false", None),
        ("log.syslog", "true", Some("false")),
        ("log.connection.file", "connections.log", Some("false")),
        ("log.file.rotation.date", "$D0", None),
        ("log.file.formatter.json.field_map", "time:ts", None),
        ("management.cors.allow_origins.1", "*", None),
        ("prometheus.path", "/stats", Some("/metrics")),
    ];
    let base = "data_dir = /var/lebre\nlog.file = a.log\n";
    for (key, asked, harmless) in cases {
        let message = refusal(format!("{base}{key} = {asked}"));
        assert!(
            message.contains(&format!("a.conf:3: {key}: ")) && message.contains("remove this line"),
            "{message}"
        );
        if let Some(value) = harmless {
            load(format!("{base}{key} = {value}"));
        }
    }
    load("log.file.rotation.date = $D0\nlog.syslog.level = info\nmqtt.vhost = v");
}

#[test]
fn a_default_that_no_vhost_could_get_stops_the_start() {
    let cases = [
        ("default_policies.operator.a.expires = 1000", "with a unit"),
        ("default_policies.operator.a.expires = 0s", "not a valid value for expires"),
        ("default_policies.operator.a.vhost_pattern = ^a", "no policy provided"),
        (
            "default_policies.operator.a.max_lenght = 1",
            "did you mean default_policies.operator.a.max_length?",
        ),
        ("default_limits.vhosts.a.pattern = (", "not a valid regular expression"),
        ("default_limits.vhosts.a.max_queues = 0", "from 1 to"),
        ("default_users.a.read = *", "not a valid regular expression"),
    ];
    for (line, advice) in cases {
        let message = refusal(line);
        assert!(message.contains("a.conf:1: ") && message.contains(advice), "{line}: {message}");
    }
}

#[test]
fn the_size_of_quorum_queues_raises_the_number_of_copies_and_never_lowers_it() {
    let file = |more: &str| {
        format!(
            "node_name = a\ncluster.peers = a=127.0.0.1:1\ncluster.secret_file = s\nquorum_queue.initial_cluster_size = {more}"
        )
    };
    let replicas = |more| load(file(more)).cluster.unwrap().replicas;
    assert_eq!(["1", "5", "5\ncluster.replicas = 7"].map(replicas), [3, 5, 7]);
    assert!(refusal(file("5\ncluster.replicas = 3")).contains("more copies than cluster.replicas"));
}

#[test]
fn no_message_repeats_a_secret() {
    let lines = [
        "default_pas = hunter2",
        "default_pass hunter2",
        "default_pass = 'hunter2' hunter2",
        "default_pass = a$(hunter2)",
        "default_pass = encrypted:hunter2",
        "ssl_options.key.RSAPrivateKey = hunter2",
        "heartbeat = hunter2",
        "default_users.a.password = encrypted:hunter2",
    ];
    for line in lines {
        assert!(!refusal(line).contains("hunter2"), "{line}");
    }
    let notes = load("default_pass = hunter2#hunter2\nssl_options.password = hunter2").notes;
    assert!(notes.warnings[0].contains("ends at its #"));
    assert!(!format!("{notes:?}").contains("hunter2"));
}

#[test]
fn flags_beat_the_environment_which_beats_the_files() {
    let main = "default_user = a\ndefault_vhost = v\ndata_dir = d\nmax_message_size = 5\n\
        listeners.tcp.a = 1\nlisteners.tcp.b = 2\nheartbeat = 1\ninclude more/*.conf\n\
        default_pass = $(< secret)\ncluster_name = $(default_vhost)-$(ZONE)";
    let files: [(_, &[u8]); _] = [
        ("main.conf", main.as_bytes()),
        ("more/20.conf", b"heartbeat = 20"),
        ("more/10.conf", b"heartbeat = 10\nchannel_max = 7"),
        ("secret", b"p#$(w)\r\n"),
    ];
    let amqp = Some("127.0.0.1:9".parse().unwrap());
    let flags = Flags { max_message_size: Some(6), amqp, ..Flags::default() };
    let env = [("RABBITMQ_DEFAULT_USER", "b"), ("RABBITMQ_DEFAULT_VHOST", ""), ("ZONE", "z")];
    let config = load_files(&files, flags, &env).unwrap();

    assert_eq!(urls(&config), ["amqp://127.0.0.1:9", "http://127.0.0.1:15672"]);
    assert_eq!((config.data_dir, config.cluster_name), ("d".into(), Some("v-z".into())));
    let Options { seed, tuning, limits, .. } = config.broker;
    let seed = seed.unwrap();
    assert_eq!((&*seed.user, &*seed.password, &*seed.vhost), ("b", "p#$(w)", "v"));
    assert_eq!((tuning.heartbeat_seconds, tuning.channel_max), (20, 7));
    assert_eq!(limits.max_message_bytes, 6);
}

#[test]
fn listeners_stay_on_loopback_until_the_file_names_them() {
    let cases = [
        ("", "amqp://127.0.0.1:5672 http://127.0.0.1:15672"),
        ("listeners.tcp.default = 5672", "amqp://*:5672 http://127.0.0.1:15672"),
        ("management.tcp.port = 80", "amqp://127.0.0.1:5672 http://*:80"),
        ("listeners.tcp.a = ::1:1\nmanagement.tcp.ip = ::1", "amqp://[::1]:1 http://[::1]:15672"),
        (
            "listeners.tcp = none\nprometheus.tcp.port = 9",
            "http://127.0.0.1:15672 http://*:9/metrics",
        ),
        (
            "management.ssl.port = 443\nmanagement.ssl.certfile = Cargo.toml",
            "amqp://127.0.0.1:5672 https://*:443",
        ),
        (TLS, "amqp://127.0.0.1:5672 amqps://127.0.0.1:5671 http://127.0.0.1:15672"),
    ];
    for (text, expected) in cases {
        assert_eq!(urls(&load(text)).join(" "), expected);
    }
}

#[test]
fn peers_stop_a_node_that_other_machines_can_reach() {
    let exposed = "listeners.tcp.default = 5672\n";
    let listed = "cluster_formation.classic_config.nodes.1 = one@a\n";
    let discovered = "cluster_formation.peer_discovery_backend = k8s\n";
    for peers in [listed, discovered] {
        assert!(refusal([exposed, peers].concat()).contains("forms no cluster"));
        assert!(load(peers).notes.warnings[0].contains("ALONE"));
    }
    load([exposed, listed, "node_name = one@a"].concat());
    load([exposed, discovered, "cluster_formation.target_cluster_size_hint = 1"].concat());
}

#[test]
fn guest_leaves_loopback_only_when_told() {
    let restricted = |text| load(text).broker.login.loopback_users.join(" ");
    assert_eq!(restricted("loopback_users.app = false"), "guest");
    assert_eq!(restricted("loopback_users.a\\.b = true"), "guest a.b");
    assert_eq!(restricted("loopback_users.guest = false"), "");
    assert_eq!(restricted("loopback_users = none"), "");
}

#[test]
fn a_guest_that_the_file_has_replaced_in_vain_stops_the_start() {
    let (first_start, _) = load("").broker.initial_catalog().unwrap();
    let starts = |text: &str| {
        let config = load(format!("listeners.tcp.1 = 5672\n{text}"));
        super::check_guest(&first_start, &config.broker, &config.listeners).is_ok()
    };
    assert!(starts("loopback_users = none"));
    assert!(starts("default_pass = secret"));
    assert!(!starts("loopback_users = none\ndefault_pass = secret"));
    assert!(!starts("loopback_users = none\ndefault_user = app"));
}

#[test]
fn mechanisms_are_offered_in_the_order_of_their_numbers() {
    let config = load("auth_mechanisms.10 = PLAIN\nauth_mechanisms.2 = AMQPLAIN");
    assert_eq!(config.broker.login.mechanisms, [Mechanism::AmqPlain, Mechanism::Plain]);
}

#[test]
fn the_console_stands_in_for_rabbitmqs_default_file() {
    let outputs = |text| {
        let outputs = load(text).log.outputs.into_iter();
        let shown = outputs.map(|output| match output.destination {
            Destination::File(path, _) => format!("{} {}", path.display(), output.level),
            stream => format!("{stream:?} {}", output.level),
        });
        shown.collect::<Vec<_>>().join(", ")
    };
    assert_eq!(outputs("log.console = false"), "Stderr info");
    assert_eq!(outputs("log.file.level = debug"), "Stderr debug");
    assert_eq!(outputs("log.dir = logs\nlog.file.level = error"), "logs/lebre.log error");
    assert_eq!(outputs("log.file = a.log\nlog.console = true"), "a.log info, Stderr info");
}
