//! `lebre serve`: wires the broker and the HTTP API to their sockets, the monitor and signals.

use std::io::{self, Write as _};
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::sync::Arc;
use std::{env, process};

use anyhow::Result;
use lebre_amqp091::Connection;
use lebre_broker::{Acceptor, Node, OpenError};
use lebre_engine::catalog::{Catalog, Command, PolicyChange, PolicyKind};
use lebre_engine::status::{self, Endpoints};
use lebre_mgmt_api::{Api, CallerAddress};
use lebre_store::Error as StoreError;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::SetOnce;
use tokio::task::JoinSet;

use crate::config::{Config, Flags, check_guest};
use crate::deployment::Deployment;
use crate::listener::{self, Handler, Listener, Service};
use crate::monitor::{self, Monitor};
use crate::{logging, tls};

pub fn run(flags: &Flags) -> Result<()> {
    load_and_serve(flags).or_else(restart_to_rebuild)
}

fn load_and_serve(flags: &Flags) -> Result<()> {
    let config = Config::load(flags)?;
    if flags.check {
        return check(&config);
    }
    monitor::tune_heaps();
    logging::start(&config.log)?;
    monitor::raise_file_limit();
    serve(flags, &config).map_err(|error| with_advice(error, &config)).inspect_err(|error| {
        // `main` prints the error on standard error, where a log collector may not look.
        if !config.log.is_plain_stderr() {
            tracing::error!("{error:#}");
        }
    })
}

/// A data folder is set aside only as it is opened, so a node that finds its own to be out of date
/// starts again, under the same process id. Any other error is passed on.
fn restart_to_rebuild(error: anyhow::Error) -> Result<()> {
    if !matches!(error.downcast_ref(), Some(lebre_cluster::Error::Store(StoreError::Reverted(_)))) {
        return Err(error);
    }
    let restart = |program| process::Command::new(program).args(env::args_os().skip(1)).exec();
    let cause = env::current_exe().map_or_else(|cause| cause, restart);
    anyhow::bail!(
        "{error}. Start lebre again to have it rebuilt, since it could not itself: {cause}"
    )
}

fn with_advice(error: anyhow::Error, config: &Config) -> anyhow::Error {
    let store_error = match (error.downcast_ref(), error.downcast_ref()) {
        (Some(OpenError::Store(cause)), _) | (_, Some(lebre_cluster::Error::Store(cause))) => {
            Some(cause)
        }
        _ => error.downcast_ref(),
    };
    let advice = match store_error {
        Some(StoreError::Failed(_)) => "Free space or repair the disk, and start lebre again",
        Some(StoreError::Damaged(_)) if config.cluster.is_none() => {
            "`lebre check` shows how much, and can salvage the rest"
        }
        _ => return error,
    };
    anyhow::anyhow!("{error:#}. {advice}")
}

fn check(config: &Config) -> Result<()> {
    logging::start(&logging::Settings::plain_stderr())?;
    config.notes.log();
    tls_acceptors(config)?;
    if let Some(cluster) = &config.cluster {
        lebre_cluster::net::Secret::read(&cluster.secret_file)?;
    }
    let listeners = config
        .listeners
        .iter()
        .map(|listener| format!("listens on {}", listener.url(listener.address)));

    for line in config.notes.in_use.iter().cloned().chain(listeners) {
        writeln!(io::stdout(), "{line}")?;
    }
    Ok(())
}

#[tokio::main]
async fn serve(flags: &Flags, config: &Config) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hang_up = signal(SignalKind::hangup())?;

    config.notes.log();
    let tls = tls_acceptors(config)?;
    let broker = Deployment::open(config).await?;
    // A cluster's node first has to find the others, and answers probes meanwhile.
    let prepared = Arc::new(SetOnce::new());
    if config.cluster.is_none() {
        prepare(broker.node(), config, &prepared).await?;
    }
    let api = Api::with_settings(broker.node().clone(), &api_settings(config, &tls));
    let sockets = config.listeners.iter().map(Listener::bind).collect::<Result<Vec<_>>>()?;
    let node = broker.node().clone();
    let monitor = Monitor::start(&config.data_dir, config.thresholds, move |resources| {
        node.set_resources(resources);
    })?;

    // Clients are accepted until the broker has stopped, so that probes are told that it is stopping.
    let mut accepting = JoinSet::new();
    let mut addresses = Vec::new();
    for ((listener, socket), tls) in config.listeners.iter().zip(sockets).zip(tls) {
        let address = socket.local_addr()?;
        broker
            .node()
            .add_listener(status::Listener { protocol: listener.protocol().into(), address });
        let dispatcher = Dispatcher {
            service: listener.service,
            node: broker.node().clone(),
            prepared: prepared.clone(),
            amqp: broker.acceptor(),
            api: api.clone(),
        };
        accepting.spawn(listener::accept(socket, tls, dispatcher));
        addresses.push((listener, address));
    }
    let _local = lebre_ctl::listen(broker.node(), api);
    // The broker serves even if nobody reads standard output.
    let _ = writeln!(io::stdout(), "{}", banner(config, addresses));

    let signalled = async {
        loop {
            tokio::select! {
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
                _ = hang_up.recv() => reread_thresholds(flags, &monitor),
            }
        }
        tracing::info!("stopping");
    };
    let node = broker.node().clone();
    let mut unprepared = Ok(());
    let stop = async {
        tokio::select! {
            () = signalled => {}
            Err(error) = prepare(&node, config, &prepared), if !prepared.initialized() => unprepared = Err(error),
        }
    };
    broker.run_until(stop).await.and(unprepared)
}

/// Returns an entry for each listener, in the same order.
fn tls_acceptors(config: &Config) -> Result<Vec<Option<tls::Acceptor>>> {
    let start = |settings| tls::Acceptor::start(settings, config.handshake);
    config.listeners.iter().map(|listener| listener.tls.as_ref().map(start).transpose()).collect()
}

fn api_settings(config: &Config, tls: &[Option<tls::Acceptor>]) -> lebre_mgmt_api::Settings {
    let protocols = config.listeners.iter().map(Listener::protocol);
    let acceptors: Vec<_> = protocols.zip(tls.to_vec()).collect();
    let certificate_expiry = Arc::new(move |protocol: &str| {
        acceptors.iter().find(|(own, _)| *own == protocol)?.1.as_ref()?.expiry()
    });
    lebre_mgmt_api::Settings { certificate_expiry, ..config.api.clone() }
}

/// Puts into the catalog what the configuration asks for, once the node is in service.
async fn prepare(node: &Arc<Node>, config: &Config, prepared: &SetOnce<()>) -> Result<()> {
    node.in_service().await;
    if let Some(guard) = &config.reset_guard {
        guard.check(&node.catalog())?;
    }
    log_policy_changes(node).await;
    if let Some(definitions) = &config.definitions {
        definitions.import(node).await?;
    }
    if let Some(name) = &config.cluster_name {
        let json = Some(serde_json::to_string(name)?.into());
        node.commit(Command::SetGlobalParameter { name: Catalog::CLUSTER_NAME.into(), json })
            .await?;
    }
    if !config.cluster_tags.is_empty() {
        let json = Some(serde_json::to_string(&config.cluster_tags)?.into());
        node.commit(Command::SetGlobalParameter { name: "cluster_tags".into(), json }).await?;
    }
    if let Some(cluster) = &config.cluster {
        warn_of_too_few_replicas(node, cluster.min_replicas);
    }
    check_guest(&node.catalog(), node.options(), &config.listeners)?;
    if node.catalog().users().next().is_none() {
        tracing::warn!(
            "there are no users, so nobody can log in; add one with `lebre ctl add_user`"
        );
    }
    if let Some(guard) = &config.reset_guard {
        guard.mark_initialised()?;
    }
    let _ = prepared.set(());
    Ok(())
}

/// Once after an upgrade, names each queue that has another policy than it had.
async fn log_policy_changes(node: &Node) {
    let catalog = node.catalog();
    let Some(changes) = catalog.policy_changes() else { return };
    for PolicyChange { vhost, queue, before, now } in changes {
        tracing::warn!(
            vhost = &**vhost,
            queue = &**queue,
            before = &*before.policy.name,
            now = now.map_or("(none)", |name| name),
            "the upgrade has changed this queue's {}: {}",
            if before.policy.kind == PolicyKind::Operator { "operator policy" } else { "policy" },
            before.reason(),
        );
    }
    // If this fails, the next start only logs the same again.
    let _ = node.commit(Command::AdoptPolicyRules).await;
}

/// The configuration sets the number of copies only for a new cluster.
fn warn_of_too_few_replicas(node: &Node, wanted: usize) {
    let layout = node.layout();
    let wanted = wanted.min(layout.nodes.len());
    if layout.placements.values().any(|mirror| mirror.members.len() < wanted) {
        tracing::warn!(
            "queues have fewer copies than the quorum_queue keys ask for; run `lebre cluster rebalance --replicas {wanted}`"
        );
    }
}

/// Names the first listeners for AMQP and for the HTTP API, the data folder, and then any other
/// listeners.
fn banner(config: &Config, mut listeners: Vec<(&Listener, SocketAddr)>) -> String {
    let url = |(listener, address): (&Listener, SocketAddr)| listener.url(address);
    let first = [Service::Amqp, Service::Management].into_iter().filter_map(|service| {
        let index = listeners.iter().position(|(listener, _)| listener.service == service)?;
        Some(url(listeners.remove(index)))
    });
    let first = first.collect::<Vec<_>>().join(" and ");
    let others = listeners.into_iter().map(url).collect::<Vec<_>>().join(" and ");
    let also = if others.is_empty() { "" } else { ", also on " };
    let version = env!("CARGO_PKG_VERSION");
    let folder = config.data_dir.display();
    format!("lebre {version} listening on {first}, data in {folder}{also}{others}")
}

/// Lets an operator lift an alarm without dropping every client.
fn reread_thresholds(flags: &Flags, monitor: &Monitor) {
    match Config::load(flags) {
        Ok(config) => {
            tracing::info!("read the memory and disk limits again; other changes need a restart");
            monitor.set(config.thresholds);
        }
        Err(error) => tracing::error!("keeping the old configuration: {error:#}"),
    }
}

#[derive(Clone)]
struct Dispatcher {
    service: Service,
    node: Arc<Node>,
    prepared: Arc<SetOnce<()>>,
    amqp: Acceptor,
    api: Api,
}

impl Handler for Dispatcher {
    fn serve(
        self,
        socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        endpoints: Endpoints,
    ) {
        match self.service {
            Service::Amqp if self.node.is_in_service() && !self.prepared.initialized() => {
                tokio::spawn(async move {
                    self.prepared.wait().await;
                    self.amqp.serve::<Connection>(socket, endpoints);
                });
            }
            Service::Amqp => self.amqp.serve::<Connection>(socket, endpoints),
            Service::Management => {
                tokio::spawn(self.api.serve(socket, CallerAddress::Remote(endpoints.remote)));
            }
            Service::Prometheus => {
                tokio::spawn(self.api.serve_metrics(socket));
            }
        }
    }
}
