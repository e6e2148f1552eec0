//! `lebre ctl --url`, which reaches a broker through its HTTP API.

use std::fs;

use super::Machine;
use crate::support::certificates::{Authority, ending_in, issuing, named};

#[test]
fn the_password_comes_from_the_url_the_environment_or_a_file() {
    let machine = Machine::new();
    let lebre = machine.start("data", "management.path_prefix = /mq");
    machine.ok("rabbitmqctl add_user ann 'p@ss/1' && rabbitmqctl set_user_tags ann administrator");
    let place = format!("{}/mq/", lebre.http_address());
    fs::write(machine.path("password"), "p@ss/1\r\n").unwrap();
    for line in [
        format!("lebre ctl --url http://ann:p%40ss%2F1@{place}"),
        format!("lebre ctl --url http://ann@{place} --password-file password"),
        format!("LEBRE_URL=http://ann@{place} LEBRE_PASSWORD=p@ss/1 lebre ctl"),
    ] {
        let listed = machine.ok(&format!("LEBRE_RUNTIME_DIR= {line} -s list_vhosts"));
        assert_eq!(listed, "/\n");
    }
    machine.fails(&format!("lebre ctl --url http://ann@{place} ping"), 64, "LEBRE_PASSWORD");
    for (url, code, reason) in [
        (format!("http://ann:hunter2@{place}"), 77, "refused the user name and password"),
        (format!("http://ann:hunter2@{}", lebre.amqp_address()), 69, "give the management port"),
        (format!("amqp://ann:hunter2@{place}"), 64, "must be like"),
        ("http://ann:hunter2@127.0.0.1:99999".to_owned(), 64, "must be like"),
    ] {
        let run = machine.fails(&format!("lebre ctl --url {url} list_users"), code, reason);
        assert!(!run.stderr.contains("hunter2"), "{run:?}");
    }
    machine.ok("rabbitmqctl set_user_tags ann management");
    machine.fails(
        &format!("lebre ctl --url http://ann:p@ss/1@{place} add_vhost v"),
        77,
        "dministrator",
    );
}

#[test]
fn https_checks_the_brokers_certificate_and_shows_its_own() {
    let machine = Machine::new();
    let authority = Authority::new("root");
    let broker = authority.issue(&named("broker"));
    let client = authority.issue(&named("client"));
    for (name, pem) in [
        ("ca.pem", authority.pem()),
        ("other.pem", Authority::new("other").pem()),
        ("expired.pem", authority.renewed(ending_in(2001, issuing("root"))).pem()),
        ("no-ca.pem", authority.renewed(named("root")).pem()),
        ("cert.pem", broker.chain),
        ("key.pem", broker.key),
        ("client.pem", client.chain + &client.key),
    ] {
        fs::write(machine.path(name), pem).unwrap();
    }
    let settings = "ip = 127.0.0.1,port = 0,certfile = cert.pem,keyfile = key.pem,\
        cacertfile = ca.pem,verify = verify_peer,fail_if_no_peer_cert = true";
    let lines: Vec<_> =
        settings.split(',').map(|setting| format!("management.ssl.{setting}")).collect();
    let lebre = machine.start("data", &lines.join("\n"));
    let address = lebre.other_addresses("https://")[0];
    let by_name = address.replace("127.0.0.1", "localhost");
    let ping =
        |place: &str, flags| format!("lebre ctl ping --url https://guest:guest@{place} {flags}");

    machine.ok(&ping(&by_name, "--ca-cert ca.pem --client-cert client.pem"));
    machine.ok(&format!("SSL_CERT_FILE=ca.pem {}", ping(&by_name, "--client-cert client.pem")));
    machine.fails(
        &ping(&by_name, "--ca-cert other.pem --client-cert client.pem"),
        69,
        "certificate",
    );
    for (file, reason) in [("expired.pem", "has expired"), ("no-ca.pem", "is not a CA")] {
        let line = ping(&by_name, "--client-cert client.pem");
        machine.fails(&format!("{line} --ca-cert {file}"), 69, reason);
        machine.fails(&format!("SSL_CERT_FILE={file} {line}"), 69, reason);
    }
    let without_tls = ping(&by_name, "").replace("https:", "http:");
    machine.fails(&without_tls, 69, "with https:// if it has TLS");
    machine.fails(&ping(address, "--ca-cert ca.pem --client-cert client.pem"), 69, "not valid for");
    machine.fails(&ping(&by_name, "--ca-cert ca.pem"), 69, "the connection to the broker failed");
}
