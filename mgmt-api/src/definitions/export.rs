//! Writes definitions sorted, with one object a line, so that two exports diff well.

use std::fmt::Write;

use lebre_engine::catalog::{
    BindingRecord, Catalog, Destination, Exchange, PolicyKind, QueueEntry, QueueKind, Vhost,
};
use lebre_engine::{RABBITMQ_VERSION, VERSION};
use serde_json::{Value, json};

use super::plan::is_reserved;
use crate::endpoints::path_filter::located;
use crate::endpoints::{
    global_parameters, limits, parameters, permissions, policies, queues, users, vhosts,
};
use crate::json::tables;

pub fn node(catalog: &Catalog, cluster_name: &str, default_kind: QueueKind) -> String {
    let vhosts = sorted(catalog.vhosts(), |vhost| &vhost.record.name).collect();
    let mut out = Export::new(catalog, vhosts, Form::Node);
    out.field("original_cluster_name", cluster_name);
    out.field("explanation", format!("Definitions of cluster '{cluster_name}'"));
    out.list("users", sorted(catalog.users(), |user| &user.name).map(users::render));
    let all = out.vhosts.clone().into_iter();
    out.list("vhosts", all.map(|vhost| vhosts::render(&vhost.record, default_kind)));
    out.of_vhosts("permissions", |vhost| {
        sorted(vhost.permissions(), |permission| &permission.user).map(permissions::render)
    });
    out.of_vhosts("topic_permissions", |vhost| {
        let all = sorted(vhost.topic_permissions(), |permission| {
            (&permission.user, &permission.exchange)
        });
        all.map(permissions::render_topic)
    });
    let all = sorted(catalog.global_parameters(), |parameter| &parameter.name);
    out.list("global_parameters", all.map(global_parameters::render));
    out.finish()
}

pub fn vhost(catalog: &Catalog, vhost: &Vhost, default_kind: QueueKind) -> String {
    let mut out = Export::new(catalog, vec![vhost], Form::OneVhost);
    let record = &vhost.record;
    out.field("original_vhost_name", &*record.name);
    out.field("explanation", format!("Definitions of virtual host '{}'", record.name));
    out.field("metadata", vhosts::render(record, default_kind)["metadata"].take());
    out.field("description", &*record.description);
    out.field("limits", limits::render(&record.limits));
    out.finish()
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Node,
    OneVhost,
}

struct Export<'a> {
    catalog: &'a Catalog,
    vhosts: Vec<&'a Vhost>,
    form: Form,
    text: String,
}

impl<'a> Export<'a> {
    fn new(catalog: &'a Catalog, vhosts: Vec<&'a Vhost>, form: Form) -> Self {
        let mut out = Self { catalog, vhosts, form, text: String::new() };
        out.field("rabbit_version", RABBITMQ_VERSION);
        out.field("rabbitmq_version", RABBITMQ_VERSION);
        out.field("product_name", "lebre");
        out.field("product_version", VERSION);
        let format = if form == Form::Node { "cluster" } else { "single_virtual_host" };
        out.field("rabbitmq_definition_format", format);
        out
    }

    /// Adds the sections that a node's export and a vhost's export both have.
    fn finish(mut self) -> String {
        let catalog = self.catalog;
        self.of_vhosts("parameters", |vhost| {
            let all = sorted(parameters::of(vhost, None), |parameter| (parameter.0, parameter.1));
            all.map(parameters::render)
        });
        self.of_vhosts("policies", |vhost| {
            sorted(policies::of_kind(vhost, PolicyKind::User), |policy| &policy.name)
                .map(policies::render)
        });
        self.of_vhosts("queues", |vhost| {
            let all = vhost.queues().map(AsRef::as_ref).filter(|queue| is_exported(queue));
            sorted(all, |queue| &queue.record.name).map(queue)
        });
        self.of_vhosts("exchanges", |vhost| {
            let all = vhost.exchanges().filter(|exchange| !is_reserved(&exchange.record.name));
            sorted(all, |exchange| &exchange.record.name).map(exchange)
        });
        self.of_vhosts("bindings", |vhost| {
            let all = vhost.exchanges().flat_map(Exchange::bindings);
            let all = all.filter_map(|binding| Some((&**binding, destination(catalog, binding)?)));
            sorted(all, |&(binding, to)| {
                (&binding.source, to, &binding.routing_key, &binding.arguments)
            })
            .map(binding)
        });
        self.text + "\n}\n"
    }

    fn key(&mut self, key: &str) {
        let before = if self.text.is_empty() { "{" } else { "," };
        self.text.extend([before, "\n  \"", key, "\": "]);
    }

    fn value(&mut self, value: &Value) {
        // Writing to a string cannot fail.
        let _ = write!(self.text, "{value}");
    }

    fn field(&mut self, key: &str, value: impl Into<Value>) {
        self.key(key);
        self.value(&value.into());
    }

    fn list(&mut self, key: &str, objects: impl Iterator<Item = Value>) {
        self.key(key);
        let mut is_empty = true;
        for object in objects {
            self.text.push_str(if is_empty { "[\n    " } else { ",\n    " });
            self.value(&object);
            is_empty = false;
        }
        self.text.push_str(if is_empty { "[]" } else { "\n  ]" });
    }

    fn of_vhosts<I: Iterator<Item = Value>>(
        &mut self,
        key: &str,
        objects: impl Fn(&'a Vhost) -> I,
    ) {
        let form = self.form;
        let of_vhost = |vhost| {
            objects(vhost)
                .map(move |object| if form == Form::Node { located(object, vhost) } else { object })
        };
        self.list(key, self.vhosts.clone().into_iter().flat_map(of_vhost));
    }
}

fn sorted<T, K: Ord>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> std::vec::IntoIter<T> {
    let mut items: Vec<_> = items.into_iter().collect();
    items.sort_unstable_by_key(key);
    items.into_iter()
}

/// No import could declare an exclusive or a server-named queue.
fn is_exported(queue: &QueueEntry) -> bool {
    queue.owner.is_none() && !is_reserved(&queue.record.name)
}

/// Returns the type and name of the binding's destination, if the destination is exported.
fn destination<'a>(catalog: &'a Catalog, binding: &'a BindingRecord) -> Option<[&'a str; 2]> {
    match &binding.destination {
        Destination::Exchange(name) => Some(["exchange", name]),
        Destination::Queue(key) => catalog
            .queue(*key)
            .filter(|queue| is_exported(queue))
            .map(|queue| ["queue", &queue.record.name]),
    }
}

fn queue(queue: &QueueEntry) -> Value {
    let record = &queue.record;
    json!({
        "name": record.name,
        "durable": record.durable,
        "auto_delete": record.auto_delete,
        "arguments": queues::arguments(queue),
    })
}

fn exchange(exchange: &Exchange) -> Value {
    let record = &exchange.record;
    json!({
        "name": record.name,
        "type": exchange.kind_name(),
        "durable": record.durable,
        "auto_delete": record.auto_delete,
        "internal": record.internal,
        "arguments": tables::to_json(&record.arguments),
    })
}

fn binding((binding, [kind, name]): (&BindingRecord, [&str; 2])) -> Value {
    json!({
        "source": binding.source,
        "destination": name,
        "destination_type": kind,
        "routing_key": tables::text(&binding.routing_key),
        "arguments": tables::to_json(&binding.arguments),
    })
}
