//! Settings that are each fine alone, and dangerous or useless together.

use lebre_broker::{Mechanism, Options, Seed};

use super::reader::Reader;
use super::values::{number, text};
use crate::listener::{Listener, Service};

pub fn check(reader: &mut Reader, options: &Options, listeners: &[Listener], is_clustered: bool) {
    let is_exposed = |listener: &Listener| !listener.address.is_loopback();
    let mut amqp = listeners.iter().filter(|listener| listener.service == Service::Amqp);
    if !is_clustered {
        check_peers(reader, &options.node_name, amqp.clone().any(is_exposed));
    }

    let verifies_clients = amqp.any(|it| it.tls.as_ref().is_some_and(|tls| tls.clients.is_some()));
    if options.login.mechanisms.contains(&Mechanism::External) && !verifies_clients {
        let advice =
            "EXTERNAL is offered only on listeners.ssl with ssl_options.verify = verify_peer";
        reader.warn("auth_mechanisms", advice);
    }

    let guest = Seed::default();
    let is_guest = |seed: &Seed| seed.user == guest.user && seed.password == guest.password;
    if options.seed.as_ref().is_some_and(is_guest)
        && !options.login.loopback_users.contains(&guest.user)
        && listeners.iter().any(|it| it.service != Service::Prometheus && is_exposed(it))
    {
        let advice = "guest may log in from other machines; change its password, if you have not";
        reader.warn("loopback_users", advice);
    }
}

/// Nodes that were meant as one cluster would each take a share of the clients, and split every
/// queue between them. A node that only its own machine can reach is someone trying the file out.
fn check_peers(reader: &mut Reader, own_name: &str, is_exposed: bool) {
    let (backend_key, nodes_key) =
        ("cluster_formation.peer_discovery_backend", "cluster_formation.classic_config.nodes");
    let discovers = reader.take(backend_key, text).is_some_and(|it| !it.contains("classic"));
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
