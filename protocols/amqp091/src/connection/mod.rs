//! One connection: its state, what it writes for the client's events, and how it ends. What it does
//! with frames is in `input`.

use std::time::Instant;

use bytes::Buf;
use foldhash::HashMap;
use lebre_codec::method::{
    BasicAck, BasicNack, BasicPublish, ChannelOpen, ChannelOpenOk, ConnectionBlocked,
    ConnectionClose, ConnectionCloseOk, ConnectionOpen, ConnectionOpenOk, ConnectionUnblocked,
};
use lebre_codec::{MethodId, frame};
use lebre_engine::Error;
use lebre_engine::catalog::Catalog;
use lebre_engine::client::{Client, Event, Protocol, ProtocolDetails, Reply};
use lebre_engine::status::Endpoints;

use crate::channel::{Channel, Progress};
use crate::closing::Closing;
use crate::exception::Exception;
use crate::handshake::Login;
use crate::heartbeat::Heartbeat;
use crate::parking::Parked;
use crate::writer::MessageWriter;

mod input;

#[derive(Debug)]
pub struct Connection {
    client: Client,
    endpoints: Endpoints,
    phase: Phase,
    handshake_deadline: Instant,
    login: Option<Login>,
    frame_max: usize,
    heartbeat: Option<Heartbeat>,
    channels: HashMap<u16, Box<Channel>>,
    /// The channel and the method that made the client's latest call.
    caller: (u16, MethodId),
    writer: MessageWriter,
    parked: Parked,
    is_paused: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    AwaitingHeader,
    AwaitingStartOk,
    AwaitingTuneOk,
    AwaitingOpen,
    Running,
    Closing(Closing),
}

impl Protocol for Connection {
    fn accept(client: Client, endpoints: Endpoints, now: Instant) -> Self {
        let tuning = client.context().options.tuning;
        let frame_max = tuning.initial_frame_max as usize;
        Self {
            parked: Parked::new(&client.context().input_budget),
            client,
            endpoints,
            phase: Phase::AwaitingHeader,
            handshake_deadline: now + tuning.handshake_timeout,
            login: None,
            frame_max,
            heartbeat: None,
            channels: HashMap::default(),
            caller: (0, MethodId::default()),
            writer: MessageWriter::new(frame_max),
            is_paused: false,
        }
    }

    #[inline]
    fn client(&mut self) -> &mut Client {
        &mut self.client
    }

    fn handle_events(&mut self, now: Instant) {
        while let Some(event) = self.client.poll(now) {
            self.handle_event(event, now);
        }
        if self.phase == Phase::Closing(Closing::AwaitsCloseOk) {
            if self.client.is_released() {
                ConnectionCloseOk {}.write(self.frames(), 0);
                self.phase = Phase::Closing(Closing::Answered);
            } else if self.client.is_cut_off() {
                self.end(Closing::Finished);
            }
        }
    }

    fn receive(&mut self, input: &[u8], catalog: &Catalog, now: Instant) -> usize {
        self.client.begin_input();
        self.is_paused = false;
        let parked = self.parked.take();
        if !parked.is_empty() {
            let used = self.handle_frames(&parked, catalog, now);
            self.parked.put_back(parked, used);
        }
        let mut used = 0;
        if self.parked.is_empty() {
            used = self.handle_frames(input, catalog, now);
        }
        if self.is_paused && !self.client.is_waiting() && !self.client.has_credit() {
            used += self.parked.park(&input[used..], self.frame_max, &mut self.client);
        }
        self.parked.charge();
        used
    }

    fn is_paused(&self) -> bool {
        self.is_paused
    }

    fn wants_input(&self) -> bool {
        !self.is_paused || self.parked.wants_input()
    }

    fn heard(&mut self) {
        if let Some(heartbeat) = &mut self.heartbeat {
            heartbeat.heard();
        }
    }

    fn deadline(&self) -> Option<Instant> {
        self.phase_deadline().into_iter().chain(self.client.deadline()).min()
    }

    fn tick(&mut self, now: Instant) {
        self.client.tick(self.is_paused, now);
        self.handle_events(now);
        if self.phase_deadline().is_none_or(|deadline| now < deadline) {
            return;
        }
        let Some(heartbeat) = self.heartbeat.as_mut().filter(|_| self.phase == Phase::Running)
        else {
            return self.abandon("it timed out");
        };
        let egress = self.client.egress();
        if !heartbeat.tick(self.is_paused, egress.is_full(), egress.output.sent_bytes(), now) {
            self.abandon("it missed its heartbeats");
        } else if !egress.output.has_remaining() {
            self.frames().extend(frame::HEARTBEAT);
        }
    }

    fn disconnected(&mut self) {
        if self.phase != Phase::Closing(Closing::AwaitsCloseOk) {
            self.end(Closing::Finished);
        }
    }

    fn is_closed(&self) -> bool {
        matches!(self.phase, Phase::Closing(Closing::Answered | Closing::Finished))
            && (self.client.is_released() || self.client.is_cut_off())
    }

    /// Some applications report a failure if they see the end of the socket while they handle `close-ok`.
    fn application_hangs_up(&self) -> bool {
        self.phase == Phase::Closing(Closing::Answered)
    }

    fn details(&self) -> Option<ProtocolDetails> {
        Some(self.login.as_ref()?.details(&self.endpoints))
    }
}

impl Connection {
    fn frames(&mut self) -> &mut Vec<u8> {
        self.client.egress().output.frames()
    }

    fn phase_deadline(&self) -> Option<Instant> {
        match self.phase {
            Phase::Running => self.heartbeat.as_ref().map(Heartbeat::next_tick),
            Phase::Closing(closing) => closing.deadline(),
            _ => Some(self.handshake_deadline),
        }
    }

    #[inline]
    fn handle_event(&mut self, event: Event, now: Instant) {
        let understands = |capability: fn(&Login) -> bool| {
            self.phase == Phase::Running && self.login.as_ref().is_some_and(capability)
        };
        match event {
            Event::Deliver { consumer, first_tag, run } => {
                if let Some(channel) = self.channels.get(&consumer.channel.number) {
                    self.client.egress().write_deliveries(|output| {
                        channel.deliver(consumer.serial, first_tag, &run, &mut self.writer, output);
                    });
                }
            }
            Event::Confirmed { channel, publishes, is_accepted } => {
                let delivery_tag = *publishes.end();
                if is_accepted {
                    let multiple = delivery_tag > *publishes.start();
                    BasicAck { delivery_tag, multiple }.write(self.frames(), channel);
                } else {
                    BasicNack { delivery_tag, multiple: true, requeue: true }
                        .write(self.frames(), channel);
                }
            }
            Event::Answered(result) => self.answered(result, now),
            Event::Cancelled(consumer) => {
                let understands = understands(|login| login.understands_cancel);
                if let Some(channel) = self.channels.get_mut(&consumer.channel.number) {
                    channel.cancelled(
                        consumer.serial,
                        understands,
                        &mut self.client.egress().output,
                    );
                }
            }
            Event::Returned { channel, message } => {
                self.writer.return_unroutable(&mut self.client.egress().output, channel, &message);
            }
            Event::Blocked(reason) if understands(|login| login.understands_blocked) => {
                ConnectionBlocked { reason: reason.as_bytes() }.write(self.frames(), 0);
            }
            Event::Unblocked if understands(|login| login.understands_blocked) => {
                ConnectionUnblocked {}.write(self.frames(), 0);
            }
            Event::Blocked(_) | Event::Unblocked | Event::Declined { .. } => {}
            Event::UploadFailed(error) => self.refuse_half_sent(&error.into(), now),
            Event::ChannelFailed(number, error) => {
                self.refuse(number, &error.into(), MethodId::default(), now);
            }
            Event::Failed(error) => self.fail(&error.into(), MethodId::default(), now),
            Event::Dropped(reason) => self.abandon(&reason),
        }
    }

    fn answered(&mut self, result: Result<Reply, Error>, now: Instant) {
        let (number, method) = self.caller;
        match (method, result) {
            _ if matches!(self.phase, Phase::Closing(_)) => {}
            (ConnectionOpen::ID, Ok(_)) => {
                ConnectionOpenOk {}.write(self.frames(), 0);
                self.phase = Phase::Running;
            }
            (ChannelOpen::ID, Ok(_)) => {
                self.channels.insert(number, Channel::new(number).into());
                ChannelOpenOk {}.write(self.frames(), number);
            }
            (ChannelOpen::ID, Err(error)) => {
                self.fail(&Exception::from(error).without_method(), method, now);
            }
            (_, result) => {
                let error = result.as_ref().err().cloned();
                let output = &mut self.client.egress().output;
                let channel = self.channels.get_mut(&number);
                let progress =
                    channel.map(|channel| channel.answer(result.ok(), &mut self.writer, output));
                if let Some(error) = error {
                    self.refuse(number, &error.into(), method, now);
                } else if progress == Some(Progress::Closed) {
                    self.channels.remove(&number);
                }
            }
        }
    }

    /// Closes the channel or the connection, whichever the exception calls for.
    fn refuse(&mut self, number: u16, exception: &Exception, method: MethodId, now: Instant) {
        match self.channels.get_mut(&number) {
            Some(channel) if exception.code.closes_only_channel() => {
                channel.fail(exception, method, &self.endpoints, &mut self.client);
            }
            _ => self.fail(exception, method, now),
        }
    }

    fn refuse_half_sent(&mut self, exception: &Exception, now: Instant) {
        let within = self.channels.iter().filter(|(_, channel)| channel.is_within_message());
        for number in within.map(|(number, _)| *number).collect::<Vec<_>>() {
            self.refuse(number, exception, BasicPublish::ID, now);
        }
    }

    /// Closes the connection because of an error. Until it has tuned, an application that errs is just dropped.
    fn fail(&mut self, exception: &Exception, method: MethodId, now: Instant) {
        match self.phase {
            Phase::AwaitingOpen | Phase::Running => self.send_close(exception, method, now),
            Phase::Closing(_) => {}
            _ => self.abandon(&format!("{:?} in its handshake", exception.reply_text())),
        }
    }

    fn send_close(&mut self, exception: &Exception, method: MethodId, now: Instant) {
        let error = exception.reply_text();
        tracing::info!(peer = %self.endpoints.remote, error, "closing a connection");
        let MethodId { class, method } = exception.method(method);
        let close = ConnectionClose {
            reply_code: exception.code as u16,
            reply_text: error.as_bytes(),
            class_id: class,
            method_id: method,
        };
        close.write(self.frames(), 0);
        self.end(Closing::after_close(now));
    }

    /// Drops the application without a word.
    fn abandon(&mut self, reason: &str) {
        if !matches!(self.phase, Phase::Closing(_)) {
            tracing::info!(peer = %self.endpoints.remote, "dropping a connection: {reason}");
        }
        self.end(Closing::Finished);
    }

    fn end(&mut self, closing: Closing) {
        self.phase = Phase::Closing(closing);
        for (_, mut channel) in self.channels.drain() {
            channel.drop_incoming(&mut self.client);
        }
        self.client.close(closing == Closing::AwaitsCloseOk);
    }
}
