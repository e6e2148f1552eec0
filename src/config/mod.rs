//! What `lebre serve` is told: by flags, then by the environment, then by `rabbitmq.conf` files.

mod broker;
mod catalog;
mod cluster;
mod listeners;
mod log;
mod notes;
mod reader;
mod reset_guard;
mod safety;
mod source;
pub mod syntax;
#[cfg(test)]
mod tests;
mod tls;
mod unused;
pub mod values;

use std::collections::BTreeMap;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{self, Path, PathBuf};

use anyhow::Result;
use clap::builder::RangedU64ValueParser;
use lebre_engine::Limits;
use lebre_engine::data::records::Name;
use lebre_engine::options::Options;

use self::notes::Notes;
use self::reader::Reader;
use self::reset_guard::ResetGuard;
pub(crate) use self::safety::check_guest;
use self::source::Environment;
use self::values::{amount, boolean, number, readable};
use crate::definitions::Definitions;
use crate::listener::Listener;
use crate::monitor::{Threshold, Thresholds};

#[derive(clap::Args, Default)]
pub struct Flags {
    /// A rabbitmq.conf, or a folder of *.conf files. If repeated, later ones win.
    #[arg(long, value_name = "FILE")]
    pub config: Vec<PathBuf>,
    /// Check the configuration, print what takes effect, and exit.
    #[arg(long)]
    pub check: bool,
    /// Where queues and messages are kept. It is created if it is missing. [default: ./lebre-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Where to listen for AMQP clients without TLS. [default: 127.0.0.1:5672]
    #[arg(long, value_name = "ADDR", value_parser = resolve)]
    amqp: Option<SocketAddr>,
    /// Where to serve the HTTP API without TLS. [default: 127.0.0.1:15672]
    #[arg(long, value_name = "ADDR", value_parser = resolve)]
    http: Option<SocketAddr>,
    /// The largest message body to accept. [default: 16777216]
    #[arg(
        long,
        value_name = "BYTES",
        value_parser = RangedU64ValueParser::<usize>::new()
            .range(1..=Limits::MAX_MESSAGE_BYTES_CEILING as u64),
    )]
    max_message_size: Option<usize>,
    /// How long a delivery may stay unacked before its channel is closed. 0 for ever.
    /// [default: 1800000]
    #[arg(long, value_name = "MS")]
    consumer_timeout: Option<u64>,
    #[command(flatten)]
    cluster: cluster::Flags,
}

pub struct Config {
    pub data_dir: PathBuf,
    pub broker: Options,
    pub cluster: Option<cluster::Cluster>,
    pub cluster_name: Option<Name>,
    pub cluster_tags: BTreeMap<String, String>,
    pub reset_guard: Option<ResetGuard>,
    pub definitions: Option<Definitions>,
    pub api: lebre_mgmt_api::Settings,
    pub listeners: Vec<Listener>,
    pub handshake: crate::tls::Handshake,
    pub thresholds: Thresholds,
    pub log: crate::logging::Settings,
    pub notes: Notes,
}

impl Config {
    pub(crate) fn load(flags: &Flags) -> Result<Self> {
        Self::load_in(flags, &|name| std::env::var(name).ok())
    }

    fn load_in(flags: &Flags, environment: Environment) -> Result<Self> {
        let mut reader = Reader::new(source::read(&flags.config, environment)?);
        let data_dir = flags.data_dir.clone().or(reader.take("data_dir", values::path));
        let data_dir = data_dir.unwrap_or_else(|| "./lebre-data".into());
        check_other_data_dirs(&mut reader, &data_dir);
        let mut broker = broker::read(&mut reader, flags);
        let guards_reset = reader.take("prevent_startup_if_node_was_reset", boolean) == Some(true);
        let reset_guard = guards_reset.then(|| ResetGuard::new(&data_dir));
        broker.expects_data = reset_guard.as_ref().is_some_and(|guard| guard.was_initialised);
        let cluster = cluster::read(&mut reader, &flags.cluster, &mut broker);
        let definitions = definitions(&mut reader);
        if definitions.is_some() {
            broker.seed = None;
        }
        let listeners = listeners::read(&mut reader, flags);
        safety::check(&mut reader, &broker, &listeners, cluster != Ok(None));
        Ok(Self {
            data_dir,
            broker,
            cluster_name: reader.take("cluster_name", values::name),
            cluster_tags: reader.take_each("cluster_tags", values::text).into_iter().collect(),
            reset_guard,
            definitions,
            api: api(&mut reader),
            listeners,
            handshake: tls::handshake(&mut reader),
            thresholds: thresholds(&mut reader),
            log: log::read(&mut reader),
            notes: reader.finish()?,
            cluster: cluster.map_err(anyhow::Error::msg)?,
        })
    }
}

/// These keys put RabbitMQ's queues on a disk of their own. lebre keeps all queues in the data
/// folder, so it refuses a path outside that.
fn check_other_data_dirs(reader: &mut Reader, data_dir: &Path) {
    let is_within = |folder: &str| matches!((path::absolute(folder), path::absolute(data_dir)), (Ok(folder), Ok(own)) if folder.starts_with(&own));
    let advice = "lebre keeps all queues in its one data folder; put data_dir on that disk, and remove this line";
    for key in ["raft.data_dir", "stream.data_dir"] {
        reader.take(key, |folder| if is_within(folder) { Ok(()) } else { Err(advice.into()) });
    }
}

fn definitions(reader: &mut Reader) -> Option<Definitions> {
    reader.take("definitions.import_backend", |backend| match backend {
        "local_filesystem" | "local" | "rabbit_definitions_import_local_filesystem" => Ok(()),
        _ => {
            Err("expected local_filesystem; fetch the file, and set definitions.local.path".into())
        }
    });
    let skips_if_unchanged = reader.take("definitions.skip_if_unchanged", boolean) == Some(true);
    let spellings = ["load_definitions", "definitions.local.path", "management.load_definitions"];
    let mut paths: Vec<_> = spellings.iter().filter_map(|key| reader.take(key, readable)).collect();
    paths.dedup();
    if paths.is_empty() {
        return None;
    }
    for key in ["default_user", "default_vhost"] {
        if reader.has(key) {
            reader.warn(key, "it is not created, because definitions are loaded");
        }
    }
    Some(Definitions { paths, skips_if_unchanged })
}

fn api(reader: &mut Reader) -> lebre_mgmt_api::Settings {
    let mut api = lebre_mgmt_api::Settings::default();
    reader.set(&mut api.per_object_metrics, "prometheus.return_per_object_metrics", boolean);
    reader.set(&mut api.path_prefix, "management.path_prefix", values::text);
    reader.set(&mut api.max_body_bytes, "management.http.max_body_size", values::size(1..=1 << 31));
    api.node_tags = reader.take_each("node_tags", values::text).into_iter().collect();
    let minutes = reader.take("management.login_session_timeout", number(1..=525_600));
    api.session_lifetime = minutes.map_or(api.session_lifetime, std::time::Duration::from_mins);
    api
}

fn thresholds(reader: &mut Reader) -> Thresholds {
    let mut threshold = |prefix: &str, most: f64| {
        let relative = reader.take(&format!("{prefix}.relative"), number(0.0..=most));
        let absolute = reader.take(&format!("{prefix}.absolute"), amount);
        absolute.map(Threshold::Bytes).or(relative.map(Threshold::Relative))
    };
    Thresholds {
        memory_used: threshold("vm_memory_high_watermark", 1.0).unwrap_or(Threshold::Relative(0.6)),
        disk_free: threshold("disk_free_limit", 1000.0).unwrap_or(Threshold::DiskReserve),
        total_memory_bytes: reader.take("total_memory_available_override_value", amount),
    }
}

fn resolve(address: &str) -> io::Result<SocketAddr> {
    address.to_socket_addrs()?.next().ok_or_else(|| io::ErrorKind::NotFound.into())
}
