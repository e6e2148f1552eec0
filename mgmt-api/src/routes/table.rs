//! Every route, and who may take it. A parameter that names a vhost must be called `{vhost}`.

use lebre_engine::catalog::PolicyKind;

use super::{BodyKind, Route, delete, get, post, put};
use crate::endpoints::exchanges::{self, explain, publish};
use crate::endpoints::messages::{browse, relocate};
use crate::endpoints::previews::dependents;
use crate::endpoints::queues::{self, holders, pause};
use crate::endpoints::workflows::{instance, lists, worklist};
use crate::endpoints::{
    absent, attention, backup, bindings, channels, cluster, connections, console, consumers,
    global_parameters, health, limits, nodes, overview, parameters, permissions, policies, rights,
    session, shovels, topology, users, vhosts,
};
use crate::http::access::Rule::{
    Administrator, Filtered, Management, Monitoring, Observer, Open, Policymaker,
};
use crate::http::conditional::Versioned::{Permission, Policy, TopicPermissions, User, Vhost};
use crate::{definitions, metrics};

pub fn all() -> impl Iterator<Item = Route> {
    [
        topology(),
        additions(),
        web_console(),
        previews(),
        workflows(),
        clients(),
        node(),
        nodes_together(),
        checks(),
        absent_features(),
        users_and_vhosts(),
        rules(),
        settings(),
    ]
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
        post("/api/queues/{vhost}/{queue}/get", Management, queues::get::get),
        post("/api/queues/{vhost}/{queue}/actions", Administrator, queues::act),
        get("/api/queues/{vhost}/{queue}/bindings", Management, bindings::list_to_queue),

        get("/api/exchanges", Management, exchanges::list),
        get("/api/exchanges/{vhost}", Management, exchanges::list),
        get("/api/exchanges/{vhost}/{exchange}", Management, exchanges::show),
        put("/api/exchanges/{vhost}/{exchange}", Management, exchanges::declare),
        delete("/api/exchanges/{vhost}/{exchange}", Management, exchanges::delete),
        post("/api/exchanges/{vhost}/{exchange}/publish", Management, publish::publish)
            .with_body(BodyKind::Message),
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
        get("/api/exchanges/{vhost}/{exchange}/messages", Management, browse::browse),
        post("/api/exchanges/{vhost}/{exchange}/move", Management, relocate::move_to),
        delete("/api/exchanges/{vhost}/{exchange}/contents", Management, exchanges::purge),
        get("/api/backup", Administrator, backup::backup),
    ]
}

#[rustfmt::skip]
fn web_console() -> Vec<Route> {
    vec![
        get("/", Open, console::page),
        get("/console/{file}", Open, console::asset),
        post("/api/session", Open, session::open).with_body(BodyKind::Login),
        get("/api/session", Management, users::whoami),
        delete("/api/session", Open, session::close),
        get("/api/attention", Filtered, attention::show),
        get("/api/topology/{vhost}", Management, topology::show),
        get("/api/queues/{vhost}/{queue}/settings", Management, queues::settings::list),
        get("/api/queues/{vhost}/{queue}/holders", Management, holders::list),
        get("/api/rights", Filtered, rights::show),
        get("/api/rights/{vhost}", Management, rights::show),
        put("/api/whoami/password", Management, users::change_own_password),
    ]
}

#[rustfmt::skip]
fn previews() -> Vec<Route> {
    vec![
        get("/api/queues/{vhost}/{queue}/dependents", Management, dependents::of_queue),
        get("/api/exchanges/{vhost}/{exchange}/dependents", Management, dependents::of_exchange),
        post("/api/previews/policies/{vhost}/{name}", Policymaker, policies::preview::<false>),
        post("/api/previews/operator-policies/{vhost}/{name}", Administrator, policies::preview::<true>),
        post("/api/previews/definitions", Administrator, definitions::preview).with_body(BodyKind::Definitions),
        post("/api/previews/definitions/{vhost}", Administrator, definitions::preview).with_body(BodyKind::Definitions),
    ]
}

#[rustfmt::skip]
fn workflows() -> Vec<Route> {
    vec![
        get("/api/workflows/{vhost}/running", Management, lists::running),
        get("/api/workflows/{vhost}/ended", Management, lists::ended),
        get("/api/workflows/{vhost}/instances/{id}", Management, instance::show),
        get("/api/worklist/{vhost}", Management, worklist::list),
        post("/api/worklist/{vhost}/{role}", Management, worklist::submit).with_body(BodyKind::Message),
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
fn nodes_together() -> Vec<Route> {
    vec![
        get("/api/cluster", Monitoring, cluster::show),
        put("/api/cluster/nodes/{node}", Administrator, cluster::join),
        delete("/api/cluster/nodes/{node}", Administrator, cluster::remove),
        put("/api/cluster/nodes/{node}/drain", Administrator, cluster::drain),
        delete("/api/cluster/nodes/{node}/drain", Administrator, cluster::drain),
        post("/api/cluster/rebalance", Administrator, cluster::rebalance),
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
        get("/api/health/checks/local-alarms", Management, health::local_alarms),
        get("/api/health/checks/virtual-hosts", Management, health::in_service),
        get("/api/health/checks/port-listener/{port}", Management, health::port_listener),
        get("/api/health/checks/protocol-listener/{protocols}", Management, health::protocol_listener),
        get("/api/health/checks/certificate-expiration/{count}/{unit}", Management, health::certificate_expiration),
        get("/api/health/checks/node-is-quorum-critical", Management, health::quorum_critical),
        get("/api/health/checks/metadata-store/initialized", Management, health::in_service),
        get("/api/health/checks/metadata-store/initialized/with-data", Management, health::in_service),
        get("/api/health/checks/quorum-queues-without-elected-leaders/{*which}", Management, health::queues_without_leaders),
        get("/api/healthchecks/node", Management, health::local_alarms),
        get("/api/healthchecks/node/{node}", Management, health::alarms_of_node),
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
fn users_and_vhosts() -> Vec<Route> {
    vec![
        get("/api/whoami", Management, users::whoami),
        get("/api/auth/hash_password/{password}", Administrator, users::hash_password),
        get("/api/users", Administrator, users::list),
        get("/api/users/without-permissions", Administrator, users::without_permissions),
        post("/api/users/bulk-delete", Administrator, users::bulk_delete),
        get("/api/users/{user}", Administrator, users::get).of(User),
        put("/api/users/{user}", Administrator, users::put).of(User),
        delete("/api/users/{user}", Administrator, users::delete).of(User),
        get("/api/users/{user}/permissions", Administrator, permissions::list),
        get("/api/users/{user}/topic-permissions", Administrator, permissions::list_topics),

        get("/api/vhosts", Management, vhosts::list),
        get("/api/vhosts/{vhost}", Administrator, vhosts::get).of(Vhost),
        put("/api/vhosts/{vhost}", Administrator, vhosts::put).of(Vhost),
        delete("/api/vhosts/{vhost}", Administrator, vhosts::delete).of(Vhost),
        post("/api/vhosts/{vhost}/deletion/protection", Administrator, vhosts::protect),
        delete("/api/vhosts/{vhost}/deletion/protection", Administrator, vhosts::unprotect),
        post("/api/vhosts/{vhost}/start/{node}", Administrator, vhosts::start),
        get("/api/vhosts/{vhost}/permissions", Administrator, permissions::list),
        get("/api/vhosts/{vhost}/topic-permissions", Administrator, permissions::list_topics),

        get("/api/permissions", Administrator, permissions::list),
        get("/api/permissions/{vhost}/{user}", Administrator, permissions::get).of(Permission),
        put("/api/permissions/{vhost}/{user}", Administrator, permissions::put).of(Permission),
        delete("/api/permissions/{vhost}/{user}", Administrator, permissions::delete).of(Permission),
        get("/api/topic-permissions", Administrator, permissions::list_topics),
        get("/api/topic-permissions/{vhost}/{user}", Administrator, permissions::get_topics).of(TopicPermissions),
        put("/api/topic-permissions/{vhost}/{user}", Administrator, permissions::put_topic).of(TopicPermissions),
        delete("/api/topic-permissions/{vhost}/{user}", Administrator, permissions::delete_topics).of(TopicPermissions),
        get("/api/topic-permissions/{vhost}/{user}/{exchange}", Administrator, permissions::get_topics).of(TopicPermissions),
        put("/api/topic-permissions/{vhost}/{user}/{exchange}", Administrator, permissions::put_topic).of(TopicPermissions),
        delete("/api/topic-permissions/{vhost}/{user}/{exchange}", Administrator, permissions::delete_topics).of(TopicPermissions),
    ]
}

#[rustfmt::skip]
fn rules() -> Vec<Route> {
    const USER: bool = false;
    const OPERATOR: bool = true;
    vec![
        get("/api/policies", Management, policies::list::<USER>),
        get("/api/policies/{vhost}", Management, policies::list::<USER>),
        get("/api/policies/{vhost}/{name}", Policymaker, policies::get::<USER>).of(Policy(PolicyKind::User)),
        put("/api/policies/{vhost}/{name}", Policymaker, policies::put::<USER>).of(Policy(PolicyKind::User)),
        delete("/api/policies/{vhost}/{name}", Policymaker, policies::delete::<USER>).of(Policy(PolicyKind::User)),
        get("/api/operator-policies", Management, policies::list::<OPERATOR>),
        get("/api/operator-policies/{vhost}", Management, policies::list::<OPERATOR>),
        get("/api/operator-policies/{vhost}/{name}", Administrator, policies::get::<OPERATOR>).of(Policy(PolicyKind::Operator)),
        put("/api/operator-policies/{vhost}/{name}", Administrator, policies::put::<OPERATOR>).of(Policy(PolicyKind::Operator)),
        delete("/api/operator-policies/{vhost}/{name}", Administrator, policies::delete::<OPERATOR>).of(Policy(PolicyKind::Operator)),

        get("/api/vhost-limits", Observer, limits::list_of_vhosts),
        get("/api/vhost-limits/{vhost}", Observer, limits::list_of_vhosts).of(Vhost),
        put("/api/vhost-limits/{vhost}/{name}", Administrator, limits::put_of_vhost).of(Vhost),
        delete("/api/vhost-limits/{vhost}/{name}", Administrator, limits::delete_of_vhost).of(Vhost),
        get("/api/user-limits", Administrator, limits::list_of_users),
        get("/api/user-limits/{user}", Filtered, limits::list_of_user).of(User),
        put("/api/user-limits/{user}/{name}", Administrator, limits::put_of_user).of(User),
        delete("/api/user-limits/{user}/{name}", Administrator, limits::delete_of_user).of(User),
    ]
}

#[rustfmt::skip]
fn settings() -> Vec<Route> {
    vec![
        get("/api/parameters", Policymaker, parameters::list),
        get("/api/parameters/{component}", Policymaker, parameters::list),
        get("/api/parameters/{component}/{vhost}", Policymaker, parameters::list),
        get("/api/parameters/{component}/{vhost}/{name}", Policymaker, parameters::get),
        put("/api/parameters/{component}/{vhost}/{name}", Policymaker, parameters::put),
        delete("/api/parameters/{component}/{vhost}/{name}", Policymaker, parameters::delete),
        get("/api/global-parameters", Policymaker, global_parameters::list),
        get("/api/global-parameters/{name}", Policymaker, global_parameters::get),
        put("/api/global-parameters/{name}", Policymaker, global_parameters::put),
        delete("/api/global-parameters/{name}", Policymaker, global_parameters::delete),
        get("/api/cluster-name", Management, global_parameters::get_cluster_name),
        put("/api/cluster-name", Administrator, global_parameters::put_cluster_name),

        get("/api/shovels", Monitoring, shovels::list),
        get("/api/shovels/{vhost}", Monitoring, shovels::list),
        get("/api/shovels/vhost/{vhost}/{name}", Monitoring, shovels::get),
        delete("/api/shovels/vhost/{vhost}/{name}", Policymaker, shovels::delete),
        delete("/api/shovels/vhost/{vhost}/{name}/restart", Monitoring, shovels::restart),

        get("/api/definitions", Administrator, definitions::export),
        post("/api/definitions", Administrator, definitions::import).with_body(BodyKind::Definitions),
        get("/api/definitions/{vhost}", Administrator, definitions::export),
        post("/api/definitions/{vhost}", Administrator, definitions::import).with_body(BodyKind::Definitions),
        get("/api/all-configuration", Administrator, definitions::export),
        post("/api/all-configuration", Administrator, definitions::import).with_body(BodyKind::Definitions),
    ]
}
