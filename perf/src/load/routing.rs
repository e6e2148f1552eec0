//! The keys, headers and bindings that take a workload's messages to its queues.

use lebre_codec::TableBuilder;

use super::Routing;

const HEADERS: [(&str, &str); 3] = [("kind", "order"), ("region", "eu"), ("tenant", "acme")];

#[derive(Default)]
pub struct Binding {
    pub key: String,
    pub arguments: TableBuilder,
}

pub fn exchange_type(routing: Routing) -> &'static str {
    match routing {
        Routing::Direct => "direct",
        Routing::Fanout => "fanout",
        Routing::Topic { .. } => "topic",
        Routing::Headers { .. } => "headers",
    }
}

pub fn key(routing: Routing, route: u16) -> String {
    match routing {
        Routing::Direct => route.to_string(),
        Routing::Topic { .. } => "eu.order.created".to_owned(),
        Routing::Fanout | Routing::Headers { .. } => String::new(),
    }
}

pub fn message_headers(count: usize) -> TableBuilder {
    let headers = HEADERS.iter().take(count);
    headers.fold(TableBuilder::default(), |table, (name, value)| table.string(name, value))
}

/// The binding that brings a queue its messages.
pub fn binding(routing: Routing, queue: u16) -> Binding {
    match routing {
        Routing::Direct | Routing::Fanout => by_key(key(routing, queue)),
        Routing::Topic { .. } => by_key("eu.order.*".to_owned()),
        Routing::Headers { .. } => by_headers(HEADERS[0].1, HEADERS[1].1),
    }
}

/// Bindings that match no message.
pub fn other_bindings(routing: Routing) -> Vec<Binding> {
    let pattern = |index| match index % 3 {
        0 => format!("region{index}.*.created"),
        1 => format!("eu.kind{index}.#"),
        _ => format!("*.order.event{index}"),
    };
    match routing {
        Routing::Direct | Routing::Fanout => Vec::new(),
        Routing::Topic { other_bindings } => (0..other_bindings).map(pattern).map(by_key).collect(),
        Routing::Headers { other_bindings } => (0..other_bindings)
            .map(|index| by_headers(&format!("kind{index}"), &format!("region{index}")))
            .collect(),
    }
}

fn by_key(key: String) -> Binding {
    Binding { key, ..Binding::default() }
}

fn by_headers(kind: &str, region: &str) -> Binding {
    let arguments = TableBuilder::default()
        .string("x-match", "all")
        .string(HEADERS[0].0, kind)
        .string(HEADERS[1].0, region);
    Binding { arguments, ..Binding::default() }
}
