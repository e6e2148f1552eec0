//! TLS listeners and client certificates.

mod authorities;
mod client;
mod listeners;
