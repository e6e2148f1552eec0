//! The real export, and clients at work on it.

use lebre_conformance::raw::method::{self, get_no_ack};
use lebre_conformance::raw::{Raw, Request};
use lebre_conformance::samples::{EXPORT, LOGINS, sample};
use lebre_conformance::{Outcome, Session, integer, queue, to, via, wait_until};

use crate::pair::{Pair, Side};

#[track_caller]
pub fn load(side: &Side, path: &str, definitions: impl Into<Vec<u8>>) {
    let answer = side.http.request("POST", path, definitions);
    assert_eq!(answer.status, 204, "{answer:?}");
}

/// Imports the export without its shovel, whose connections and consumer only RabbitMQ would have.
pub fn import(pair: &Pair) {
    for side in pair.sides() {
        load(side, "definitions", sample(EXPORT));
        side.http.remove("parameters/shovel/%2F/outbox%20to%20inbox");
    }
}

/// Leaves every kind of counter above zero. The connections are `{shop}` and `{depot}`.
pub fn populate(side: &mut Side) -> [Raw; 2] {
    let connect = |(user, password, vhost)| {
        Session::new(Raw::open_as(&side.amqp, vhost, user, password).expect("a login"))
    };
    let clients = [shop(connect(LOGINS[3])), depot(connect(LOGINS[4]))];
    for (alias, user) in [("shop", LOGINS[3].0), ("depot", LOGINS[4].0)] {
        let mut name = None;
        wait_until("the connection is listed", || {
            let listed = side.http.read("connections");
            let own = listed
                .as_array()
                .into_iter()
                .flatten()
                .find(|connection| connection["user"] == user);
            name = own.and_then(|connection| connection["name"].as_str()).map(str::to_owned);
            name.is_some()
        });
        side.alias(alias, &name.unwrap_or_default());
    }
    clients
}

fn shop(mut session: Session) -> Raw {
    session.fill("billing.pdf", &["one", "two", "three", "four", "five", "six"]);
    for body in ["a", "bb", "ccc"] {
        session.publish(via("orders", "new", body));
        session.publish(via("events", "payment.made", body));
    }
    session.take("billing.pdf");
    session.requeue_next("billing.pdf");
    session.call(get_no_ack("orders.new"));
    session.call(method::get("orders.dead"));
    session.publish(to("absent", "dropped"));
    assert_eq!(session.try_publish(to("absent", "returned").mandatory()), Outcome::Returned);
    session.call(queue("private").exclusive());
    session.consume("billing.pdf", "printer", 2, [("x-priority", integer(5))]);
    session.expect(&["two", "three"]);
    session.consume("billing.invoices", "active", 1, []);
    session.expect(&["a"]);
    session.consume("billing.invoices", "waiting", 1, []);
    session.into_raw()
}

/// Gives the connection a second channel, which is in the middle of a transaction.
fn depot(mut session: Session) -> Raw {
    session.consume("expedição/etiquetas novas", "rótulos", 0, []);
    session.publish(via("expedição/saída", "são paulo.sul", "caixa"));
    session.expect(&["caixa"]);
    let mut raw = session.into_raw();
    raw.call(method::channel_open(2));
    raw.call(Request::new(method::TX_SELECT).on_channel(2));
    raw.send(Request::from(to("segredo", "uncommitted")).on_channel(2));
    raw
}
