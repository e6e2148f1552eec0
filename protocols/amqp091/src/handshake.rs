//! From the protocol header to `connection.tune-ok`.

use bytes::Bytes;
use lebre_codec::method::{ConnectionStart, ConnectionStartOk, ConnectionTune, ConnectionTuneOk};
use lebre_codec::{PROTOCOL_HEADER, ReplyCode, TableBuilder, Value};
use lebre_engine::catalog::{Catalog, Name};
use lebre_engine::client::{NodeContext, ProtocolDetails, sasl};
use lebre_engine::options::Tuning;
use lebre_engine::status::Endpoints;
use lebre_engine::{Mechanism, RABBITMQ_VERSION, VERSION};

use crate::exception::Exception;

const MIN_FRAME_MAX: u32 = 4096;
/// What holds when both sides ask for no limit, since a frame is buffered whole.
const UNLIMITED_FRAME_MAX: usize = 128 * 1024 * 1024;

const CAPABILITIES: [&str; 9] = [
    "publisher_confirms",
    "exchange_exchange_bindings",
    "basic.nack",
    "consumer_cancel_notify",
    "connection.blocked",
    "authentication_failure_close",
    "per_consumer_qos",
    "consumer_priorities",
    "direct_reply_to",
];

/// What an application has said of itself in the handshake.
#[derive(Debug)]
pub struct Login {
    pub user: Name,
    pub understands_cancel: bool,
    pub understands_blocked: bool,
    mechanism: Mechanism,
    client_properties: Bytes,
    tune: ConnectionTuneOk,
}

impl Login {
    pub fn new(user: Name, mechanism: Mechanism, start: &ConnectionStartOk<'_>) -> Self {
        Self {
            user,
            understands_cancel: has_capability(start, "consumer_cancel_notify"),
            understands_blocked: has_capability(start, "connection.blocked"),
            mechanism,
            client_properties: Bytes::copy_from_slice(start.client_properties.as_bytes()),
            tune: ConnectionTuneOk::default(),
        }
    }

    /// Takes the application's answer to the offer, and returns the size of the largest frame.
    pub fn tune(&mut self, tune: ConnectionTuneOk, offered: &Tuning) -> Result<usize, Exception> {
        self.tune = tune;
        let refusal = || Exception::new(ReplyCode::NotAllowed, format_args!("{tune:?}"));
        agreed_frame_max(tune, offered).ok_or_else(refusal)
    }

    /// Zero for no limit.
    pub fn channel_max(&self) -> u16 {
        self.tune.channel_max
    }

    pub fn details(&self, endpoints: &Endpoints) -> ProtocolDetails {
        ProtocolDetails {
            endpoints: endpoints.clone(),
            mechanism: self.mechanism,
            client_properties: self.client_properties.clone(),
            heartbeat_seconds: self.tune.heartbeat,
            channel_max: self.tune.channel_max,
            frame_max: self.tune.frame_max,
        }
    }
}

/// Answers the protocol header, and returns whether it was acceptable.
pub fn greet(
    header: [u8; 8],
    context: &NodeContext,
    endpoints: &Endpoints,
    catalog: &Catalog,
    out: &mut Vec<u8>,
) -> bool {
    if header != PROTOCOL_HEADER && &header != b"AMQP\x01\x01\x00\x09" {
        let is_other_revision = header.starts_with(b"AMQP\x00\x00\x09");
        out.extend(if is_other_revision { &PROTOCOL_HEADER } else { b"AMQP\x03\x01\x00\x00" });
        return false;
    }
    let capabilities =
        CAPABILITIES.iter().fold(TableBuilder::default(), |all, name| all.bool(name, true));
    let cluster_name = context.cluster_name(catalog);
    let properties = TableBuilder::default()
        .table("capabilities", capabilities.as_table())
        // Some applications take no more than 4 KiB before they have tuned.
        .string("cluster_name", &cluster_name[..cluster_name.floor_char_boundary(255)])
        .string("information", "lebre, compatible with RabbitMQ. Licensed under Apache-2.0.")
        .string("lebre_version", VERSION)
        .string("platform", "lebre")
        .string("product", "RabbitMQ")
        .string("version", RABBITMQ_VERSION);
    let mechanisms: Vec<_> =
        sasl::offered(&context.options.login, endpoints).map(Mechanism::name).collect();
    let mechanisms = mechanisms.join(" ");
    let start = ConnectionStart {
        version_major: 0,
        version_minor: 9,
        server_properties: properties.as_table(),
        mechanisms: mechanisms.as_bytes(),
        locales: b"en_US",
    };
    start.write(out, 0);
    true
}

pub fn has_capability(start: &ConnectionStartOk<'_>, name: &str) -> bool {
    let capabilities = start.client_properties.get("capabilities").and_then(Value::as_table);
    capabilities.and_then(|all| all.get(name)?.as_bool()).unwrap_or(false)
}

pub fn offer(tuning: &Tuning) -> ConnectionTune {
    let Tuning { channel_max, frame_max, heartbeat_seconds: heartbeat, .. } = *tuning;
    ConnectionTune { channel_max, frame_max, heartbeat }
}

/// The largest frame, if the application's answer is within the offer.
fn agreed_frame_max(tune: ConnectionTuneOk, tuning: &Tuning) -> Option<usize> {
    let is_within = |asked: u32, least, offered| {
        let or_any = |limit| if limit == 0 { u32::MAX } else { limit };
        (least..=or_any(offered)).contains(&or_any(asked))
    };
    let is_acceptable = is_within(tune.channel_max.into(), 1, tuning.channel_max.into())
        && is_within(tune.frame_max, MIN_FRAME_MAX, tuning.frame_max);
    let asked = Some(tune.frame_max as usize).filter(|size| *size > 0);
    is_acceptable.then(|| asked.unwrap_or(usize::MAX).min(UNLIMITED_FRAME_MAX))
}
