//! What the configuration decides about the API.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

/// When the certificates that a TLS listener now uses expire, given its protocol.
pub type CertificateExpiry = Arc<dyn Fn(&str) -> Option<SystemTime> + Send + Sync>;

#[derive(Clone)]
pub struct Settings {
    /// What precedes every path on the management port.
    pub path_prefix: String,
    /// The largest definitions file to accept.
    pub max_body_bytes: usize,
    /// How long a client may be idle, take to send a request's head, or stall in sending or
    /// receiving a body.
    pub client_timeout: Duration,
    /// How long a login to the console lasts.
    pub session_lifetime: Duration,
    /// `/metrics` answers as `/metrics/per-object` does.
    pub per_object_metrics: bool,
    /// Labels of this node, for the overview.
    pub node_tags: BTreeMap<String, String>,
    pub certificate_expiry: CertificateExpiry,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            path_prefix: String::new(),
            max_body_bytes: 64 * 1024 * 1024,
            client_timeout: Duration::from_secs(30),
            session_lifetime: Duration::from_hours(8),
            per_object_metrics: false,
            node_tags: BTreeMap::new(),
            certificate_expiry: Arc::new(|_| None),
        }
    }
}
