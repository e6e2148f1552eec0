//! Verifies a peer's certificate against a file of authorities.
//!
//! webpki takes each certificate of the file as a bare name and key, and would trust one that has
//! expired or is no CA. So every path that webpki finds is checked again here, at each handshake.

use std::cell::RefCell;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, TrustAnchor, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, OtherError, RootCertStore,
    SignatureScheme,
};
use webpki::{EndEntityCert, KeyUsage, VerifiedPath};

use crate::authority::{Authority, Defect, Purpose};

#[derive(Debug)]
struct Trusted {
    der: CertificateDer<'static>,
    authority: Authority,
}

/// A certificate that does not vouch for a peer, and why.
#[derive(Debug, thiserror::Error)]
#[error("the certificate of {subject} {reason}")]
pub struct Rejection {
    subject: String,
    reason: Defect,
}

#[derive(Debug)]
pub struct Verifier {
    purpose: Purpose,
    algorithms: WebPkiSupportedAlgorithms,
    trusted: Vec<Trusted>,
    /// One for each of `trusted`, in the same order.
    anchors: RootCertStore,
    subjects: Vec<DistinguishedName>,
    is_mandatory: bool,
}

impl Rejection {
    fn of(authority: &Authority, reason: Defect) -> Self {
        Self { subject: authority.subject.to_string(), reason }
    }
}

impl Verifier {
    /// Makes a verifier that trusts no authority yet.
    pub fn new(purpose: Purpose, algorithms: WebPkiSupportedAlgorithms) -> Self {
        let anchors = RootCertStore::empty();
        Self {
            purpose,
            algorithms,
            trusted: Vec::new(),
            anchors,
            subjects: Vec::new(),
            is_mandatory: true,
        }
    }

    /// Lets clients in that show no certificate.
    pub fn allow_unauthenticated(&mut self) {
        self.is_mandatory = false;
    }

    /// Trusts a certificate, and fails only if it is malformed. Whether it may issue others is
    /// checked at each handshake.
    pub fn add(&mut self, der: CertificateDer<'static>) -> anyhow::Result<()> {
        let authority = Authority::parse(&der, self.purpose)?;
        let mut anchor = RootCertStore::empty();
        anchor.add(der.clone())?;
        self.subjects.extend(anchor.subjects());
        self.anchors.extend(anchor.roots);
        self.trusted.push(Trusted { der, authority });
        Ok(())
    }

    /// Lists the trusted certificates that cannot vouch for others at this time.
    pub fn rejections(&self, now: UnixTime) -> impl Iterator<Item = Rejection> {
        let authorities = self.trusted.iter().map(|trusted| &trusted.authority);
        authorities.filter_map(move |authority| {
            Some(Rejection::of(authority, authority.check(0, now).err()?))
        })
    }

    pub fn verify(
        &self,
        own: &CertificateDer<'_>,
        shown: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<(), Error> {
        let mut intermediates = shown.to_vec();
        // webpki applies a root's name constraints only to a path that it has followed to that root.
        if self.trusted.iter().any(|trusted| trusted.authority.has_name_constraints) {
            let others = self.trusted.iter().filter(|trusted| !trusted.authority.is_root());
            intermediates.extend(others.map(|trusted| trusted.der.clone()));
        }
        let usage = match self.purpose {
            Purpose::Clients => KeyUsage::client_auth(),
            Purpose::Servers => KeyUsage::server_auth(),
        };
        let rejection = RefCell::new(None);
        let check_path = |path: &VerifiedPath<'_>| {
            self.check_path(path, now).map_err(|found| {
                rejection.replace(Some(found));
                webpki::Error::UnknownIssuer
            })
        };
        let own = EndEntityCert::try_from(own).map_err(refusal)?;
        let algorithms = self.algorithms.all;
        let anchors = &self.anchors.roots;
        own.verify_for_usage(
            algorithms,
            anchors,
            &intermediates,
            now,
            usage,
            None,
            Some(&check_path),
        )
        .map(drop)
        .map_err(|error| rejection.take().map_or_else(|| refusal(error), |found| other(&found)))
    }

    fn check_path(&self, path: &VerifiedPath<'_>, now: UnixTime) -> Result<(), Rejection> {
        let mut below = 0;
        for intermediate in path.intermediate_certificates() {
            // webpki has checked all of an intermediate but its key usage, with a laxer parser.
            let authority = Authority::parse(&intermediate.der(), self.purpose).ok();
            if let Some(authority) = &authority {
                authority.check(below, now).map_err(|reason| Rejection::of(authority, reason))?;
            }
            below += usize::from(authority.is_none_or(|authority| !authority.is_root()));
        }
        let own = path.end_entity().der();
        // A renewed certificate has the name and key of the old one, so there can be several.
        any_passes(self.with_anchor(path.anchor()).map(|trusted| {
            // A self-signed certificate that is itself in the file need not be a CA.
            if trusted.der == own {
                return Ok(());
            }
            self.check_upwards(&trusted.authority, below, now, &[])
        }))
    }

    fn with_anchor(&self, anchor: &TrustAnchor<'_>) -> impl Iterator<Item = &Trusted> {
        let pairs = self.trusted.iter().zip(&self.anchors.roots);
        pairs.filter(move |(_, own)| *own == anchor).map(|(trusted, _)| trusted)
    }

    /// Checks an authority, and then its issuers as far as the file has them. Names suffice to link
    /// them, because the file is trusted.
    fn check_upwards(
        &self,
        authority: &Authority,
        below: usize,
        now: UnixTime,
        visited: &[&Authority],
    ) -> Result<(), Rejection> {
        authority.check(below, now).map_err(|reason| Rejection::of(authority, reason))?;
        if authority.has_name_constraints && !visited.is_empty() {
            return Err(Rejection::of(authority, Defect::NameConstraints));
        }
        if authority.is_root() {
            return Ok(());
        }
        let visited = [visited, &[authority]].concat();
        let issuers = self.trusted.iter().map(|trusted| &trusted.authority).filter(|issuer| {
            issuer.subject == authority.issuer
                && !visited.iter().any(|seen| std::ptr::eq(*seen, *issuer))
        });
        any_passes(issuers.map(|issuer| self.check_upwards(issuer, below + 1, now, &visited)))
    }
}

/// Passes if any of the results is a success, or if there are none.
fn any_passes(results: impl Iterator<Item = Result<(), Rejection>>) -> Result<(), Rejection> {
    results.reduce(Result::or).unwrap_or(Ok(()))
}

/// Converts webpki's error. The variant decides which TLS alert the peer gets.
fn refusal(error: webpki::Error) -> Error {
    match error {
        webpki::Error::UnknownIssuer => CertificateError::UnknownIssuer.into(),
        webpki::Error::CertExpired { time, not_after } => {
            CertificateError::ExpiredContext { time, not_after }.into()
        }
        webpki::Error::CertNotValidYet { time, not_before } => {
            CertificateError::NotValidYetContext { time, not_before }.into()
        }
        error => other(&error),
    }
}

fn other(reason: &impl ToString) -> Error {
    let reason = Box::<dyn std::error::Error + Send + Sync>::from(reason.to_string());
    CertificateError::Other(OtherError(Arc::from(reason))).into()
}

/// The methods that rustls's two verifier traits have in common.
macro_rules! signature_methods {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.algorithms.supported_schemes()
        }
    };
}

impl ClientCertVerifier for Verifier {
    fn client_auth_mandatory(&self) -> bool {
        self.is_mandatory
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.subjects
    }

    fn verify_client_cert(
        &self,
        own: &CertificateDer<'_>,
        shown: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.verify(own, shown, now).map(|()| ClientCertVerified::assertion())
    }

    signature_methods!();
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        shown: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.verify(own, shown, now)?;
        rustls::client::verify_server_name(&ParsedCertificate::try_from(own)?, name)?;
        Ok(ServerCertVerified::assertion())
    }

    signature_methods!();
}
