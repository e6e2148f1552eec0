//! Where a connection comes from.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::data::records::Name;

/// The two ends of a connection, and the TLS between them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Endpoints {
    pub remote: SocketAddr,
    pub local: SocketAddr,
    pub tls: Option<Box<TlsSession>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TlsSession {
    /// The version, such as `tlsv1.3`.
    pub protocol: String,
    pub cipher: String,
    /// The application's certificate, if it was shown and verified.
    pub certificate: Option<Certificate>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Certificate {
    pub subject: String,
    pub issuer: String,
    pub validity: String,
    /// The user that the certificate stands for under SASL EXTERNAL.
    pub user: Option<Name>,
}

impl Endpoints {
    /// The connection's name, as in RabbitMQ.
    pub fn name(&self) -> String {
        let shown =
            |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
        format!("{} -> {}", shown(self.remote), shown(self.local))
    }
}
