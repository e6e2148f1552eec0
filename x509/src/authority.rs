//! One certificate that may have issued others, judged by the rules of `openssl verify`.

use std::time::Duration;

use rustls::pki_types::UnixTime;
use x509_cert::Version;
use x509_cert::certificate::{CertificateInner, Raw};
use x509_cert::der::Decode;
use x509_cert::der::asn1::ObjectIdentifier;
use x509_cert::der::oid::db::rfc5280;
use x509_cert::ext::pkix::{BasicConstraints, ExtendedKeyUsage, KeyUsage, NameConstraints};
use x509_cert::name::Name;

/// The extensions that may be marked as critical.
const UNDERSTOOD: [ObjectIdentifier; 10] = [
    rfc5280::ID_CE_BASIC_CONSTRAINTS,
    rfc5280::ID_CE_CERTIFICATE_POLICIES,
    rfc5280::ID_CE_CRL_DISTRIBUTION_POINTS,
    rfc5280::ID_CE_EXT_KEY_USAGE,
    rfc5280::ID_CE_INHIBIT_ANY_POLICY,
    rfc5280::ID_CE_KEY_USAGE,
    rfc5280::ID_CE_NAME_CONSTRAINTS,
    rfc5280::ID_CE_POLICY_CONSTRAINTS,
    rfc5280::ID_CE_POLICY_MAPPINGS,
    rfc5280::ID_CE_SUBJECT_ALT_NAME,
];

/// Whose certificates are being checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Clients,
    Servers,
}

/// Why a certificate does not vouch for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Defect {
    #[error("has expired")]
    Expired,
    #[error("is not valid yet")]
    NotValidYet,
    #[error("is not a CA")]
    NotCa,
    #[error("has a key usage that does not allow it to sign certificates")]
    KeyUsage,
    #[error("has an extended key usage for other purposes")]
    Purpose,
    #[error("has a critical extension that is unknown")]
    CriticalExtension,
    #[error("allows fewer intermediates below it")]
    PathLength,
    #[error("has name constraints, which only the whole chain can meet")]
    NameConstraints,
}

#[derive(Debug)]
pub struct Authority {
    pub subject: Name,
    pub issuer: Name,
    pub has_name_constraints: bool,
    /// Both are counted from the Unix epoch.
    not_before: Duration,
    not_after: Duration,
    max_intermediates: Option<u8>,
    /// A defect that keeps the certificate from issuing others at any time.
    defect: Option<Defect>,
}

impl Authority {
    pub fn parse(der: &[u8], purpose: Purpose) -> x509_cert::der::Result<Self> {
        // OpenSSL accepts serial numbers that are longer than RFC 5280 allows.
        let certificate = CertificateInner::<Raw>::from_der(der)?;
        let fields = certificate.tbs_certificate();
        let constraints = fields.get_extension::<BasicConstraints>()?.map(|(_, value)| value);
        let key_usage = fields.get_extension::<KeyUsage>()?.map(|(_, value)| value);
        let purposes = fields.get_extension::<ExtendedKeyUsage>()?.map(|(_, value)| value.0);
        let wanted = match purpose {
            Purpose::Clients => rfc5280::ID_KP_CLIENT_AUTH,
            Purpose::Servers => rfc5280::ID_KP_SERVER_AUTH,
        };
        // Roots from before basic constraints are version 1, or have only a key usage.
        let is_old_root = fields.subject() == fields.issuer()
            && (fields.version() == Version::V1 || key_usage.is_some());
        let mut extensions = fields.extensions().into_iter().flatten();
        let defect = if !constraints.as_ref().map_or(is_old_root, |constraints| constraints.ca) {
            Some(Defect::NotCa)
        } else if key_usage.is_some_and(|usage| !usage.key_cert_sign()) {
            Some(Defect::KeyUsage)
        } else if purposes.is_some_and(|purposes| !purposes.contains(&wanted)) {
            Some(Defect::Purpose)
        } else if extensions
            .any(|extension| extension.critical && !UNDERSTOOD.contains(&extension.extn_id))
        {
            Some(Defect::CriticalExtension)
        } else {
            None
        };
        Ok(Self {
            subject: fields.subject().clone(),
            issuer: fields.issuer().clone(),
            has_name_constraints: fields.filter_extensions::<NameConstraints>().next().is_some(),
            not_before: fields.validity().not_before.to_unix_duration(),
            not_after: fields.validity().not_after.to_unix_duration(),
            max_intermediates: constraints.and_then(|constraints| constraints.path_len_constraint),
            defect,
        })
    }

    pub(crate) fn is_root(&self) -> bool {
        self.subject == self.issuer
    }

    /// Checks that this authority may head a chain that has so many intermediates below it.
    pub fn check(&self, intermediates: usize, now: UnixTime) -> Result<(), Defect> {
        let now = Duration::from_secs(now.as_secs());
        if now > self.not_after {
            Err(Defect::Expired)
        } else if now < self.not_before {
            Err(Defect::NotValidYet)
        } else if self.max_intermediates.is_some_and(|max| intermediates > max.into()) {
            Err(Defect::PathLength)
        } else {
            self.defect.map_or(Ok(()), Err)
        }
    }
}
