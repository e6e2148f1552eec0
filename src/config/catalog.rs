//! The keys that limit what may be declared, and say what a new vhost starts with.

use lebre_codec::TableBuilder;
use lebre_engine::auth::hash_password;
use lebre_engine::catalog::{
    ApplyTo, CatalogOptions, DeclarationRules, DefaultUser, Hashing, Limit, LimitValues, Name,
    Pattern, Permission, Policy, PolicyKind, validate_policy,
};

use super::reader::Reader;
use super::values::{self, Parsed, boolean, choice, number, or_infinity};

const APPLY_TO: &[(&str, ApplyTo)] = &[
    ("all", ApplyTo::All),
    ("queues", ApplyTo::Queues),
    ("classic_queues", ApplyTo::ClassicQueues),
    ("quorum_queues", ApplyTo::QuorumQueues),
    ("streams", ApplyTo::Streams),
];

type Parser = fn(&str) -> Parsed<i64>;

/// Each key of a default policy that is a number, and the name that it has in the definition.
const NUMBERS: &[(&str, &str, Parser)] = &[
    ("expires", "expires", milliseconds),
    ("message_ttl", "message-ttl", milliseconds),
    ("max_length", "max-length", positive),
    ("max_length_bytes", "max-length-bytes", bytes),
    ("max_in_memory_length", "max-in-memory-length", positive),
    ("max_in_memory_bytes", "max-in-memory-bytes", bytes),
    ("delivery_limit", "delivery-limit", positive),
    ("classic_queues.queue_version", "queue-version", positive),
];

const TEXTS: &[(&str, &str)] = &[
    ("classic_queues.ha_mode", "ha-mode"),
    ("classic_queues.ha_params", "ha-params"),
    ("classic_queues.ha_sync_mode", "ha-sync-mode"),
];

pub fn read(reader: &mut Reader, hashing: Hashing) -> CatalogOptions {
    let mut limit = |key, least| reader.take(key, or_infinity(number(least..=u64::MAX))).flatten();
    let max_queues = limit("cluster_queue_limit", 1);
    let max_exchanges = limit("cluster_exchange_limit", 0);
    let max_vhosts = limit("vhost_max", 0);
    let relaxed = "quorum_queue.property_equivalence.relaxed_checks_on_redeclaration";
    let relaxes_quorum_checks = reader.take(relaxed, boolean) == Some(true);
    CatalogOptions {
        declarations: DeclarationRules { max_queues, max_exchanges, relaxes_quorum_checks },
        max_vhosts,
        default_limits: defaults(
            reader,
            "default_limits.vhosts",
            "pattern",
            |reader, prefix, _| limits(reader, prefix),
        ),
        default_policies: defaults(reader, "default_policies.operator", "vhost_pattern", policy),
        default_users: defaults(
            reader,
            "default_users",
            "vhost_pattern",
            |reader, prefix, name| user(reader, prefix, name, hashing),
        ),
    }
}

/// Reads each `group.NAME`, in the order of the names, with the pattern of the vhosts that get it.
fn defaults<T>(
    reader: &mut Reader,
    group: &str,
    pattern_key: &str,
    read: impl Fn(&mut Reader, &str, Name) -> T,
) -> Vec<(Pattern, T)> {
    let mut defaults = Vec::new();
    for word in reader.words_below(group) {
        let prefix = format!("{group}.{word}");
        let vhosts = pattern(reader, &format!("{prefix}.{pattern_key}"));
        let name = values::name(&word.replace("\\.", "."));
        let name = name.map_err(|why| reader.refuse(&prefix, &why)).unwrap_or_default();
        let default = read(reader, &prefix, name);
        defaults.extend(Pattern::new(&vhosts).ok().map(|vhosts| (vhosts, default)));
    }
    defaults
}

/// Reads a pattern. If the key is absent, the pattern matches everything.
fn pattern(reader: &mut Reader, key: &str) -> Name {
    let checked = |text: &str| match Pattern::new(text) {
        Ok(_) => Ok(Name::from(text)),
        Err(error) => Err(format!("the pattern {error}")),
    };
    reader.take(key, checked).unwrap_or_else(|| ".*".into())
}

fn limits(reader: &mut Reader, prefix: &str) -> LimitValues {
    let keys = [("max_connections", Limit::Connections), ("max_queues", Limit::Queues)];
    let read = |(key, limit)| Some((limit, reader.take(&format!("{prefix}.{key}"), positive)?));
    keys.into_iter().filter_map(read).collect()
}

fn policy(reader: &mut Reader, prefix: &str, name: Name) -> Policy {
    let key = |name: &str| format!("{prefix}.{name}");
    let problems = reader.problem_count();
    let mut definition = TableBuilder::default();
    for (name, setting, parse) in NUMBERS {
        if let Some(value) = reader.take(&key(name), parse) {
            definition = definition.integer(setting, value);
        }
    }
    for (name, setting) in TEXTS {
        if let Some(value) = reader.take(&key(name), values::text) {
            definition = definition.string(setting, value);
        }
    }
    let policy = Policy {
        kind: PolicyKind::Operator,
        name,
        pattern: pattern(reader, &key("queue_pattern")),
        apply_to: reader.take(&key("apply_to"), choice(APPLY_TO)).unwrap_or(ApplyTo::All),
        priority: 0,
        definition: definition.into_bytes().into(),
    };
    // The policy is validated now, or a mistake would show only when a vhost is created.
    if let Err(fault) = validate_policy(&policy)
        && reader.problem_count() == problems
    {
        let reason = fault.detail.trim().lines().last().unwrap_or_default();
        reader.refuse(prefix, &format!("this policy is not valid: {reason}"));
    }
    policy
}

fn user(reader: &mut Reader, prefix: &str, user: Name, hashing: Hashing) -> DefaultUser {
    let key = |name: &str| format!("{prefix}.{name}");
    let [configure, write, read] =
        ["configure", "write", "read"].map(|name| pattern(reader, &key(name)));
    let password = reader.take(&key("password"), values::password);
    let tags = reader.take(&key("tags"), values::text).unwrap_or_default();
    DefaultUser {
        permission: Permission { user, configure, write, read },
        password: password.map(|text| hash_password(hashing, text.as_bytes())).unwrap_or_default(),
        tags: tags
            .split(',')
            .map(str::trim)
            .filter(|tag| !tag.is_empty())
            .map(Name::from)
            .collect(),
    }
}

fn positive(value: &str) -> Parsed<i64> {
    number(1..=i64::MAX)(value)
}

fn bytes(value: &str) -> Parsed<i64> {
    values::size(1..=i64::MAX)(value)
}

/// RabbitMQ reads units in either case, so `1M` is a minute and not a month.
fn milliseconds(value: &str) -> Parsed<i64> {
    let time = humantime::parse_duration(&value.to_lowercase()).ok();
    time.and_then(|time| i64::try_from(time.as_millis()).ok())
        .ok_or_else(|| "expected a time with a unit, such as 500ms, 90s or 1h30m".into())
}
