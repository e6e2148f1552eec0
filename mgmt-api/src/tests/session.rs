//! Logging in as a browser does.

use std::time::Duration;

use lebre_engine::catalog::Command;
use lebre_engine::options::Options;
use serde_json::json;

use super::rig::{NEAR, PASSWORD, Reply, Rig, login, remote, request, user};
use crate::Settings;

fn attempt(rig: &Rig, name: &str, password: &str, headers: &str) -> Reply {
    let body = json!({ "username": name, "password": password }).to_string();
    rig.exchange(NEAR, &request("POST /api/session", headers, &body))
}

/// The header lines for the key and for the cookie.
fn open(rig: &Rig, name: &str, password: &str) -> [String; 2] {
    let reply = attempt(rig, name, password, "");
    let cookie = reply.head.split_once("set-cookie: ").unwrap().1.split_once(';').unwrap().0;
    let key = reply.json()["key"].as_str().unwrap().to_owned();
    [format!("lebre-session: {key}\r\n"), format!("cookie: other=1; {cookie}\r\n")]
}

fn status(rig: &Rig, headers: &str) -> u16 {
    rig.exchange(NEAR, &request("GET /api/users", headers, "")).status
}

#[test]
fn a_session_takes_both_its_key_and_its_cookie() {
    let rig = Rig::start();
    let [key, cookie] = open(&rig, "guest", "guest");
    let [_, other_cookie] = open(&rig, "guest", "guest");
    assert_eq!(status(&rig, &format!("{key}{cookie}")), 200);
    assert_eq!(status(&rig, &key), 401);
    assert_eq!(status(&rig, &cookie), 401);
    assert_eq!(status(&rig, &format!("{key}{other_cookie}")), 401);
    // A password that the browser remembers does not stand in for a session that has ended.
    assert_eq!(status(&rig, &(key + &login("guest", "guest"))), 401);
}

#[test]
fn the_cookie_is_hidden_from_scripts_other_sites_and_plain_http() {
    let rig = Rig::start();
    let head = |origin: &str| {
        let headers = format!("host: mq\r\norigin: {origin}\r\n");
        attempt(&rig, "guest", "guest", &headers).head + "\r\n"
    };
    assert!(head("http://mq").contains("; Max-Age=28800; HttpOnly; SameSite=Strict\r\n"));
    assert!(head("https://mq").contains("; HttpOnly; SameSite=Strict; Secure\r\n"));
    assert!(!head("https://elsewhere").contains("set-cookie"));
}

#[test]
fn a_refusal_makes_no_session_and_no_browser_ask_for_a_password() {
    let rig = Rig::start();
    rig.commit([user("untagged", "")]);
    let ended = rig.exchange(NEAR, &request("GET /api/overview", "lebre-session: none\r\n", ""));
    for reply in
        [attempt(&rig, "guest", "wrong", ""), attempt(&rig, "untagged", PASSWORD, ""), ended]
    {
        assert_eq!(reply.status, 401);
        assert!(
            !reply.head.contains("set-cookie") && !reply.head.contains("www-auth"),
            "{reply:?}"
        );
    }
    attempt(&rig, "guest", &"x".repeat(20_000), "").assert_refused(400, "size limit");
}

#[test]
fn a_session_ends_with_a_logout_a_new_password_or_its_user_and_follows_tags() {
    let rig = Rig::start();
    let fresh = || {
        rig.commit([user("ana", "administrator")]);
        let session = open(&rig, "ana", PASSWORD).concat();
        assert_eq!(status(&rig, &session), 200);
        session
    };
    let ends =
        |session: &str| rig.exchange(NEAR, &request("GET /api/session", session, "")).status == 401;

    let session = fresh();
    assert!(
        rig.exchange(NEAR, &request("DELETE /api/session", &session, ""))
            .head
            .contains("Max-Age=0")
    );
    assert!(ends(&session));

    let session = fresh();
    rig.call("PUT /api/users/ana", r#"{"tags": "management"}"#);
    assert!(!ends(&session));
    assert_eq!(status(&rig, &session), 401);
    rig.call("PUT /api/users/ana", r#"{"tags": "management", "password": "new"}"#);
    assert!(ends(&session));

    let session = fresh();
    let record = rig.call("GET /api/users/ana", "").body;
    rig.commit([Command::DeleteUser("ana".into())]);
    rig.create("users/ana", &record);
    assert!(ends(&session));
}

#[test]
fn a_session_lasts_as_long_as_is_set_and_guests_stays_on_this_machine() {
    let settings = Settings { session_lifetime: Duration::from_secs(2), ..Settings::default() };
    let rig = Rig::with(Options::default(), &settings);
    let session = open(&rig, "guest", "guest").concat();
    assert_eq!(status(&rig, &session), 200);
    let from_afar = rig.exchange(remote([192, 0, 2, 1]), &request("GET /api/users", &session, ""));
    assert_eq!(from_afar.status, 401);
    lebre_conformance::wait_until("the session ends", || status(&rig, &session) == 401);
}
