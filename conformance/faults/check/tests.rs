use super::*;

const PLAIN: Route = Route { queues: &["q"], dead_letters: &[] };

fn id(number: u64) -> Id {
    Id { publisher: 0, number }
}

fn body(number: u64) -> Body {
    Body { id: id(number), digest: number }
}

fn publish_on(connection: ConnectionId, number: u64, route: Route) -> Event {
    Event::Published { connection, body: body(number), route, repeats: None }
}

fn publish(number: u64) -> Event {
    publish_on(0, number, PLAIN)
}

fn confirm(tag: u64) -> Event {
    Event::Answered { connection: 0, tag, multiple: false, is_ack: true }
}

fn confirm_through(tag: u64) -> Event {
    Event::Answered { connection: 0, tag, multiple: true, is_ack: true }
}

fn nack(tag: u64) -> Event {
    Event::Answered { connection: 0, tag, multiple: false, is_ack: false }
}

fn delivery(connection: ConnectionId, queue: Queue, body: Option<Body>) -> Event {
    Event::Delivered { connection, queue, body, redelivered: false }
}

fn deliver(number: u64) -> Event {
    delivery(9, "q", Some(body(number)))
}

fn redeliver(number: u64) -> Event {
    Event::Delivered { connection: 9, queue: "q", body: Some(body(number)), redelivered: true }
}

fn settle(number: u64) -> Event {
    Event::Settled { queue: "q", id: id(number) }
}

fn subscribe(connection: ConnectionId, offset: u64) -> Event {
    Event::Subscribed { connection, offset }
}

fn read(connection: ConnectionId, offset: u64, number: u64) -> Event {
    Event::Read { connection, stream: "q", offset, body: Some(body(number)) }
}

fn checked(history: &[Event]) -> Checker {
    let mut checker = Checker::default();
    for event in history {
        checker.observe(event);
    }
    checker.conclude();
    checker
}

fn verdict(history: &[Event]) -> Vec<Violation> {
    checked(history).violations
}

fn lost(queue: Queue, number: u64) -> Violation {
    Violation::Lost { queue, id: id(number) }
}

#[test]
fn only_what_was_confirmed_can_be_lost() {
    assert_eq!(verdict(&[publish(1), publish(2), publish(3), confirm(2), nack(3)]), [lost("q", 2)]);
    let history = [publish(1), publish(2), publish(3), confirm_through(2)];
    assert_eq!(verdict(&history), [lost("q", 1), lost("q", 2)]);
}

#[test]
fn a_delivery_that_was_not_settled_must_come_again() {
    assert_eq!(verdict(&[publish(1), confirm(1), deliver(1)]), [lost("q", 1)]);
    assert_eq!(verdict(&[publish(1), confirm(1), deliver(1), redeliver(1), settle(1)]), []);
}

#[test]
fn a_confirm_may_be_seen_after_the_ack() {
    assert_eq!(verdict(&[publish(1), deliver(1), settle(1), confirm(1)]), []);
}

#[test]
fn every_queue_of_a_route_owes_its_copy() {
    let route = Route { queues: &["q", "r"], dead_letters: &["dead"] };
    let history = [publish_on(0, 1, route), confirm(1), deliver(1), settle(1)];
    assert_eq!(verdict(&history), [lost("dead", 1), lost("r", 1)]);
}

#[test]
fn nothing_is_invented_or_misrouted() {
    let invented = |queue, id| [Violation::Invented { queue, id }];
    assert_eq!(verdict(&[publish(1), redeliver(2)]), invented("q", Some(id(2))));
    assert_eq!(verdict(&[publish(1), delivery(9, "q", None)]), invented("q", None));
    assert_eq!(verdict(&[publish(1), delivery(9, "r", Some(body(1)))]), invented("r", Some(id(1))));
    assert_eq!(verdict(&[subscribe(9, 0), read(9, 0, 1)]), invented("q", Some(id(1))));
}

#[test]
fn nothing_is_altered() {
    let history = [publish(1), delivery(9, "q", Some(Body { digest: 7, ..body(1) }))];
    assert_eq!(verdict(&history), [Violation::Altered { queue: "q", id: id(1) }]);
}

#[test]
fn first_deliveries_keep_the_publishers_order() {
    let swapped = Violation::OutOfOrder { queue: "q", id: id(1), after: id(2) };
    assert_eq!(verdict(&[publish(1), publish(2), deliver(2), deliver(1)]), [swapped]);
    assert_eq!(verdict(&[publish(1), publish(2), deliver(2), redeliver(1)]), []);
    assert_eq!(verdict(&[publish(1), publish(2), deliver(2), delivery(8, "q", Some(body(1)))]), []);
}

#[test]
fn a_new_connection_may_overtake_only_what_was_unconfirmed() {
    let later = publish_on(1, 2, PLAIN);
    let swapped = [deliver(2), deliver(1), settle(1)];
    assert_eq!(verdict(&[&[publish(1), later.clone()][..], &swapped].concat()), []);
    assert_eq!(
        verdict(&[&[publish(1), confirm(1), later][..], &swapped].concat()),
        [Violation::OutOfOrder { queue: "q", id: id(1), after: id(2) }]
    );
}

#[test]
fn dead_letters_come_in_any_order_but_once() {
    let route = Route { queues: &[], dead_letters: &["q"] };
    let history =
        [publish_on(0, 1, route), publish_on(0, 2, route), deliver(2), deliver(1), deliver(2)];
    assert_eq!(verdict(&history), [Violation::UnflaggedRepeat { queue: "q", id: id(2) }]);
}

#[test]
fn each_publish_has_one_unflagged_delivery_at_most() {
    let history = [publish(1), deliver(1), delivery(8, "q", Some(body(1)))];
    assert_eq!(verdict(&history), [Violation::UnflaggedRepeat { queue: "q", id: id(1) }]);

    let again =
        Event::Published { connection: 1, body: body(2), route: PLAIN, repeats: Some(id(1)) };
    let checker = checked(&[publish(1), again, redeliver(1), deliver(1), deliver(2)]);
    assert_eq!(checker.violations, []);
    let counts = Counts { republished: 1, delivered: 3, repeats: 1, ..Counts::default() };
    assert_eq!(checker.counts, counts);
}

#[test]
fn each_publish_is_answered_once_at_most() {
    let stray = |tag| [Violation::StrayConfirm { connection: 0, tag }];
    let after = |answers: &[Event]| {
        verdict(&[&[publish(1), publish(2), settle(1), settle(2)], answers].concat())
    };
    assert_eq!(after(&[confirm(1), confirm_through(2)]), []);
    assert_eq!(after(&[confirm(1), confirm(1)]), stray(1));
    assert_eq!(after(&[confirm_through(2), confirm(1)]), stray(1));
    assert_eq!(after(&[confirm(2), confirm_through(2)]), stray(2));
    assert_eq!(after(&[nack(1), confirm(1)]), stray(1));
    assert_eq!(after(&[confirm(3)]), stray(3));
}

#[test]
fn stream_readers_see_one_log_without_a_gap() {
    let after = |reads: &[Event]| {
        verdict(&[&[publish(1), publish(2), subscribe(8, 0), subscribe(9, 0)], reads].concat())
    };
    let gap = |expected, offset| [Violation::Gap { connection: 8, expected, offset }];
    assert_eq!(after(&[read(8, 0, 1), read(8, 1, 2), subscribe(7, 1), read(7, 1, 2)]), []);
    assert_eq!(after(&[read(8, 1, 2)]), gap(0, 1));
    assert_eq!(after(&[read(8, 0, 1), read(8, 0, 1)]), gap(1, 0));
    assert_eq!(
        after(&[read(8, 0, 1), read(9, 0, 2)]),
        [Violation::Forked { offset: 0, ids: [id(1), id(2)] }]
    );
    assert_eq!(
        after(&[read(8, 0, 1), read(8, 1, 1)]),
        [Violation::StoredTwice { id: id(1), offsets: [0, 1] }]
    );
    assert_eq!(
        after(&[read(8, 0, 2), read(8, 1, 1)]),
        [Violation::OutOfOrder { queue: "q", id: id(1), after: id(2) }]
    );
}

#[test]
fn a_stream_must_still_have_its_messages_after_the_faults() {
    let history = [publish(1), confirm(1), subscribe(8, 0), read(8, 0, 1), Event::FaultsEnded];
    assert_eq!(verdict(&history), [lost("q", 1)]);
    assert_eq!(verdict(&[&history[..], &[subscribe(9, 0), read(9, 0, 1)]].concat()), []);
}

#[test]
fn only_an_affected_node_drops_clients() {
    let after = |faults: &[Event]| {
        let opened = Event::Opened { connection: 0, node: 'a' };
        let dropped = Event::Dropped { connection: 0, reason: "320".into() };
        verdict(&[&[opened], faults, &[dropped]].concat())
    };
    let dropped = [Violation::Dropped { connection: 0, node: 'a', reason: "320".into() }];
    assert_eq!(after(&[Event::Affected(vec!['a'])]), []);
    assert_eq!(after(&[Event::Affected(vec!['b'])]), dropped);
    assert_eq!(after(&[Event::Affected(vec!['a']), Event::Affected(Vec::new())]), dropped);
}
