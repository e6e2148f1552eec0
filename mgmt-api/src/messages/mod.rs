//! What RabbitMQ's API lacks: looking into queues, and putting things right.

pub mod backup;
pub mod browse;
pub mod explain;
pub mod pause;
mod place;
pub mod relocate;
