//! TLS listeners, client certificates, EXTERNAL and reloading.

use std::time::Instant;

use lebre_conformance::raw::method::{get_no_ack, publish};
use lebre_conformance::raw::{Raw, wire};
use lebre_conformance::{Http, Lebre, assert_lasted, queue, wait_until};
use rcgen::SanType;
use rustls::CipherSuite;
use rustls::version::{TLS12, TLS13};
use serde_json::json;

use super::client::TlsClient;
use crate::support::certificates::{Authority, Identity, ending_in, named};
use crate::support::work_dir::{WorkDir, log_in};

const LISTENER: &str = "listeners.ssl.default = 127.0.0.1:0
    ssl_options.certfile = cert.pem
    ssl_options.keyfile = key.pem
    ssl_options.cacertfile = ca.pem
";
pub const EXTERNAL: &str = "ssl_options.verify = verify_peer
    auth_mechanisms.1 = EXTERNAL
    auth_mechanisms.2 = PLAIN
";

pub fn work_dir(more: &str) -> (WorkDir, Authority) {
    let work_dir = WorkDir::new(&[LISTENER, more].concat());
    let authority = Authority::new("root");
    work_dir.write("ca.pem", authority.pem());
    install(&work_dir, &authority.issue(&named("broker")));
    (work_dir, authority)
}

pub fn install(work_dir: &WorkDir, identity: &Identity) {
    work_dir.write("cert.pem", &identity.chain);
    work_dir.write("key.pem", &identity.key);
}

fn amqps(lebre: &Lebre) -> &str {
    lebre.other_addresses("amqps://")[0]
}

/// The mechanisms that a client is offered, if it gets that far.
pub fn offer(lebre: &Lebre, client: &TlsClient) -> Option<String> {
    let mut raw = Raw::connect(&client.tunnel(amqps(lebre)));
    raw.write(wire::PROTOCOL_HEADER);
    Some(raw.try_receive()?.start().mechanisms.to_string())
}

#[test]
fn messages_larger_than_the_socket_buffers_arrive_whole() {
    let (work_dir, authority) = work_dir("tcp_listen_options.sndbuf = 65536");
    let lebre = work_dir.start();
    for version in [&TLS12, &TLS13] {
        let client = TlsClient::speaking(&[version], &authority, None);
        let mut raw = Raw::open(&client.tunnel(amqps(&lebre)), "/");
        raw.call(queue("q"));
        let body: Vec<u8> = (0..=250).cycle().take(1_000_000).collect();
        raw.send(publish("", "q").body(&body));
        assert!(raw.call(get_no_ack("q")).content.body == body);
    }
}

#[test]
fn the_api_and_the_metrics_have_tls_of_their_own() {
    let keys = ["management", "prometheus"].map(|name| {
        ["ip = 127.0.0.1", "port = 0", "certfile = cert.pem", "keyfile = key.pem"]
            .map(|key| format!("{name}.ssl.{key}\n"))
            .concat()
    });
    let strict = "prometheus.ssl.verify = verify_peer\nprometheus.ssl.cacertfile = ca.pem";
    let (work_dir, authority) = work_dir(&(keys.concat() + strict));
    let lebre = work_dir.start();
    let [api, metrics] = lebre.other_addresses("https://")[..] else { panic!() };

    let anonymous = TlsClient::new(&authority, None);
    let overview = Http::new(&anonymous.tunnel(api)).read("overview");
    let listeners = overview["listeners"].as_array().unwrap();
    let mut protocols: Vec<_> =
        listeners.iter().map(|listener| listener["protocol"].as_str().unwrap()).collect();
    protocols.sort_unstable();
    assert_eq!(protocols, ["amqp", "amqp/ssl", "http", "https", "https/prometheus"]);

    let scrape = |client: &TlsClient| {
        let answer = client.get(metrics, "/metrics");
        answer.is_ok_and(|answer| answer.body.contains("rabbitmq_identity_info"))
    };
    assert!(scrape(&TlsClient::new(&authority, Some(&authority.issue(&named("scraper"))))));
    assert!(!scrape(&anonymous));
}

#[test]
fn only_current_certificates_from_the_authority_get_in() {
    for is_required in [true, false] {
        let more =
            format!("ssl_options.depth = 1\nssl_options.fail_if_no_peer_cert = {is_required}");
        let (work_dir, root) = work_dir(&[EXTERNAL, &more].concat());
        let lebre = work_dir.start();
        let offer =
            |identity: Option<Identity>| offer(&lebre, &TlsClient::new(&root, identity.as_ref()));
        let ana = named("ana");
        let branch = root.delegate("branch");
        assert_eq!(offer(Some(root.issue(&ana))).unwrap(), "EXTERNAL PLAIN");
        assert_eq!(offer(Some(branch.issue(&ana))).unwrap(), "EXTERNAL PLAIN");
        assert_eq!(offer(None).as_deref(), (!is_required).then_some("PLAIN"));
        assert_eq!(offer(Some(branch.delegate("twig").issue(&ana))), None);
        assert_eq!(offer(Some(Authority::new("root").issue(&ana))), None);
        assert_eq!(offer(Some(root.issue(&ending_in(2001, ana)))), None);
        lebre.logged("a TLS handshake failed");
    }
}

#[test]
fn external_logs_in_as_the_chosen_part_of_the_certificate() {
    let mut holder = named("joão");
    holder.subject_alt_names.extend([
        SanType::Rfc822Name("j@example.org".try_into().unwrap()),
        SanType::DnsName("second.example.org".try_into().unwrap()),
    ]);
    let cases = [
        ("distinguished_name", r"CN=jo\C3\A3o,O=Acme\, Inc."),
        ("common_name", "joão"),
        ("subject_alternative_name\nssl_cert_login_san_type = email", "j@example.org"),
        ("subject_alt_name\nssl_cert_login_san_index = 1", "second.example.org"),
    ];
    for (from, user) in cases {
        let (work_dir, authority) = work_dir(&format!("{EXTERNAL}ssl_cert_login_from = {from}"));
        let lebre = work_dir.start();
        let client = TlsClient::new(&authority, Some(&authority.issue(&holder)));
        let external = || log_in(&client.tunnel(amqps(&lebre)), "EXTERNAL", "guest");
        assert!(external().is_none());

        let http = Http::new(lebre.http_address());
        let path = lebre_conformance::segment(user);
        http.write(&format!("users/{path}"), &json!({"password_hash": "", "tags": []}));
        let nothing = json!({"configure": "", "write": "", "read": ""});
        http.write(&format!("permissions/%2F/{path}"), &nothing);
        let mut raw = external().unwrap();
        raw.enter("/", &Raw::TUNING);
        let shown = http.read("connections?columns=user,ssl,peer_cert_issuer");
        let issuer = r"CN=root,O=Acme\, Inc.";
        assert_eq!(shown, json!([{"user": user, "ssl": true, "peer_cert_issuer": issuer}]));
        assert!(log_in(lebre.amqp_address(), "EXTERNAL", user).is_none());
    }
}

#[test]
fn a_lone_certificate_is_sent_with_the_intermediates_of_the_bundle() {
    let (work_dir, root) = work_dir("");
    let branch = root.delegate("branch");
    let twig = branch.delegate("twig");
    let Identity { chain, key } = twig.issue(&named("broker"));
    let lone = chain.replace(&twig.pem(), "").replace(&branch.pem(), "");
    install(&work_dir, &Identity { chain: lone, key });
    work_dir.write(
        "ca.pem",
        [&root, &root.delegate("other"), &branch, &twig].map(Authority::pem).concat(),
    );
    let lebre = work_dir.start();
    let session = TlsClient::new(&root, None).handshake(amqps(&lebre)).unwrap();
    assert_eq!(session.peer_certificates().unwrap().len(), 3);
}

#[test]
fn versions_and_ciphers_are_held_to() {
    let (work_dir, authority) = work_dir(
        "ssl_options.versions.1 = tlsv1.2\nssl_options.ciphers.1 = ECDHE-ECDSA-CHACHA20-POLY1305",
    );
    let lebre = work_dir.start();
    let session = TlsClient::new(&authority, None).handshake(amqps(&lebre)).unwrap();
    let expected = CipherSuite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256;
    assert_eq!(session.negotiated_cipher_suite().unwrap().suite(), expected);
    assert!(TlsClient::speaking(&[&TLS13], &authority, None).handshake(amqps(&lebre)).is_err());
}

#[test]
fn a_silent_client_is_dropped() {
    let (work_dir, _) = work_dir("ssl_handshake_timeout = 200");
    let lebre = work_dir.start();
    let start = Instant::now();
    Raw::connect(amqps(&lebre)).assert_dropped();
    assert_lasted(start.elapsed(), 200);
}

#[test]
fn an_unusable_key_stops_the_start() {
    let (work_dir, authority) = work_dir("");
    let other = authority.issue(&named("other")).key;
    let cases = [
        (other.clone(), "cannot use key.pem as the key of cert.pem"),
        (other[..100].to_owned(), "key.pem holds no whole private key"),
        (other.replace("PRIVATE", "ENCRYPTED PRIVATE"), "key.pem is encrypted"),
    ];
    for (key, reason) in cases {
        work_dir.write("key.pem", key);
        let message = work_dir.refusal();
        assert!(message.contains(reason), "{message}");
    }
}

#[test]
fn a_new_pair_is_picked_up_and_a_bad_one_is_not() {
    let (work_dir, old) = work_dir("ssl_options.verify = verify_peer");
    let lebre = work_dir.start();
    let new = Authority::new("new");
    let client =
        |authority: &Authority| TlsClient::new(authority, Some(&authority.issue(&named("client"))));
    let gets_in = |authority| offer(&lebre, &client(authority)).is_some();
    let mut standing = Raw::open(&client(&old).tunnel(amqps(&lebre)), "/");

    let check = "certificate-expiration/100/years";
    let lasts_a_century = || Http::new(lebre.http_address()).health_check(check).0;
    assert_eq!(lasts_a_century(), 200);

    let renewed = new.issue(&ending_in(2100, named("broker")));
    let half = Identity { chain: renewed.chain[..200].to_owned(), key: renewed.key.clone() };
    for (bad, why) in [
        (half, "cert.pem does not hold whole"),
        (new.issue(&ending_in(2001, named("broker"))), "cert.pem is valid only"),
    ] {
        install(&work_dir, &bad);
        lebre.logged(&format!("keeping the old TLS files: {why}"));
        assert!(gets_in(&old));
    }

    work_dir.write("ca.pem", new.pem());
    install(&work_dir, &renewed);
    wait_until("the new files are in use", || gets_in(&new));
    let outsider = TlsClient::new(&new, Some(&old.issue(&named("client"))));
    assert_eq!(offer(&lebre, &outsider), None);
    standing.assert_quiet();
    assert_eq!(lasts_a_century(), 503);
}
