//! What all requests share: the connection, logins, access rules, bodies and errors.

pub mod access;
pub mod body;
pub mod conditional;
pub mod error;
pub mod gate;
pub mod notices;
pub mod offload;
pub mod query;
pub mod scope;
pub mod server;
pub mod settings;
pub mod web_session;
