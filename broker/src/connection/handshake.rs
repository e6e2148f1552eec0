//! From the protocol header to `connection.tune-ok`.

use std::net::IpAddr;

use lebre_codec::method::{ConnectionStart, ConnectionStartOk, ConnectionTune, ConnectionTuneOk};
use lebre_codec::{PROTOCOL_HEADER, Table, TableBuilder, Value};
use lebre_store::catalog::Name;

use crate::auth;
use crate::catalog::Catalog;
use crate::fault::Fault;

pub const TUNE: ConnectionTune =
    ConnectionTune { channel_max: 2047, frame_max: 131_072, heartbeat: 60 };
/// The limit until the client has logged in and tuned.
pub const INITIAL_FRAME_MAX: usize = 8192;
const MIN_FRAME_MAX: u32 = 4096;

/// Clients choose their features by `product` and `version`, so those name the RabbitMQ release
/// that lebre is compatible with.
const RABBITMQ_VERSION: &str = "4.2.0";
const CAPABILITIES: [&str; 8] = [
    "publisher_confirms",
    "exchange_exchange_bindings",
    "basic.nack",
    "consumer_cancel_notify",
    "authentication_failure_close",
    "per_consumer_qos",
    "consumer_priorities",
    "direct_reply_to",
];

/// Answers the protocol header, and returns whether it was acceptable.
pub fn greet(header: [u8; 8], out: &mut Vec<u8>) -> bool {
    if header != PROTOCOL_HEADER && &header != b"AMQP\x01\x01\x00\x09" {
        let is_other_revision = header.starts_with(b"AMQP\x00\x00\x09");
        out.extend(if is_other_revision { &PROTOCOL_HEADER } else { b"AMQP\x03\x01\x00\x00" });
        return false;
    }
    let capabilities =
        CAPABILITIES.iter().fold(TableBuilder::default(), |all, it| all.bool(it, true));
    let properties = TableBuilder::default()
        .table("capabilities", capabilities.as_table())
        .string("cluster_name", "lebre")
        .string("information", "lebre, compatible with RabbitMQ. Licensed under Apache-2.0.")
        .string("lebre_version", env!("CARGO_PKG_VERSION"))
        .string("platform", "lebre")
        .string("product", "RabbitMQ")
        .string("version", RABBITMQ_VERSION);
    let start = ConnectionStart {
        version_major: 0,
        version_minor: 9,
        server_properties: properties.as_table(),
        mechanisms: b"PLAIN AMQPLAIN ANONYMOUS",
        locales: b"en_US",
    };
    start.write(out, 0);
    true
}

pub fn has_capability(start: &ConnectionStartOk<'_>, name: &str) -> bool {
    let capabilities = start.client_properties.get("capabilities").and_then(Value::as_table);
    capabilities.and_then(|all| all.get(name)?.as_bool()).unwrap_or(false)
}

/// The user's name. `Ok(None)` means that the login could not even be read.
pub fn log_in(
    start: &ConnectionStartOk<'_>,
    catalog: &Catalog,
    peer: IpAddr,
) -> Result<Option<Name>, Fault> {
    let Some((name, password)) = credentials(start) else { return Ok(None) };
    let name = String::from_utf8_lossy(name);
    if let Some(user) = auth::authenticate(catalog, &name, password, peer) {
        return Ok(Some(user.name.clone()));
    }
    tracing::warn!(
        %peer,
        user = ?name,
        "login refused: unknown user, wrong password, or guest from another machine"
    );
    let detail = format!(
        "Login was refused using authentication mechanism {}. For details see the broker logfile.",
        start.mechanism.escape_ascii()
    );
    Err(Fault::refused(detail).without_method())
}

fn credentials<'a>(start: &ConnectionStartOk<'a>) -> Option<(&'a [u8], &'a [u8])> {
    match start.mechanism {
        b"PLAIN" => {
            let mut parts = start.response.strip_prefix(&[0])?.splitn(2, |&byte| byte == 0);
            parts.next().zip(parts.next())
        }
        b"AMQPLAIN" => {
            let table = Table::parse(start.response).ok()?;
            Some((table.get("LOGIN")?.bytes, table.get("PASSWORD")?.bytes))
        }
        b"ANONYMOUS" => Some((auth::GUEST.as_bytes(), auth::GUEST.as_bytes())),
        _ => None,
    }
}

pub fn is_acceptable(tune: ConnectionTuneOk) -> bool {
    (1..=TUNE.channel_max).contains(&tune.channel_max)
        && (MIN_FRAME_MAX..=TUNE.frame_max).contains(&tune.frame_max)
}
