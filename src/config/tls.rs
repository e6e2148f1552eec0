//! The TLS keys, which are the same under the prefix of each kind of listener.

use std::time::Duration;

use rustls::CipherSuite as Suite;
use rustls::crypto::ring::DEFAULT_CIPHER_SUITES;
use rustls::{ProtocolVersion, SupportedCipherSuite};

use super::reader::Reader;
use super::values::{self, boolean, choice, number};
use crate::tls::{AltName, ClientAuth, Handshake, LoginFrom, Settings};

/// rustls never renegotiates, and has no finite-field key exchange.
const IRRELEVANT_KEYS: &str = "bypass_pem_cache client_renegotiation dh dhfile honor_ecc_order \
    log_alert log_level password secure_renegotiate";

const OPENSSL_NAMES: &[(&str, Suite)] = &[
    ("TLS_AES_256_GCM_SHA384", Suite::TLS13_AES_256_GCM_SHA384),
    ("TLS_AES_128_GCM_SHA256", Suite::TLS13_AES_128_GCM_SHA256),
    ("TLS_CHACHA20_POLY1305_SHA256", Suite::TLS13_CHACHA20_POLY1305_SHA256),
    ("ECDHE-ECDSA-AES256-GCM-SHA384", Suite::TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384),
    ("ECDHE-ECDSA-AES128-GCM-SHA256", Suite::TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256),
    ("ECDHE-ECDSA-CHACHA20-POLY1305", Suite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256),
    ("ECDHE-RSA-AES256-GCM-SHA384", Suite::TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384),
    ("ECDHE-RSA-AES128-GCM-SHA256", Suite::TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256),
    ("ECDHE-RSA-CHACHA20-POLY1305", Suite::TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256),
];

/// `listener` is the key that turns TLS on. If it is `None`, the TLS keys are only checked.
pub fn read(reader: &mut Reader, prefix: &str, listener: Option<&str>) -> Option<Settings> {
    let key = |name: &str| format!("{prefix}.{name}");
    for name in IRRELEVANT_KEYS.split_whitespace() {
        reader.ignore(&key(name));
    }
    refuse_what_is_missing(reader, prefix);
    let [certificate, private_key] = ["certfile", "keyfile"].map(|name| {
        let path = reader.take(&key(name), values::readable);
        let is_needed = name == "certfile" && !reader.has(&key(name));
        if let Some(listener) = listener.filter(|_| is_needed) {
            reader.refuse(listener, &format!("a TLS listener needs {}", key(name)));
        }
        path
    });
    let authorities = reader.take(&key("cacertfile"), values::readable);
    let client_auth = client_auth(reader, prefix);
    let suites = suites(reader, prefix);
    let prefers_own_order = reader.take(&key("honor_cipher_order"), boolean).unwrap_or(false);
    let resumes_sessions = reader.take(&key("reuse_sessions"), boolean).unwrap_or(true);
    let certificate = certificate?;
    // The certificate's file may hold the key too.
    let private_key = private_key.unwrap_or_else(|| certificate.clone());
    Some(Settings {
        certificate,
        private_key,
        authorities,
        client_auth,
        suites,
        prefers_own_order,
        resumes_sessions,
    })
}

pub fn handshake(reader: &mut Reader) -> Handshake {
    let timeout_ms = reader.take("ssl_handshake_timeout", number(1..=u64::from(u32::MAX)));
    let kinds = [
        ("dns", AltName::Dns),
        ("ip", AltName::Ip),
        ("email", AltName::Email),
        ("uri", AltName::Uri),
        ("other_name", AltName::Other),
    ];
    let kind = reader.take("ssl_cert_login_san_type", choice(&kinds)).unwrap_or(AltName::Dns);
    let index = reader.take("ssl_cert_login_san_index", number(0..=65_535)).unwrap_or(0);
    let sources = [
        ("distinguished_name", LoginFrom::Subject),
        ("common_name", LoginFrom::CommonName),
        ("subject_alternative_name", LoginFrom::AltName(kind, index)),
        ("subject_alt_name", LoginFrom::AltName(kind, index)),
    ];
    let login_from = reader.take("ssl_cert_login_from", choice(&sources));
    Handshake {
        timeout: Duration::from_millis(timeout_ms.unwrap_or(5000)),
        login_from: login_from.unwrap_or(LoginFrom::Subject),
    }
}

fn refuse_what_is_missing(reader: &mut Reader, prefix: &str) {
    let refuse = |why: &'static str| move |_: &str| Err::<(), _>(why.to_owned());
    let no_revocation = "lebre does not check revocation lists; use short-lived certificates, or \
        delete the users of revoked ones, and set this to false";
    reader.take(&format!("{prefix}.crl_check"), |value| {
        choice(&[("false", ())])(value).or_else(|_| refuse(no_revocation)(value))
    });
    reader.take_list(&format!("{prefix}.crl_sources"), values::text);
    reader.take(&format!("{prefix}.psk_identity"), refuse("lebre has no pre-shared keys"));
    reader.take(&format!("{prefix}.cert"), refuse("put it in a PEM file, and use certfile"));
    reader.take_list(&format!("{prefix}.key"), refuse("put it in a PEM file, and use keyfile"));
}

fn client_auth(reader: &mut Reader, prefix: &str) -> Option<ClientAuth> {
    let [verify, fail, authorities_key, depth] =
        ["verify", "fail_if_no_peer_cert", "cacertfile", "depth"].map(|k| format!("{prefix}.{k}"));
    let verifies = reader.take(&verify, choice(&[("verify_peer", true), ("verify_none", false)]));
    let is_required = reader.take(&fail, boolean);

    let max_intermediates = reader.take(&depth, number(0..=255)).unwrap_or(10);
    if verifies != Some(true) {
        if is_required == Some(true) {
            reader.refuse(&fail, &format!("it needs {verify} = verify_peer"));
        }
        return None;
    }
    if !reader.has(&authorities_key) {
        reader.refuse(&verify, &format!("verify_peer needs {authorities_key}"));
    }
    let is_required = is_required.unwrap_or(true);
    Some(ClientAuth { is_required, max_intermediates })
}

/// Returns the suites that both `versions` and `ciphers` allow. It is safe to offer fewer than
/// those, but never more.
fn suites(reader: &mut Reader, prefix: &str) -> Vec<SupportedCipherSuite> {
    let versions_key = format!("{prefix}.versions");
    let ciphers_key = format!("{prefix}.ciphers");
    let known_versions = [
        ("tlsv1.3", ProtocolVersion::TLSv1_3),
        ("tlsv1.2", ProtocolVersion::TLSv1_2),
        ("tlsv1.1", ProtocolVersion::TLSv1_1),
        ("tlsv1", ProtocolVersion::TLSv1_0),
    ];
    let versions = reader.take_list(&versions_key, choice(&known_versions));
    let mut suites = DEFAULT_CIPHER_SUITES.to_vec();
    suites.retain(|suite| versions.is_empty() || versions.contains(&suite.version().version));
    if suites.is_empty() {
        reader.refuse(&versions_key, "lebre speaks tlsv1.3 and tlsv1.2 only; list one of them");
    } else if known_versions[2..].iter().any(|(_, old)| versions.contains(old)) {
        reader.warn(&versions_key, "versions before tlsv1.2 are not offered");
    }

    let names = reader.take_list(&ciphers_key, values::text);
    if names.is_empty() || suites.is_empty() {
        return suites;
    }
    let find = |name: &str| {
        let id = choice(OPENSSL_NAMES)(name).ok()?;
        suites.iter().copied().find(|suite| suite.suite() == id)
    };
    let allowed: Vec<_> = names.iter().filter_map(|name| find(name)).collect();
    if allowed.is_empty() {
        let usable = OPENSSL_NAMES.iter().map(|(name, _)| *name).filter(|n| find(n).is_some());
        let usable = usable.collect::<Vec<_>>().join(", ");
        reader.refuse(&ciphers_key, &format!("lebre has none of these; list any of {usable}"));
    } else if allowed.len() < names.len() {
        reader.warn(&ciphers_key, &format!("of these, only {allowed:?} are offered"));
    }
    allowed
}
