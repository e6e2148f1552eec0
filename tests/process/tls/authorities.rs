//! Which certificates of `cacertfile` vouch for clients. `openssl verify` is the judge.

use std::fs;
use std::process::Command;
use std::time::{Duration, SystemTime};

use lebre_conformance::wait_until;
use rcgen::{
    BasicConstraints, CertificateParams, CustomExtension, ExtendedKeyUsagePurpose, GeneralSubtree,
    IsCa, KeyUsagePurpose, NameConstraints,
};

use super::client::TlsClient;
use super::listeners::{EXTERNAL, install, offer, work_dir};
use crate::support::certificates::{Authority, Identity, ending_in, issuing, named};
use crate::support::work_dir::WorkDir;

/// Each case's certificates have names of their own, so that all cases can share one file.
struct Case {
    name: &'static str,
    trusted: String,
    client: Identity,
    is_accepted: bool,
}

fn changed(name: &str, change: impl FnOnce(&mut CertificateParams)) -> CertificateParams {
    let mut params = issuing(name);
    change(&mut params);
    params
}

fn expire(params: &mut CertificateParams) {
    params.not_after = rcgen::date_time_ymd(2001, 1, 1);
}

fn forbid_signing(params: &mut CertificateParams) {
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
}

fn forbid_intermediates(params: &mut CertificateParams) {
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
}

fn permit_only(params: &mut CertificateParams, domain: &str) {
    let permitted_subtrees = vec![GeneralSubtree::DnsName(domain.into())];
    params.name_constraints =
        Some(NameConstraints { permitted_subtrees, excluded_subtrees: Vec::new() });
}

type Change = fn(&mut CertificateParams);

/// A root that issues the client's certificate.
fn roots() -> Vec<Case> {
    let changes: [(_, Change, _); _] = [
        ("sound", |_| {}, true),
        ("a long serial", |root| root.serial_number = Some(vec![7; 24].into()), true),
        ("expired", expire, false),
        ("future", |root| root.not_before = rcgen::date_time_ymd(3000, 1, 1), false),
        ("no CA", |root| root.is_ca = IsCa::ExplicitNoCa, false),
        ("no basic constraints", |root| root.is_ca = IsCa::NoCa, false),
        (
            "only a key usage",
            |root| {
                root.is_ca = IsCa::NoCa;
                root.key_usages = vec![KeyUsagePurpose::KeyCertSign];
            },
            true,
        ),
        ("may not sign", forbid_signing, false),
        (
            "for servers",
            |root| root.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth],
            false,
        ),
        (
            "for clients",
            |root| root.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth],
            true,
        ),
        ("no intermediates", forbid_intermediates, true),
        (
            "unknown critical extension",
            |root| {
                let mut extension = CustomExtension::from_oid_content(&[1, 2, 3, 4], vec![5, 0]);
                extension.set_criticality(true);
                root.custom_extensions.push(extension);
            },
            false,
        ),
    ];
    let case = |(name, change, is_accepted): (&'static str, Change, bool)| {
        let root = Authority::self_signed(changed(name, change));
        Case { name, trusted: root.pem(), client: root.issue(&named("ana")), is_accepted }
    };
    changes.into_iter().map(case).collect()
}

/// A root and an intermediate, which is in the file or else comes from the client.
fn chains(is_in_file: bool) -> Vec<Case> {
    let changes: [(_, Change, Change, _); _] = [
        ("sound chain", |_| {}, |_| {}, true),
        ("expired above", expire, |_| {}, false),
        ("expired below", |_| {}, expire, false),
        ("no CA below", |_| {}, |branch| branch.is_ca = IsCa::ExplicitNoCa, false),
        ("may not sign below", |_| {}, forbid_signing, false),
        ("too long", forbid_intermediates, |_| {}, false),
        ("within its names", |root| permit_only(root, "localhost"), |_| {}, true),
        (
            "outside its names",
            |root| permit_only(root, "example.org"),
            |branch| branch.subject_alt_names.clear(),
            false,
        ),
    ];
    let case = |(name, of_root, of_branch, is_accepted): (&'static str, Change, Change, bool)| {
        let root = Authority::self_signed(changed(&format!("{name} {is_in_file}"), of_root));
        let branch = root.delegate_to(changed(&format!("{name} {is_in_file} branch"), of_branch));
        let mut case =
            Case { name, trusted: root.pem(), client: branch.issue(&named("ana")), is_accepted };
        if is_in_file {
            case.trusted += &branch.pem();
            case.client.chain = case.client.chain.replace(&branch.pem(), "");
        }
        case
    };
    changes.into_iter().map(case).collect()
}

fn others(work_dir: &WorkDir) -> Vec<Case> {
    let old = Authority::self_signed(changed("renewed", expire));
    let renewed = old.pem() + &old.renewed(issuing("renewed")).pem();
    let pinned = Authority::self_signed(named("pinned"));
    let lapsed = Authority::self_signed(ending_in(2001, named("lapsed")));

    let first_version = Authority::new("version 1");
    work_dir.write("v1.pem", first_version.pem());
    work_dir.write("v1.key", first_version.identity().key);
    work_dir.write("empty.cnf", "");
    openssl(work_dir, "x509 -x509toreq -in v1.pem -signkey v1.key -out v1.csr").unwrap();
    // OpenSSL 3.2 and later write version 1 only with an option that earlier ones refuse.
    let sign = "req -x509 -in v1.csr -key v1.key -config empty.cnf -out v1.pem";
    openssl(work_dir, &format!("{sign} -x509v1")).or_else(|_| openssl(work_dir, sign)).unwrap();

    let case = |name, trusted, client, is_accepted| Case { name, trusted, client, is_accepted };
    let ana = named("ana");
    vec![
        case("renewed", renewed, old.issue(&ana), true),
        case("pinned", pinned.pem(), pinned.identity(), true),
        case("issued by the pinned", pinned.pem(), pinned.issue(&ana), false),
        case("pinned and expired", lapsed.pem(), lapsed.identity(), false),
        case(
            "version 1",
            fs::read_to_string(work_dir.path("v1.pem")).unwrap(),
            first_version.issue(&ana),
            true,
        ),
    ]
}

fn openssl(work_dir: &WorkDir, line: &str) -> Result<(), String> {
    let mut command = Command::new("openssl");
    command.args(line.split(' ')).current_dir(work_dir.path(""));
    let output = command.output().expect("openssl is installed");
    if output.status.success() { Ok(()) } else { Err(format!("{output:?}")) }
}

#[test]
fn a_file_of_good_and_bad_authorities_admits_whom_openssl_does() {
    let https = "ip = 127.0.0.1,port = 0,certfile = cert.pem,keyfile = key.pem,cacertfile = ca.pem,verify = verify_peer";
    let https: Vec<_> = https.split(',').map(|line| format!("management.ssl.{line}")).collect();
    let (work_dir, brokers) = work_dir(&[EXTERNAL, &https.join("\n")].concat());
    let cases = [roots(), chains(true), chains(false), others(&work_dir)];
    let cases: Vec<_> = cases.into_iter().flatten().collect();
    work_dir.write("ca.pem", cases.iter().map(|case| &*case.trusted).collect::<String>());
    let lebre = work_dir.start();
    let api = lebre.other_addresses("https://")[0];

    let mut misjudged = Vec::new();
    for Case { name, trusted, client, is_accepted } in cases {
        work_dir.write("trusted.pem", trusted);
        work_dir.write("client.pem", &client.chain);
        let verify =
            "verify -purpose sslclient -trusted trusted.pem -untrusted client.pem client.pem";
        let verdict = openssl(&work_dir, verify);
        assert_eq!(verdict.is_ok(), is_accepted, "openssl on {name}: {verdict:?}");

        let client = TlsClient::new(&brokers, Some(&client));
        let has_api = client.get(api, "/api/version").is_ok_and(|answer| answer.status == 200);
        if [offer(&lebre, &client).is_some(), has_api] != [is_accepted; 2] {
            misjudged.push(name);
        }
    }
    assert_eq!(misjudged, [""; 0]);
    lebre.logged("CN=expired,O=Acme\\, Inc. has expired, so it vouches for no other");
}

#[test]
fn an_authority_that_expires_while_the_broker_runs_admits_nobody_until_it_is_renewed() {
    let (work_dir, brokers) = work_dir(EXTERNAL);
    let lebre = work_dir.start();
    let end = SystemTime::now() + Duration::from_secs(6);
    let root = Authority::self_signed(changed("brief", |root| root.not_after = end.into()));
    // Each connection of this client resumes the session of the one before.
    let resuming = TlsClient::new(&brokers, Some(&root.issue(&named("ana"))));
    let fresh = || TlsClient::new(&brokers, Some(&root.issue(&named("ana"))));

    work_dir.write("ca.pem", root.pem());
    wait_until("the authority is trusted", || offer(&lebre, &resuming).is_some());
    wait_until("the authority expires", || SystemTime::now() > end + Duration::from_secs(1));
    assert_eq!(offer(&lebre, &resuming), None);
    assert_eq!(offer(&lebre, &fresh()), None);
    lebre.logged("has expired");

    work_dir.write("ca.pem", root.renewed(issuing("brief")).pem());
    wait_until("the renewed authority is trusted", || offer(&lebre, &fresh()).is_some());
}

#[test]
fn authorities_are_reloaded_while_the_brokers_own_certificate_is_out_of_date() {
    let (work_dir, brokers) = work_dir(EXTERNAL);
    install(&work_dir, &brokers.issue(&ending_in(2001, named("broker"))));
    let lebre = work_dir.start();
    work_dir.write("ca.pem", Authority::new("other").pem());
    lebre.logged("reloaded the TLS files");
}
