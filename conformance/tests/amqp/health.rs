//! The health checks of the management API.

use lebre_conformance::Broker;

#[test]
fn a_healthy_broker_passes_every_check() {
    let broker = Broker::start();
    for check in ["alarms", "local-alarms", "is-in-service", "ready-to-serve-clients"] {
        let (status, body) = broker.http().health_check(check);
        assert_eq!((status, body.as_str()), (200, r#"{"status":"ok"}"#), "{check}");
    }
}

#[test]
fn only_the_alarm_checks_need_credentials() {
    let broker = Broker::start();
    let anonymous = broker.http().with_credentials(None);
    for (check, status) in [
        ("alarms", 401),
        ("local-alarms", 401),
        ("is-in-service", 200),
        ("ready-to-serve-clients", 200),
    ] {
        assert_eq!(anonymous.health_check(check).0, status, "{check}");
    }
}
