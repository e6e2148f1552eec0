//! TLS for every listener, with certificates that can be replaced while it runs.

mod identity;
mod material;
mod reload;

use std::io;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use lebre_engine::status::{Certificate, TlsSession};
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::{HandshakeKind, ProtocolVersion, ServerConnection, SupportedCipherSuite};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use x509_cert::der::Decode;

pub use self::identity::{AltName, LoginFrom};
use self::material::{Loaded, Material};
use self::reload::Reloader;

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub certificate: PathBuf,
    pub private_key: PathBuf,
    /// The file of the authorities that vouch for clients, and of any intermediates that
    /// `certificate` needs.
    pub authorities: Option<PathBuf>,
    /// If this is `None`, clients are not asked for certificates.
    pub client_auth: Option<ClientAuth>,
    /// The cipher suites, which also decide the TLS versions.
    pub suites: Vec<SupportedCipherSuite>,
    pub prefers_own_order: bool,
    pub resumes_sessions: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClientAuth {
    pub is_required: bool,
    pub max_intermediates: usize,
}

/// The settings that all listeners share.
#[derive(Clone, Copy, Debug)]
pub struct Handshake {
    pub timeout: Duration,
    pub login_from: LoginFrom,
}

#[derive(Clone)]
pub struct Acceptor {
    current: watch::Receiver<Loaded>,
    handshake: Handshake,
    max_intermediates: usize,
}

impl Acceptor {
    /// Loads the files, and watches them for as long as a clone of the acceptor lives.
    pub fn start(settings: &Settings, handshake: Handshake) -> Result<Self> {
        let material = Material::read(settings)?;
        let (sender, current) = watch::channel(material.load(settings)?);
        // A certificate that is out of date must not keep the other listeners down, and its renewal
        // will be picked up.
        if let Err(error) = material.check_dates(settings) {
            tracing::error!("clients will refuse this certificate: {error:#}");
        }
        current.borrow().log_rejections(settings);
        let reloader = Reloader::new(settings.clone(), material);
        std::thread::Builder::new()
            .name("certificates".into())
            .spawn(move || reloader.run(&sender))?;
        let max_intermediates = settings.client_auth.as_ref().map_or(0, |c| c.max_intermediates);
        Ok(Self { current, handshake, max_intermediates })
    }

    pub fn expiry(&self) -> Option<SystemTime> {
        self.current.borrow().expiry
    }

    pub async fn accept(
        &self,
        socket: TcpStream,
    ) -> io::Result<(TlsStream<TcpStream>, TlsSession)> {
        let Loaded { config, verifier, .. } = self.current.borrow().clone();
        let acceptor = TlsAcceptor::from(config);
        let stream =
            tokio::time::timeout(self.handshake.timeout, acceptor.accept(socket)).await??;
        let connection = stream.get_ref().1;
        // rustls verifies nothing when a session is resumed, and a client can resume for ever.
        if connection.handshake_kind() == Some(HandshakeKind::Resumed)
            && let Some(verifier) = verifier
            && let Some([own, shown @ ..]) = connection.peer_certificates()
        {
            verifier.verify(own, shown, UnixTime::now()).map_err(io::Error::other)?;
        }
        let session = self.describe(connection)?;
        Ok((stream, session))
    }

    fn describe(&self, connection: &ServerConnection) -> io::Result<TlsSession> {
        let is_latest = connection.protocol_version() == Some(ProtocolVersion::TLSv1_3);
        let cipher = connection.negotiated_cipher_suite().and_then(|suite| suite.suite().as_str());
        let chain = connection.peer_certificates().and_then(<[_]>::split_first);
        Ok(TlsSession {
            protocol: if is_latest { "tlsv1.3" } else { "tlsv1.2" }.into(),
            cipher: cipher.unwrap_or_default().replace("TLS13_", "TLS_"),
            certificate: chain.map(|(own, issuers)| self.identify(own, issuers)).transpose()?,
        })
    }

    fn identify(
        &self,
        own: &CertificateDer,
        issuers: &[CertificateDer],
    ) -> io::Result<Certificate> {
        if issuers.iter().filter(|der| !identity::is_root(der)).count() > self.max_intermediates {
            return Err(io::Error::other("the client's chain is longer than `depth` allows"));
        }
        // rustls has verified the certificate. If this stricter parser refuses it, it names no
        // user.
        let Ok(own) = x509_cert::Certificate::from_der(own) else {
            return Ok(Certificate::default());
        };
        let own = own.tbs_certificate();
        Ok(Certificate {
            subject: identity::distinguished_name(own.subject()).unwrap_or_default(),
            issuer: identity::distinguished_name(own.issuer()).unwrap_or_default(),
            validity: format!("{} - {}", own.validity().not_before, own.validity().not_after),
            user: identity::login_name(own, self.handshake.login_from).map(Into::into),
        })
    }
}
