//! Authorities and certificates, made afresh for each test.

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair,
};

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    /// The chain that the holder of a certificate from this authority must show besides its own.
    intermediates: String,
}

/// A certificate chain and its key, in PEM.
pub struct Identity {
    pub chain: String,
    pub key: String,
}

/// The parameters of a certificate for `localhost`.
pub fn named(common_name: &str) -> CertificateParams {
    let mut params = CertificateParams::new(["localhost".to_owned()]).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "Acme, Inc.");
    params.distinguished_name.push(DnType::CommonName, common_name);
    params
}

pub fn issuing(name: &str) -> CertificateParams {
    let mut params = named(name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

impl Authority {
    pub fn new(name: &str) -> Self {
        Self::self_signed(issuing(name))
    }

    pub fn self_signed(params: CertificateParams) -> Self {
        Self::with_key(params, KeyPair::generate().unwrap())
    }

    /// Another self-signed certificate for the same key.
    pub fn renewed(&self, params: CertificateParams) -> Self {
        Self::with_key(params, KeyPair::from_pem(&self.identity().key).unwrap())
    }

    fn with_key(params: CertificateParams, key: KeyPair) -> Self {
        let issuer = CertifiedIssuer::self_signed(params, key);
        Self { issuer: issuer.unwrap(), intermediates: String::new() }
    }

    pub fn delegate(&self, name: &str) -> Self {
        self.delegate_to(issuing(name))
    }

    pub fn delegate_to(&self, params: CertificateParams) -> Self {
        let key = KeyPair::generate().unwrap();
        let issuer = CertifiedIssuer::signed_by(params, key, &self.issuer).unwrap();
        Self { intermediates: issuer.pem() + &self.intermediates, issuer }
    }

    pub fn pem(&self) -> String {
        self.issuer.pem()
    }

    /// The authority's own certificate and key.
    pub fn identity(&self) -> Identity {
        Identity { chain: self.pem(), key: self.issuer.key().serialize_pem() }
    }

    pub fn issue(&self, params: &CertificateParams) -> Identity {
        let key = KeyPair::generate().unwrap();
        let own = params.signed_by(&key, &self.issuer).unwrap();
        Identity { chain: own.pem() + &self.intermediates, key: key.serialize_pem() }
    }
}

pub fn ending_in(year: i32, mut params: CertificateParams) -> CertificateParams {
    params.not_after = rcgen::date_time_ymd(year, 1, 1);
    params
}
