//! Settings that are each fine alone, and dangerous or useless together.

use std::net::Ipv4Addr;

use anyhow::{Result, bail};
use lebre_engine::Mechanism;
use lebre_engine::catalog::Catalog;
use lebre_engine::options::{Options, Seed};

use super::reader::Reader;
use super::values::{number, text};
use crate::listener::{Listener, Service};

pub fn check(reader: &mut Reader, options: &Options, listeners: &[Listener], is_clustered: bool) {
    let is_exposed = |listener: &Listener| !listener.address.is_loopback();
    let mut amqp = listeners.iter().filter(|listener| listener.service == Service::Amqp);
    if !is_clustered {
        check_peers(reader, &options.node_name, amqp.clone().any(is_exposed));
    }

    let verifies_clients =
        amqp.any(|listener| listener.tls.as_ref().is_some_and(|tls| tls.client_auth.is_some()));
    if options.login.mechanisms.contains(&Mechanism::External) && !verifies_clients {
        let advice =
            "EXTERNAL is offered only on listeners.ssl with ssl_options.verify = verify_peer";
        reader.warn("auth_mechanisms", advice);
    }
}

/// Warns or fails if guest can log in from other machines with the default password. It checks the
/// stored users, since the configured user is created only in a new data folder.
pub(crate) fn check_guest(
    catalog: &Catalog,
    options: &Options,
    listeners: &[Listener],
) -> Result<()> {
    let guest = Seed::default();
    let remote = Ipv4Addr::UNSPECIFIED.into();
    let is_open = options
        .login
        .authenticate(catalog, &guest.user, guest.password.as_bytes(), remote)
        .is_some()
        && listeners.iter().any(|listener| {
            listener.service != Service::Prometheus && !listener.address.is_loopback()
        });
    let is_other = |seed: &Seed| seed.user != guest.user || seed.password != guest.password;
    if is_open && options.seed.as_ref().is_some_and(is_other) {
        bail!(
            "guest could log in from other machines with the password guest, since default_user and default_pass \
             apply only to a new data folder. Start without loopback_users, and delete guest or change its password"
        );
    } else if is_open {
        tracing::warn!("guest may log in from other machines with the password guest; change it");
    }
    Ok(())
}

/// Refuses RabbitMQ's cluster formation keys on a single node. Nodes that were meant as one cluster
/// would each take a share of the clients, and split every queue between them. A node that listens
/// only on loopback gets just a warning, since that is someone trying the file out.
fn check_peers(reader: &mut Reader, own_name: &str, is_exposed: bool) {
    let backend_key = "cluster_formation.peer_discovery_backend";
    let nodes_key = "cluster_formation.classic_config.nodes";
    let discovers =
        reader.take(backend_key, text).is_some_and(|backend| !backend.contains("classic"));
    let size = reader.take("cluster_formation.target_cluster_size_hint", number(1..=u32::MAX));
    let lists_others = reader.take_list(nodes_key, text).iter().any(|node| node != own_name);
    let key = match (lists_others, discovers && size != Some(1)) {
        (true, _) => nodes_key,
        (false, true) => backend_key,
        (false, false) => return,
    };
    if is_exposed {
        let advice = "lebre forms no cluster from this key, so these nodes would share nothing; \
            set cluster.peers, or to run one node, remove the cluster_formation lines";
        reader.refuse(key, advice);
    } else {
        reader.warn(key, "without cluster.peers this node runs ALONE, and mirrors nothing");
    }
}
