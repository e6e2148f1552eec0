//! The keys that set up the broker itself.

use std::time::Duration;

use lebre_engine::auth::Login;
use lebre_engine::data::records::{Hashing, QueueKind};
use lebre_engine::options::{Caps, Options, Seed, Tuning};
use lebre_engine::{Limits, Mechanism};

use super::Flags;
use super::reader::Reader;
use super::values::{self, Parsed, boolean, choice, name, number, or_infinity, size};

/// The least that AMQP allows.
const MIN_FRAME_BYTES: u32 = 4096;
const MAX_FRAME_BYTES: u32 = 16 * 1024 * 1024;
/// Long enough to mean never, and short enough to add to any clock.
const FOR_EVER_MS: u64 = 100 * 365 * 24 * 60 * 60 * 1000;

pub fn read(reader: &mut Reader, flags: &Flags) -> Options {
    let defaults = Options::default();
    let kinds = [
        ("classic", QueueKind::Classic),
        ("quorum", QueueKind::Quorum),
        ("stream", QueueKind::Stream),
    ];
    let queue_kind = reader.take("default_queue_type", |value| {
        let short = value.strip_prefix("rabbit_").and_then(|rest| rest.strip_suffix("_queue"));
        choice(&kinds)(short.unwrap_or(value))
    });
    let login = login(reader);
    let trusted_outage = reader.take("max_trusted_outage", or_infinity(number(0..=u64::MAX)));
    Options {
        catalog: super::catalog::read(reader, login.hashing),
        expects_data: false,
        node_name: reader.take("node_name", name).unwrap_or(defaults.node_name),
        limits: limits(reader, flags),
        tuning: tuning(reader),
        login,
        caps: caps(reader),
        default_queue_kind: queue_kind.unwrap_or(defaults.default_queue_kind),
        seed: Some(seed(reader)),
        max_trusted_outage_ms: trusted_outage
            .map_or(defaults.max_trusted_outage_ms, |ms| ms.unwrap_or(u64::MAX)),
    }
}

fn limits(reader: &mut Reader, flags: &Flags) -> Limits {
    let mut limits = Limits::default();
    let size = reader.take("max_message_size", size(1..=Limits::MAX_MESSAGE_BYTES_CEILING));
    if let Some(size) = flags.max_message_size.or(size) {
        limits.max_message_bytes = size;
    }
    let timeout_ms = reader.take("consumer_timeout", number(0..=u64::MAX));
    if let Some(timeout_ms) = flags.consumer_timeout.or(timeout_ms) {
        limits.consumer_timeout_ms = Some(timeout_ms).filter(|ms| (1..FOR_EVER_MS).contains(ms));
    }
    limits
}

fn tuning(reader: &mut Reader) -> Tuning {
    let mut tuning = Tuning::default();
    let frame_size = size(MIN_FRAME_BYTES..=MAX_FRAME_BYTES);
    reader.set(&mut tuning.heartbeat_seconds, "heartbeat", number(0..=u16::MAX));
    reader.set(&mut tuning.channel_max, "channel_max", number(0..=u16::MAX));
    reader.set(&mut tuning.initial_frame_max, "initial_frame_max", &frame_size);
    reader.set(&mut tuning.frame_max, "frame_max", |value| match value {
        // AMQP's zero means no limit, which would let a client choose how much memory a frame
        // takes.
        "0" => Ok(MAX_FRAME_BYTES),
        _ => frame_size(value),
    });
    if let Some(ms) = reader.take("handshake_timeout", or_infinity(number(1..=FOR_EVER_MS))) {
        tuning.handshake_timeout = Duration::from_millis(ms.unwrap_or(FOR_EVER_MS));
    }
    tuning
}

fn caps(reader: &mut Reader) -> Caps {
    let mut cap = |key| reader.take(key, or_infinity(number(0..=u64::from(u32::MAX)))).flatten();
    Caps {
        connections: cap("connection_max").into_iter().chain(cap("ranch_connection_max")).min(),
        channels: cap("channel_max_per_node"),
        consumers_per_channel: cap("consumer_max_per_channel"),
    }
}

fn login(reader: &mut Reader) -> Login {
    let mut login = Login::default();
    let mechanisms = Mechanism::ALL.map(|mechanism| (mechanism.name(), mechanism));
    let mut listed = reader.take_each("auth_mechanisms", choice(&mechanisms));
    listed.sort_by_key(|(place, _)| place.parse::<u64>().ok());
    if !listed.is_empty() {
        login.mechanisms = listed.into_iter().map(|(_, mechanism)| mechanism).collect();
    }

    // guest stays restricted unless the file says otherwise. RabbitMQ frees guest as soon as anyone
    // else is listed, which nobody intends.
    let is_nobody = reader.take("loopback_users", values::none).is_some();
    for (user, is_restricted) in reader.take_each("loopback_users", boolean) {
        login.loopback_users.retain(|listed| **listed != user);
        login.loopback_users.extend(is_restricted.then(|| user.into()));
    }
    if is_nobody {
        login.loopback_users.clear();
    }

    let user = reader.take("anonymous_login_user", name);
    let password = reader.take("anonymous_login_pass", values::password);
    login.anonymous = login
        .anonymous
        .map(|default| (user.unwrap_or(default.0), password.unwrap_or(default.1)))
        .filter(|(user, _)| &**user != "none");

    let hashings = [
        ("rabbit_password_hashing_sha256", Hashing::Sha256),
        ("rabbit_password_hashing_sha512", Hashing::Sha512),
        ("rabbit_password_hashing_md5", Hashing::Md5),
    ];
    reader.set(&mut login.hashing, "password_hashing_module", choice(&hashings));
    login
}

fn seed(reader: &mut Reader) -> Seed {
    let mut seed = Seed::default();
    reader.set(&mut seed.vhost, "default_vhost", name);
    reader.set(&mut seed.user, "default_user", name);
    reader.set(&mut seed.password, "default_pass", values::password);
    let tags = reader.take_each("default_user_tags", boolean);
    if !tags.is_empty() {
        seed.tags = tags.into_iter().filter(|(_, has)| *has).map(|(tag, _)| tag.into()).collect();
    }
    let pattern = |value: &str| -> Parsed<_> { Ok(value.into()) };
    reader.set(&mut seed.configure, "default_permissions.configure", pattern);
    reader.set(&mut seed.write, "default_permissions.write", pattern);
    reader.set(&mut seed.read, "default_permissions.read", pattern);
    seed
}
