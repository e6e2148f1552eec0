//! What a running broker holds: its queues, exchanges and bindings, its clients, and itself.

pub mod absent;
pub mod bindings;
pub mod channels;
pub mod cluster;
pub mod connections;
pub mod consumers;
pub mod exchanges;
pub mod get;
pub mod health;
pub mod holders;
pub mod nodes;
pub mod overview;
pub mod publish;
pub mod queues;

/// A name as it is declared: RabbitMQ drops line breaks there, over HTTP as over AMQP.
fn clean_name(name: &str) -> String {
    name.replace(['\r', '\n'], "")
}
