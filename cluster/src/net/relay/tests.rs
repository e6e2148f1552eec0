use proptest::prelude::*;

use super::*;

#[derive(Clone, Debug)]
enum Step {
    Send,
    Deliver,
    Acknowledge,
    DeliverAck,
    Cut,
    Link,
    RestartSender,
    RestartReceiver,
    /// The receiver leaves the sender's peer set, and comes back.
    Rejoin,
}

/// One direction between two nodes, and what it must deliver.
#[derive(Default)]
struct World {
    sender: Relay,
    receiver: Relay,
    sender_incarnation: u64,
    receiver_incarnation: u64,
    /// The receiver's incarnation, as the sender last saw it.
    seen: Option<u64>,
    is_linked: bool,
    messages: VecDeque<(u64, Bytes)>,
    acks: VecDeque<u64>,
    sent: u64,
    /// Messages up to this one may be lost.
    excused: u64,
    /// Messages up to this one were meant for an earlier incarnation.
    forbidden: u64,
    handled: u64,
}

impl World {
    fn step(&mut self, step: &Step) {
        match step {
            Step::Send => {
                self.sent += 1;
                let message = Bytes::copy_from_slice(&self.sent.to_be_bytes());
                let number = self.sender.send(message.clone());
                self.messages.extend(self.is_linked.then_some((number, message)));
            }
            Step::Deliver => self.deliver(),
            Step::Acknowledge if self.is_linked => self.acks.extend(self.receiver.take_ack()),
            Step::Acknowledge => {}
            Step::DeliverAck => {
                if let Some(number) = self.acks.pop_front() {
                    self.sender.on_ack(number);
                }
            }
            Step::Cut => self.cut(),
            Step::Link => self.link(),
            Step::RestartSender => {
                self.cut();
                self.sender = Relay::default();
                self.seen = None;
                self.excused = self.sent;
                self.sender_incarnation += 1;
            }
            Step::RestartReceiver => {
                self.cut();
                self.receiver = Relay::default();
                self.receiver_incarnation += 1;
            }
            Step::Rejoin => {
                self.cut();
                self.sender.drop_queued();
                self.excused = self.sent;
            }
        }
    }

    fn cut(&mut self) {
        self.is_linked = false;
        self.messages.clear();
        self.acks.clear();
    }

    fn link(&mut self) {
        self.cut();
        self.is_linked = true;
        let now = self.receiver_incarnation;
        if self.seen.replace(now).is_some_and(|seen| seen != now) {
            self.excused = self.sent;
            self.forbidden = self.sent;
        }
        assert_eq!(self.receiver.link(self.sender_incarnation).count(), 0);
        self.messages.extend(self.sender.link(now).map(|(number, bytes)| (number, bytes.clone())));
    }

    fn deliver(&mut self) {
        let Some((number, message)) = self.messages.pop_front() else { return };
        if self.receiver.on_message(number, message.len()) {
            let value = u64::from_be_bytes(message[..].try_into().unwrap());
            assert!(value > self.handled.max(self.forbidden), "{value} must not come");
            assert!(value <= self.handled.max(self.excused) + 1, "one before {value} is lost");
            self.handled = value;
        }
    }
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        12 => Just(Step::Send),
        12 => Just(Step::Deliver),
        5 => Just(Step::Acknowledge),
        5 => Just(Step::DeliverAck),
        2 => Just(Step::Cut),
        5 => Just(Step::Link),
        1 => Just(Step::RestartSender),
        1 => Just(Step::RestartReceiver),
        1 => Just(Step::Rejoin),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(1000)
    })]

    #[test]
    fn messages_come_once_and_in_order(steps in prop::collection::vec(step(), 0..150)) {
        let mut world = World::default();
        for step in &steps {
            world.step(step);
        }
        world.link();
        while !world.messages.is_empty() {
            world.deliver();
        }
        world.step(&Step::Acknowledge);
        world.step(&Step::DeliverAck);
        prop_assert_eq!(world.handled.max(world.excused), world.sent);
        prop_assert!(world.sender.unacked.is_empty());
    }
}

#[test]
fn much_data_is_acknowledged_before_the_next_ping() {
    let mut relay = Relay::default();
    relay.on_message(1, 100);
    assert_eq!(relay.take_urgent_ack(), None);
    relay.on_message(2, ACK_AFTER_BYTES);
    assert_eq!(relay.take_urgent_ack(), Some(2));
    assert_eq!(relay.take_ack(), None);
}

#[test]
fn an_ack_of_what_was_never_sent_does_not_upset_the_numbers() {
    let mut relay = Relay::default();
    relay.send(Bytes::new());
    relay.on_ack(u64::MAX);
    relay.send(Bytes::new());
    assert_eq!(relay.link(1).map(|(number, _)| number).collect::<Vec<_>>(), [2]);
}
