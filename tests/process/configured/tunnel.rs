//! A TLS client that lends its connection to the harness's plain ones.

use std::io;
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use lebre_conformance::PATIENCE;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, SupportedProtocolVersion};
use tokio_rustls::TlsConnector;

use super::certificates::{Authority, Identity};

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
        socket.set_read_timeout(Some(PATIENCE))?;
        connection.complete_io(&mut socket)?;
        Ok(connection)
    }

    /// A loopback address, whose one client is carried to `address` over TLS.
    pub fn tunnel(&self, address: &str) -> String {
        let entrance = TcpListener::bind("127.0.0.1:0").unwrap();
        let local = entrance.local_addr().unwrap().to_string();
        let connector = TlsConnector::from(self.0.clone());
        let address = address.to_owned();
        std::thread::spawn(move || carry(entrance.accept()?.0, &connector, &address));
        local
    }
}

#[tokio::main(flavor = "current_thread")]
async fn carry(client: TcpStream, connector: &TlsConnector, address: &str) -> io::Result<()> {
    client.set_nonblocking(true)?;
    let mut client = tokio::net::TcpStream::from_std(client)?;
    let broker = tokio::net::TcpStream::connect(address).await?;
    client.set_nodelay(true).and(broker.set_nodelay(true))?;
    let mut broker = connector.connect("localhost".try_into().unwrap(), broker).await?;
    tokio::io::copy_bidirectional(&mut client, &mut broker).await.map(drop)
}
