//! The API on a real node, in this process, where a test can choose its address and list the routes.

mod access;
mod console;
mod figures;
mod health;
mod messages;
mod requests;
mod rig;
mod session;
