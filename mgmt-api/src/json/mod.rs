//! Reading and writing JSON in the forms that RabbitMQ's API uses.

pub mod content;
pub mod document;
pub mod fields;
pub mod listing;
pub mod tables;
