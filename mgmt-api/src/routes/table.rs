//! Every route, and who may take it. A parameter that names a vhost must be called `{vhost}`.

use super::{Carries, Route, delete, get, post, put};
use crate::access::Rule::{Administrator, Filtered, Management, Monitoring, Open};
use crate::live::{
    self, absent, bindings, channels, connections, consumers, exchanges, health, nodes, overview,
    queues,
};
use crate::messages::{backup, browse, explain, pause, relocate};
use crate::metrics;
use crate::vhosts;

pub fn all() -> impl Iterator<Item = Route> {
    [topology(), additions(), clients(), node(), checks(), absent_features(), administration()]
        .into_iter()
        .flatten()
}

#[rustfmt::skip]
fn topology() -> Vec<Route> {
    vec![
        get("/api/queues", Management, queues::list),
        get("/api/queues/detailed", Management, queues::list_detailed),
        get("/api/queues/{vhost}", Management, queues::list),
        get("/api/queues/{vhost}/{queue}", Management, queues::show),
        put("/api/queues/{vhost}/{queue}", Management, queues::declare),
        delete("/api/queues/{vhost}/{queue}", Management, queues::delete),
        delete("/api/queues/{vhost}/{queue}/contents", Management, queues::purge),
        post("/api/queues/{vhost}/{queue}/get", Management, live::get::get),
        post("/api/queues/{vhost}/{queue}/actions", Management, queues::act),
        get("/api/queues/{vhost}/{queue}/bindings", Management, bindings::list_to_queue),

        get("/api/exchanges", Management, exchanges::list),
        get("/api/exchanges/{vhost}", Management, exchanges::list),
        get("/api/exchanges/{vhost}/{exchange}", Management, exchanges::show),
        put("/api/exchanges/{vhost}/{exchange}", Management, exchanges::declare),
        delete("/api/exchanges/{vhost}/{exchange}", Management, exchanges::delete),
        post("/api/exchanges/{vhost}/{exchange}/publish", Management, live::publish::publish)
            .carrying(Carries::Message),
        get("/api/exchanges/{vhost}/{exchange}/bindings/source", Management, bindings::list_from),
        get("/api/exchanges/{vhost}/{exchange}/bindings/destination", Management, bindings::list_to_exchange),

        get("/api/bindings", Management, bindings::list),
        get("/api/bindings/{vhost}", Management, bindings::list),
        get("/api/bindings/{vhost}/e/{source}/{kind}/{target}", Management, bindings::list_between),
        post("/api/bindings/{vhost}/e/{source}/{kind}/{target}", Management, bindings::bind),
        get("/api/bindings/{vhost}/e/{source}/{kind}/{target}/{key}", Management, bindings::show),
        delete("/api/bindings/{vhost}/e/{source}/{kind}/{target}/{key}", Management, bindings::unbind),
    ]
}

#[rustfmt::skip]
fn additions() -> Vec<Route> {
    vec![
        get("/api/queues/{vhost}/{queue}/messages", Management, browse::browse),
        post("/api/queues/{vhost}/{queue}/move", Management, relocate::move_to),
        post("/api/queues/{vhost}/{queue}/replay", Management, relocate::replay),
        put("/api/queues/{vhost}/{queue}/pause", Management, pause::set),
        delete("/api/queues/{vhost}/{queue}/pause", Management, pause::set),
        post("/api/exchanges/{vhost}/{exchange}/explain", Management, explain::explain),
        get("/api/backup", Administrator, backup::backup),
    ]
}

#[rustfmt::skip]
fn clients() -> Vec<Route> {
    vec![
        get("/api/connections", Filtered, connections::list),
        get("/api/connections/{connection}", Filtered, connections::show),
        delete("/api/connections/{connection}", Filtered, connections::close),
        get("/api/connections/{connection}/channels", Filtered, channels::list_of_connection),
        get("/api/connections/username/{user}", Filtered, connections::list_of_user),
        delete("/api/connections/username/{user}", Filtered, connections::close_of_user),
        get("/api/vhosts/{vhost}/connections", Management, connections::list_in_vhost),
        get("/api/vhosts/{vhost}/channels", Management, channels::list_in_vhost),
        get("/api/channels", Filtered, channels::list),
        get("/api/channels/{channel}", Filtered, channels::show),
        get("/api/consumers", Filtered, consumers::list),
        get("/api/consumers/{vhost}", Filtered, consumers::list),
    ]
}

#[rustfmt::skip]
fn node() -> Vec<Route> {
    vec![
        get("/api/overview", Filtered, overview::show),
        get("/api/nodes", Monitoring, nodes::list),
        get("/api/nodes/{node}", Monitoring, nodes::show),
        get("/api/nodes/{node}/memory", Monitoring, nodes::memory),
        get("/api/auth/attempts/{node}", Monitoring, nodes::logins),
        get("/metrics", Open, metrics::standard),
        get("/metrics/per-object", Monitoring, metrics::per_object),
        get("/metrics/detailed", Monitoring, metrics::detailed),
    ]
}

#[rustfmt::skip]
fn checks() -> Vec<Route> {
    vec![
        get("/api/health/checks/is-in-service", Open, health::in_service),
        get("/api/health/checks/reached-target-cluster-size", Open, health::in_service),
        get("/api/health/checks/ready-to-serve-clients", Open, health::below_connection_limit),
        get("/api/health/checks/below-node-connection-limit", Open, health::below_connection_limit),
        get("/api/health/checks/alarms", Management, health::alarms),
        get("/api/health/checks/local-alarms", Management, health::alarms),
        get("/api/health/checks/virtual-hosts", Management, health::in_service),
        get("/api/health/checks/port-listener/{port}", Management, health::port_listener),
        get("/api/health/checks/protocol-listener/{protocols}", Management, health::protocol_listener),
        get("/api/health/checks/certificate-expiration/{count}/{unit}", Management, health::certificate_expiration),
        get("/api/health/checks/node-is-quorum-critical", Management, health::quorum_critical),
        get("/api/health/checks/metadata-store/initialized", Management, health::in_service),
        get("/api/health/checks/metadata-store/initialized/with-data", Management, health::in_service),
        get("/api/health/checks/quorum-queues-without-elected-leaders/{*which}", Management, health::in_service),
        get("/api/healthchecks/node", Management, health::alarms),
        get("/api/aliveness-test/{vhost}", Management, health::aliveness),
    ]
}

#[rustfmt::skip]
fn absent_features() -> Vec<Route> {
    vec![
        get("/api/auth", Open, absent::login_methods),
        get("/api/version", Open, absent::version),
        get("/api/extensions", Management, absent::none),
        get("/api/feature-flags", Management, absent::none),
        put("/api/feature-flags/{name}/enable", Administrator, absent::enable_feature_flag),
        get("/api/deprecated-features", Management, absent::none),
        get("/api/deprecated-features/used", Management, absent::none),
        get("/api/federation-links", Monitoring, absent::none),
        get("/api/federation-links/{vhost}", Monitoring, absent::none),
        get("/api/auth/attempts/{node}/source", Monitoring, absent::none),
        post("/api/rebalance/queues", Administrator, absent::rebalance),
        get("/api/stream/connections", Management, absent::empty_page),
        get("/api/stream/connections/{vhost}", Management, absent::none),
        get("/api/stream/consumers", Management, absent::none),
        get("/api/stream/consumers/{vhost}", Management, absent::none),
        get("/api/stream/publishers", Management, absent::none),
        get("/api/stream/publishers/{vhost}", Management, absent::none),
        get("/api/stream/publishers/{vhost}/{stream}", Management, absent::none),
    ]
}

#[rustfmt::skip]
fn administration() -> Vec<Route> {
    vec![
        put("/api/vhosts/{vhost}", Administrator, vhosts::declare),
        delete("/api/vhosts/{vhost}", Administrator, vhosts::delete),
    ]
}
