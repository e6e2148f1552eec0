//! The handlers, with a file or a folder for each URL prefix. [`crate::routes`] lists their paths.
//!
//! Each kind of object that a definitions file holds has one `parse`, from JSON to commands, and one
//! `render`. Its handlers and [`crate::definitions`] share them.

pub mod absent;
pub mod attention;
pub mod backup;
pub mod bindings;
pub mod changes;
pub mod channels;
pub mod cluster;
pub mod connections;
pub mod console;
pub mod consumers;
pub mod exchanges;
pub mod global_parameters;
pub mod health;
pub mod limits;
pub mod messages;
pub mod nodes;
pub mod overview;
pub mod parameters;
pub mod path_filter;
pub mod permissions;
pub mod policies;
pub mod previews;
pub mod queues;
pub mod rights;
pub mod session;
pub mod shovels;
pub mod topology;
pub mod users;
pub mod vhosts;
pub mod workflows;
