//! A TLS client, through which the harness's plain clients reach a TLS listener.

use std::io;
use std::net::TcpStream;
use std::sync::Arc;

use lebre_conformance::{Http, Proxy, Response, TIMEOUT};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, SupportedProtocolVersion};

use crate::support::certificates::{Authority, Identity};

pub struct TlsClient(Arc<ClientConfig>);

impl TlsClient {
    pub fn new(trusted: &Authority, identity: Option<&Identity>) -> Self {
        Self::speaking(rustls::ALL_VERSIONS, trusted, identity)
    }

    pub fn speaking(
        versions: &[&'static SupportedProtocolVersion],
        trusted: &Authority,
        identity: Option<&Identity>,
    ) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(trusted.pem().as_bytes()).unwrap()).unwrap();
        #[allow(deprecated, reason = "it is the provider that the broker uses")]
        let builder =
            ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let builder =
            builder.with_protocol_versions(versions).unwrap().with_root_certificates(roots);
        Self(Arc::new(match identity {
            None => builder.with_no_client_auth(),
            Some(Identity { chain, key }) => {
                let chain = CertificateDer::pem_slice_iter(chain.as_bytes()).map(Result::unwrap);
                let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap();
                builder.with_client_auth_cert(chain.collect(), key).unwrap()
            }
        }))
    }

    pub fn handshake(&self, address: &str) -> io::Result<ClientConnection> {
        let name = "localhost".try_into().unwrap();
        let mut connection = ClientConnection::new(self.0.clone(), name).unwrap();
        let mut socket = TcpStream::connect(address)?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        connection.complete_io(&mut socket)?;
        Ok(connection)
    }

    /// The address of a proxy that carries plain clients to `address` over TLS.
    pub fn tunnel(&self, address: &str) -> String {
        Proxy::to(address).with_tls(self.0.clone().into()).address().to_owned()
    }

    /// A GET without credentials, over TLS.
    pub fn get(&self, address: &str, path: &str) -> anyhow::Result<Response> {
        Http::new(&self.tunnel(address)).with_credentials(None).send("GET", path, Vec::new())
    }
}
