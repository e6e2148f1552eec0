//! From the protocol header to `connection.tune-ok`.

use lebre_codec::method::{ConnectionStart, ConnectionStartOk, ConnectionTune, ConnectionTuneOk};
use lebre_codec::{PROTOCOL_HEADER, Table, TableBuilder, Value};

use super::NodeContext;
use crate::auth::Login;
use crate::catalog::Catalog;
use crate::data::records::Name;
use crate::error::Error;
use crate::mechanism::Mechanism;
use crate::options::Tuning;
use crate::status::Peer;
use crate::{RABBITMQ_VERSION, VERSION};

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

/// Answers the protocol header, and returns whether it was acceptable.
pub fn greet(
    header: [u8; 8],
    context: &NodeContext,
    peer: &Peer,
    catalog: &Catalog,
    out: &mut Vec<u8>,
) -> bool {
    if header != PROTOCOL_HEADER && &header != b"AMQP\x01\x01\x00\x09" {
        let is_other_revision = header.starts_with(b"AMQP\x00\x00\x09");
        out.extend(if is_other_revision { &PROTOCOL_HEADER } else { b"AMQP\x03\x01\x00\x00" });
        return false;
    }
    let capabilities =
        CAPABILITIES.iter().fold(TableBuilder::default(), |all, it| all.bool(it, true));
    let cluster_name = context.cluster_name(catalog);
    let properties = TableBuilder::default()
        .table("capabilities", capabilities.as_table())
        // Some clients take no more than 4 KiB before they have tuned.
        .string("cluster_name", &cluster_name[..cluster_name.floor_char_boundary(255)])
        .string("information", "lebre, compatible with RabbitMQ. Licensed under Apache-2.0.")
        .string("lebre_version", VERSION)
        .string("platform", "lebre")
        .string("product", "RabbitMQ")
        .string("version", RABBITMQ_VERSION);
    let mechanisms: Vec<_> = offered(&context.options.login, peer).map(Mechanism::name).collect();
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

fn offered(login: &Login, peer: &Peer) -> impl Iterator<Item = Mechanism> {
    let has_certificate = peer.tls.as_ref().is_some_and(|tls| tls.certificate.is_some());
    login.mechanisms.iter().copied().filter(move |it| *it != Mechanism::External || has_certificate)
}

pub fn has_capability(start: &ConnectionStartOk<'_>, name: &str) -> bool {
    let capabilities = start.client_properties.get("capabilities").and_then(Value::as_table);
    capabilities.and_then(|all| all.get(name)?.as_bool()).unwrap_or(false)
}

/// The user's name. `Ok(None)` means that the login could not even be read.
pub fn log_in(
    start: &ConnectionStartOk<'_>,
    login: &Login,
    peer: &Peer,
    catalog: &Catalog,
) -> Result<Option<(Name, Mechanism)>, Error> {
    let mechanism = offered(login, peer).find(|it| it.name().as_bytes() == start.mechanism);
    let Some((mechanism, (name, password))) =
        mechanism.and_then(|it| Some((it, credentials(it, start.response, login, peer)?)))
    else {
        return Ok(None);
    };
    let name = String::from_utf8_lossy(name);
    let address = peer.remote.ip();
    let user = match password {
        Some(password) => login.authenticate(catalog, &name, password, address),
        None => catalog.user(&name).filter(|_| login.admits(&name, address)),
    };
    if let Some(user) = user {
        return Ok(Some((user.name.clone(), mechanism)));
    }
    tracing::warn!(
        peer = %peer.remote,
        // A name that is nobody's may be a password typed in the wrong place.
        user = catalog.user(&name).map(|user| &*user.name),
        "login refused: unknown user, wrong password, or a loopback user from another machine"
    );
    let detail = format_args!(
        "Login was refused using authentication mechanism {}. For details see the broker logfile.",
        mechanism.name()
    );
    Err(Error::refused(detail).without_method())
}

/// A name, and a password unless a certificate vouches for the name.
fn credentials<'a>(
    mechanism: Mechanism,
    response: &'a [u8],
    login: &'a Login,
    peer: &'a Peer,
) -> Option<(&'a [u8], Option<&'a [u8]>)> {
    Some(match mechanism {
        Mechanism::Plain => {
            let mut parts = response.strip_prefix(&[0])?.splitn(2, |&byte| byte == 0);
            (parts.next()?, Some(parts.next()?))
        }
        Mechanism::AmqPlain => {
            let table = Table::parse(response).ok()?;
            (table.get("LOGIN")?.bytes, Some(table.get("PASSWORD")?.bytes))
        }
        Mechanism::Anonymous => {
            let (name, password) = login.anonymous.as_ref().map_or(("", ""), |it| (&it.0, &it.1));
            (name.as_bytes(), Some(password.as_bytes()))
        }
        Mechanism::External => {
            let certificate = peer.tls.as_ref()?.certificate.as_ref()?;
            (certificate.user.as_deref().unwrap_or_default().as_bytes(), None)
        }
    })
}

pub fn offer(tuning: &Tuning) -> ConnectionTune {
    let Tuning { channel_max, frame_max, heartbeat_seconds: heartbeat, .. } = *tuning;
    ConnectionTune { channel_max, frame_max, heartbeat }
}

/// The largest frame, if the client's answer is within the offer.
pub fn agreed_frame_max(tune: ConnectionTuneOk, tuning: &Tuning) -> Option<usize> {
    let is_within = |asked: u32, least, offered| {
        let or_any = |limit| if limit == 0 { u32::MAX } else { limit };
        (least..=or_any(offered)).contains(&or_any(asked))
    };
    let is_acceptable = is_within(tune.channel_max.into(), 1, tuning.channel_max.into())
        && is_within(tune.frame_max, MIN_FRAME_MAX, tuning.frame_max);
    let asked = Some(tune.frame_max as usize).filter(|size| *size > 0);
    is_acceptable.then(|| asked.unwrap_or(usize::MAX).min(UNLIMITED_FRAME_MAX))
}
