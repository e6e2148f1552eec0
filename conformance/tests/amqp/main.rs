//! AMQP 0-9-1 as RabbitMQ speaks it. Every test passes against both brokers.

mod acknowledgements;
mod bad_input;
mod bindings;
mod channels;
mod confirms;
mod consumers;
mod content;
mod exchanges;
mod handshake;
mod health;
mod heartbeats;
mod prefetch;
mod publishing;
mod queue_lifetimes;
mod queue_types;
mod queues;
mod routing;
mod transactions;
mod tuning;
mod vhosts;
