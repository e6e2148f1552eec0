//! The keys that say where to listen.

use std::net::{Ipv4Addr, SocketAddr};

use super::reader::Reader;
use super::values::{self, boolean, choice, number};
use super::{Flags, tls};
use crate::listener::{Address, Listener, Service, SocketOptions};

const AMQP_PORT: u16 = 5672;
const HTTP_PORT: u16 = 15672;

/// Settings of RabbitMQ's web server, under each of its listeners.
const WEB_SERVER_KEYS: &str = "backlog compress idle_timeout inactivity_timeout max_keepalive \
    request_timeout shutdown_timeout";

pub fn read(reader: &mut Reader, flags: &Flags) -> Vec<Listener> {
    let mut listeners = amqp(reader, flags.amqp);
    listeners.extend(management(reader, flags.http));
    listeners.extend(prometheus(reader));
    listeners
}

fn amqp(reader: &mut Reader, flag: Option<SocketAddr>) -> Vec<Listener> {
    let plain = addresses(reader, "listeners.tcp").unwrap_or_else(|| vec![loopback(AMQP_PORT)]);
    let plain = flag.map_or(plain, |address| vec![Address::At(address)]);
    let secure = addresses(reader, "listeners.ssl").unwrap_or_default();
    reader.take("ssl_options", values::none);
    let tls = tls::read(reader, "ssl_options", (!secure.is_empty()).then_some("listeners.ssl"));
    let socket = socket_options(reader);
    let plain = plain.into_iter().map(|address| (address, None));
    plain
        .chain(secure.into_iter().map(|address| (address, tls.clone())))
        .map(|(address, tls)| Listener { service: Service::Amqp, address, tls, socket })
        .collect()
}

/// Returns `None` if the configuration does not set the key.
fn addresses(reader: &mut Reader, key: &str) -> Option<Vec<Address>> {
    let only_none = |value: &str| {
        values::none(value).map_err(|_| format!("expected none; an address goes in {key}.default"))
    };
    let is_off = reader.take(key, only_none).is_some();
    let addresses = reader.take_list(key, values::address);
    if is_off { Some(Vec::new()) } else { Some(addresses).filter(|list| !list.is_empty()) }
}

fn socket_options(reader: &mut Reader) -> SocketOptions {
    let mut options = SocketOptions::default();
    reader.set(&mut options.backlog, "tcp_listen_options.backlog", number(1..=i32::MAX));
    reader.set(&mut options.nodelay, "tcp_listen_options.nodelay", boolean);
    reader.set(&mut options.keepalive, "tcp_listen_options.keepalive", boolean);
    options.send_buffer_bytes = reader.take("tcp_listen_options.sndbuf", number(1..=1 << 30));
    options.receive_buffer_bytes = reader.take("tcp_listen_options.recbuf", number(1..=1 << 30));
    let lingers = reader.take("tcp_listen_options.linger.on", boolean) == Some(true);
    let seconds = reader.take("tcp_listen_options.linger.timeout", number(0..=u32::MAX));
    // With any other timeout, the kernel goes on sending after a close, as it does by default.
    options.resets_on_close = lingers && seconds.unwrap_or(0) == 0;
    options
}

fn management(reader: &mut Reader, flag: Option<SocketAddr>) -> Vec<Listener> {
    let service = Service::Management;
    let mut listeners = Vec::from_iter(web(reader, service, "management.tcp", HTTP_PORT, None));
    listeners.extend(web(reader, service, "management.ssl", 15671, Some("management.ssl")));

    // These are RabbitMQ 3.7's keys, for one listener that has TLS or not.
    let old_tls = "management.listener.ssl_opts";
    reader.take(old_tls, values::none);
    if reader.take("management.listener.ssl", boolean) == Some(true) {
        let address = endpoint(reader, "management.listener", HTTP_PORT);
        let tls = tls::read(reader, old_tls, Some("management.listener.ssl"));
        listeners.push(Listener { tls, ..plain(service, address.unwrap_or(loopback(HTTP_PORT))) });
    } else {
        tls::read(reader, old_tls, None);
        listeners.extend(web(reader, service, "management.listener", HTTP_PORT, None));
    }

    if let Some(address) = flag {
        listeners.retain(|listener| listener.tls.is_some());
        listeners.insert(0, plain(service, Address::At(address)));
    } else if listeners.is_empty() {
        listeners.push(plain(service, loopback(HTTP_PORT)));
    }
    listeners.dedup_by(|a, b| a.address == b.address && a.tls.is_none() && b.tls.is_none());
    listeners
}

fn prometheus(reader: &mut Reader) -> impl Iterator<Item = Listener> {
    let service = Service::Prometheus;
    let by_parts = web(reader, service, "prometheus.tcp", 15692, None);
    let whole = reader.take("prometheus.tcp.listener", |value| {
        choice(&[("none", None)])(value).or_else(|_| values::address(value).map(Some))
    });
    let insecure = whole.map_or(by_parts, |address| Some(plain(service, address?)));
    insecure.into_iter().chain(web(
        reader,
        service,
        "prometheus.ssl",
        15691,
        Some("prometheus.ssl"),
    ))
}

fn web(
    reader: &mut Reader,
    service: Service,
    prefix: &str,
    default_port: u16,
    tls_prefix: Option<&str>,
) -> Option<Listener> {
    for key in WEB_SERVER_KEYS.split_whitespace() {
        reader.ignore(&format!("{prefix}.{key}"));
    }
    let mut address = endpoint(reader, prefix, default_port);
    // Whoever gives a certificate and no port still wants TLS, and must not get plain HTTP.
    if tls_prefix.is_some_and(|prefix| reader.has(&format!("{prefix}.certfile"))) {
        address.get_or_insert(loopback(default_port));
    }
    let tls = tls_prefix.and_then(|keys| tls::read(reader, keys, address.map(|_| prefix)));
    Some(Listener { tls, ..plain(service, address?) })
}

fn endpoint(reader: &mut Reader, prefix: &str, default_port: u16) -> Option<Address> {
    let ip = reader.take(&format!("{prefix}.ip"), values::ip);
    let port = reader.take(&format!("{prefix}.port"), values::port);
    match ip {
        Some(ip) => Some(Address::At(SocketAddr::new(ip, port.unwrap_or(default_port)))),
        None => port.map(Address::Everywhere),
    }
}

fn plain(service: Service, address: Address) -> Listener {
    Listener { service, address, tls: None, socket: SocketOptions::default() }
}

fn loopback(port: u16) -> Address {
    Address::At((Ipv4Addr::LOCALHOST, port).into())
}
