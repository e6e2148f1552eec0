//! A broker that is reached by its URL, with a login.

use std::fs::File;
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fmt};

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::http::request::Builder;
use hyper::{Uri, header};
use lebre_x509::{Purpose, Verifier};
use percent_encoding::percent_decode_str;
use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::failure::{Code, Failure, Outcome};
use crate::files::{ask_password, read_password};

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

#[derive(clap::Args)]
#[group(id = "remote")]
pub struct Options {
    /// The management API of a broker anywhere. By default `$LEBRE_URL`.
    #[arg(long, global = true, value_name = "http[s]://USER@HOST:PORT")]
    pub url: Option<String>,
    /// Holds the user's password. Otherwise it is `$LEBRE_PASSWORD`, or is asked for.
    #[arg(long, global = true, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// The authorities to trust for https, instead of the system's.
    #[arg(long, global = true, value_name = "PEM")]
    ca_cert: Option<PathBuf>,
    /// A client certificate for https.
    #[arg(long, global = true, value_name = "PEM")]
    client_cert: Option<PathBuf>,
    /// Its key, unless that is in the same file.
    #[arg(long, global = true, value_name = "PEM")]
    client_key: Option<PathBuf>,
}

pub struct Remote {
    /// `HOST:PORT`, as it was given.
    pub authority: String,
    host: String,
    port: u16,
    prefix: String,
    authorization: String,
    tls: Option<TlsConnector>,
}

impl Remote {
    pub fn new(url: &str, options: &Options) -> Outcome<Self> {
        // The URL may hold a password, so no error quotes it.
        let malformed = || Code::Usage.because("the URL must be like https://USER@HOST:PORT");
        let (scheme, rest) = url.trim().split_once("://").ok_or_else(malformed)?;
        let (login, rest) = rest.rsplit_once('@').ok_or_else(malformed)?;
        let uri: Uri = format!("{scheme}://{rest}").parse().map_err(|_| malformed())?;
        let authority = uri.authority().ok_or_else(malformed)?;
        let (tls, usual_port) = match uri.scheme_str() {
            Some("http") if options.ca_cert.is_some() || options.client_cert.is_some() => {
                return Err(Code::Usage.because("a certificate needs an https URL; over http the password would go in the clear"));
            }
            Some("http") => (None, 80),
            Some("https") => (Some(connector(options)?), 443),
            _ => return Err(malformed()),
        };
        let has_port = authority.as_str() != authority.host();
        let path = uri.path().trim_end_matches('/');
        Ok(Self {
            authority: authority.to_string(),
            host: authority.host().trim_matches(['[', ']']).to_owned(),
            port: if has_port { authority.port_u16().ok_or_else(malformed)? } else { usual_port },
            prefix: path.strip_suffix("/api").unwrap_or(path).to_owned(),
            authorization: authorization(login, options)?,
            tls,
        })
    }

    pub fn address(&self, head: Builder, path: &str) -> Builder {
        head.uri(format!("{}{path}", self.prefix))
            .header(header::HOST, &self.authority)
            .header(header::AUTHORIZATION, &self.authorization)
    }

    pub async fn connect(&self) -> Outcome<Box<dyn Stream>> {
        self.open().await.map_err(|cause| {
            Code::Unavailable.because(format_args!("cannot reach {}: {cause}", self.authority))
        })
    }

    async fn open(&self) -> io::Result<Box<dyn Stream>> {
        let socket = TcpStream::connect((&*self.host, self.port)).await?;
        socket.set_nodelay(true)?;
        let Some(tls) = &self.tls else { return Ok(Box::new(socket)) };
        let name = ServerName::try_from(self.host.clone()).map_err(io::Error::other)?;
        Ok(Box::new(tls.connect(name, socket).await?))
    }
}

fn authorization(login: &str, options: &Options) -> Outcome<String> {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let (user, password) = if let Some((user, password)) = login.split_once(':') {
        (user, decode(password))
    } else if let Some(path) = &options.password_file {
        let read = File::open(path).and_then(|file| read_password(BufReader::new(file)));
        (login, read.map_err(Failure::of_file(path))?)
    } else if let Ok(password) = env::var("LEBRE_PASSWORD") {
        (login, password)
    } else {
        let missing = "give the password in LEBRE_PASSWORD or --password-file";
        let asked = ask_password(&format!("Log in as {} with password", decode(login)))?;
        (login, asked.ok_or_else(|| Code::Usage.because(missing))?)
    };
    Ok(format!("Basic {}", BASE64_STANDARD.encode(format!("{}:{password}", decode(user)))))
}

fn connector(options: &Options) -> Outcome<TlsConnector> {
    #[allow(deprecated, reason = "ring lacks only post-quantum key exchange")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut verifier = Verifier::new(Purpose::Servers, provider.signature_verification_algorithms);
    let authorities = match &options.ca_cert {
        Some(path) => certificates(path)?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    for authority in authorities {
        // A system's bundle may have a malformed certificate, which then vouches for nobody.
        let _ = verifier.add(authority);
    }
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| Code::Software.because(error))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let Some(path) = &options.client_cert else {
        return Ok(Arc::new(config.with_no_client_auth()).into());
    };
    let key_path = options.client_key.as_ref().unwrap_or(path);
    let key = PrivateKeyDer::from_pem_file(key_path).map_err(|error| unusable(key_path, error))?;
    let config = config.with_client_auth_cert(certificates(path)?, key);
    Ok(Arc::new(config.map_err(|error| unusable(key_path, error))?).into())
}

fn certificates(path: &Path) -> Outcome<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    let found = found.map_err(|cause| unusable(path, cause))?;
    if found.is_empty() { Err(unusable(path, "it holds no PEM certificate")) } else { Ok(found) }
}

fn unusable(path: &Path, cause: impl fmt::Display) -> Failure {
    Failure::of_file(path)(io::Error::other(cause.to_string()))
}
