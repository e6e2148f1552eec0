//! The definitions files in `samples/definitions`.

use std::fs;
use std::path::{Path, PathBuf};

/// What RabbitMQ 4.2 exported of a whole node, and of one of its vhosts.
pub const EXPORT: &str = "rabbitmq-4.2-export.json";
pub const VHOST_EXPORT: &str = "rabbitmq-4.2-export-vhost.json";

/// The export's users that have a password: the name, the password and a vhost that they may enter.
pub const LOGINS: [(&str, &str, &str); 8] = [
    ("guest", "guest", "/"),
    ("admin", "admin-pass-1", "/"),
    ("prometheus", "watch-pass-2", "/"),
    ("platform team", "policy-pass-3", "shop/prod"),
    ("joão", "coração-4", "logística São Paulo"),
    ("orders/api", "orders-pass-5", "shop/prod"),
    ("billing", "billing-pass-6", "shop/prod"),
    ("legacy", "legacy-pass-7", "/"),
];

pub fn sample_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("samples/definitions").join(name)
}

pub fn sample(name: &str) -> Vec<u8> {
    fs::read(sample_path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
}
