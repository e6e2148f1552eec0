//! The health checks of the management API.

use lebre_conformance::Broker;

#[test]
fn a_serving_broker_passes_its_probes_without_credentials() {
    let broker = Broker::start();
    let anonymous = broker.http().with_credentials(None);
    for check in ["is-in-service", "ready-to-serve-clients"] {
        let (status, body) = anonymous.health_check(check);
        assert_eq!((status, body.as_str()), (200, r#"{"status":"ok"}"#), "{check}");
    }
}
