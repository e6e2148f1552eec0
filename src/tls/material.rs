//! A listener's PEM files, and what they load as.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, bail, ensure};
use lebre_x509::{Authority, Purpose, Verifier};
use rustls::ServerConfig;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::NoServerSessionStorage;
use x509_cert::Certificate;
use x509_cert::der::Decode;

use super::{Settings, identity};

/// The contents of the files at one moment.
#[derive(Clone, PartialEq)]
pub struct Material {
    certificate: Vec<u8>,
    private_key: Vec<u8>,
    authorities: Vec<u8>,
}

#[derive(Clone)]
pub struct Loaded {
    pub config: Arc<ServerConfig>,
    /// Absent if clients are not asked for certificates.
    pub verifier: Option<Arc<Verifier>>,
    /// The earliest expiry among the listener's own chain and the authorities that vouch for
    /// clients.
    pub expiry: Option<SystemTime>,
}

impl Loaded {
    /// Warns about each unusable authority. The file is still loaded, since its other authorities
    /// may be valid.
    pub fn log_rejections(&self, settings: &Settings) {
        let Some((verifier, path)) = self.verifier.as_ref().zip(settings.authorities.as_ref())
        else {
            return;
        };
        for rejection in verifier.rejections(UnixTime::now()) {
            tracing::warn!(file = %path.display(), "{rejection}, so it vouches for no other");
        }
    }
}

impl Material {
    pub fn read(settings: &Settings) -> Result<Self> {
        let read =
            |path: &Path| fs::read(path).with_context(|| format!("cannot read {}", path.display()));
        let authorities = settings.authorities.as_deref().map(read);
        Ok(Self {
            certificate: read(&settings.certificate)?,
            private_key: read(&settings.private_key)?,
            authorities: authorities.transpose()?.unwrap_or_default(),
        })
    }

    pub fn load(&self, settings: &Settings) -> Result<Loaded> {
        let cipher_suites = settings.suites.clone();
        #[allow(deprecated, reason = "ring lacks only post-quantum key exchange")]
        let provider = Arc::new(CryptoProvider { cipher_suites, ..ring::default_provider() });
        let mut versions = rustls::ALL_VERSIONS.to_vec();
        versions.retain(|version| settings.suites.iter().any(|suite| suite.version() == *version));
        let chain = self.chain(settings)?;
        let authorities = self.client_authorities(settings)?;
        let parsed =
            chain.iter().chain(&authorities).filter_map(|der| Certificate::from_der(der).ok());
        let expiry = parsed
            .map(|certificate| certificate.tbs_certificate().validity().not_after.to_system_time())
            .min();
        let verifier = verifier(settings, authorities, &provider)?;
        let builder =
            ServerConfig::builder_with_provider(provider).with_protocol_versions(&versions)?;
        let builder = match &verifier {
            Some(verifier) => builder.with_client_cert_verifier(verifier.clone()),
            None => builder.with_no_client_auth(),
        };
        let mut config = builder
            .with_single_cert(chain, self.key(&settings.private_key)?)
            .with_context(|| {
                let key = &settings.private_key;
                let certificate = &settings.certificate;
                format!("cannot use {} as the key of {}", key.display(), certificate.display())
            })?;
        config.ignore_client_order = settings.prefers_own_order;
        if !settings.resumes_sessions {
            config.session_storage = Arc::new(NoServerSessionStorage {});
        }
        Ok(Loaded { config: Arc::new(config), verifier, expiry })
    }

    pub fn has_same_certificate(&self, other: &Self) -> bool {
        self.certificate == other.certificate
    }

    /// Fails if clients would refuse the certificate for its dates.
    pub fn check_dates(&self, settings: &Settings) -> Result<()> {
        let path = &settings.certificate;
        let own = Certificate::from_der(&certificates(&self.certificate, path)?[0])?;
        let validity = own.tbs_certificate().validity();
        let from = validity.not_before;
        let until = validity.not_after;
        let is_valid =
            (from.to_system_time()..=until.to_system_time()).contains(&SystemTime::now());
        ensure!(is_valid, "{} is valid only from {from} to {until}", path.display());
        Ok(())
    }

    /// A lone certificate gets its intermediates from the authorities' file, as in RabbitMQ.
    fn chain(&self, settings: &Settings) -> Result<Vec<CertificateDer<'static>>> {
        let mut chain = certificates(&self.certificate, &settings.certificate)?;
        let Some(path) = settings.authorities.as_ref().filter(|_| chain.len() == 1) else {
            return Ok(chain);
        };
        let mut unused = certificates(&self.authorities, path)?;
        unused.retain(|der| !identity::is_root(der));
        // If an intermediate has been renewed, the version that is in date comes first.
        unused.sort_by_cached_key(|der| {
            !Authority::parse(der, Purpose::Servers)
                .is_ok_and(|issuer| issuer.check(0, UnixTime::now()).is_ok())
        });
        while let Some(last) = chain.last()
            && let Some(index) = unused.iter().position(|der| identity::names_as_issuer(last, der))
        {
            chain.push(unused.remove(index));
        }
        Ok(chain)
    }

    fn key(&self, path: &Path) -> Result<PrivateKeyDer<'static>> {
        let path = path.display();
        if String::from_utf8_lossy(&self.private_key).contains("ENCRYPTED") {
            bail!("{path} is encrypted; decrypt it with `openssl pkey -in {path} -out NEW`");
        }
        // The parser's own error is dropped, because it can quote a line of the key.
        PrivateKeyDer::from_pem_slice(without_bom(&self.private_key))
            .map_err(|_| anyhow!("{path} holds no whole private key in PEM"))
    }

    fn client_authorities(&self, settings: &Settings) -> Result<Vec<CertificateDer<'static>>> {
        match settings.authorities.as_ref().filter(|_| settings.client_auth.is_some()) {
            Some(path) => certificates(&self.authorities, path),
            None => Ok(Vec::new()),
        }
    }
}

fn verifier(
    settings: &Settings,
    authorities: Vec<CertificateDer<'static>>,
    provider: &CryptoProvider,
) -> Result<Option<Arc<Verifier>>> {
    let Some(client_auth) = &settings.client_auth else { return Ok(None) };
    let path = settings.authorities.as_ref().context("no authority vouches for clients")?;
    let mut verifier = Verifier::new(Purpose::Clients, provider.signature_verification_algorithms);
    let total = authorities.len();
    let mut unreadable = Vec::new();
    for (number, authority) in (1..).zip(authorities) {
        unreadable.extend(verifier.add(authority).err().map(|error| (number, error)));
    }
    let path = path.display();
    let is_any_readable = unreadable.len() < total;
    for (number, error) in unreadable {
        ensure!(is_any_readable, "cannot trust {path}: {error}");
        tracing::warn!("certificate {number} in {path} vouches for nobody: {error}");
    }
    if !client_auth.is_required {
        verifier.allow_unauthenticated();
    }
    Ok(Some(Arc::new(verifier)))
}

/// Parses the certificates of a PEM file, and fails unless there is at least one.
fn certificates(pem: &[u8], path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let all: Option<Vec<_>> =
        CertificateDer::pem_slice_iter(without_bom(pem)).map(Result::ok).collect();
    all.filter(|all| !all.is_empty())
        .with_context(|| format!("{} does not hold whole certificates in PEM", path.display()))
}

fn without_bom(pem: &[u8]) -> &[u8] {
    pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem)
}
