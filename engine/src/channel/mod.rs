//! One channel: its state, and which handler each method goes to.

mod confirms;
mod consuming;
mod content;
mod exchanges;
mod getting;
mod holders;
mod last_route;
mod meter;
mod prefetch;
mod publishing;
mod queues;
mod reply_to;
mod settling;
mod step;
mod stream_options;
mod timeouts;
mod transaction;
mod unacked;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use foldhash::HashMap;
use lebre_codec::method::{AccessRequestOk, BasicAck, ChannelClose, ChannelCloseOk, ChannelFlowOk};
use lebre_codec::{Frame, FrameKind, Method, MethodId, ReplyCode, SyntaxError};

use self::confirms::Confirms;
use self::consuming::Consumer;
use self::content::Incoming;
use self::holders::Holders;
use self::last_route::LastRoute;
use self::meter::Meter;
use self::prefetch::GlobalPrefetch;
pub use self::publishing::check_size;
pub(crate) use self::step::{Step, Then, Wait, Wakeup};
use self::transaction::Transaction;
use self::unacked::Unacked;
use crate::catalog::{Access, Vhost};
use crate::connection::{Permit, Shared};
use crate::data::records::Name;
use crate::error::Error;
use crate::ids::ChannelId;
use crate::rpc::{Outcome, Request};

/// The connection's vhost, as the catalog has it in this turn.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub vhost: &'a Vhost,
    pub catalog_index: u64,
    pub now: Instant,
}

impl<'a> View<'a> {
    fn access(self, shared: &'a Shared) -> Access<'a> {
        self.vhost.access(&shared.principal)
    }
}

#[derive(Debug, Default)]
enum Mode {
    #[default]
    Plain,
    Confirm(Confirms),
    Transaction(Transaction),
}

#[derive(Debug)]
pub(crate) struct Channel {
    pub id: ChannelId,
    /// We have sent `channel.close`, and discard all but the answer.
    has_failed: bool,
    mode: Mode,
    incoming: Incoming,
    last_route: LastRoute,
    last_queue: Option<Name>,
    consumers: BTreeMap<u64, Consumer>,
    serials_by_tag: HashMap<Box<[u8]>, u64>,
    consumers_started: u64,
    /// The serial of its direct reply-to consumer, and that consumer's address.
    reply_address: Option<(u64, Name)>,
    /// For consumers that start from now on.
    prefetch: u16,
    global_prefetch: GlobalPrefetch,
    unacked: Unacked,
    holders: Holders,
    /// Where it has consumed or got.
    shards: BTreeSet<u16>,
    meter: Meter,
    permits: Vec<Permit>,
}

impl Channel {
    pub fn new(id: ChannelId, permits: Vec<Permit>) -> Self {
        Self {
            id,
            has_failed: false,
            mode: Mode::Plain,
            incoming: Incoming::None,
            last_route: LastRoute::default(),
            last_queue: None,
            consumers: BTreeMap::new(),
            serials_by_tag: HashMap::default(),
            consumers_started: 0,
            reply_address: None,
            prefetch: 0,
            global_prefetch: GlobalPrefetch::default(),
            unacked: Unacked::default(),
            holders: Holders::default(),
            shards: BTreeSet::new(),
            meter: Meter::default(),
            permits,
        }
    }

    #[inline]
    pub fn is_within_message(&self) -> bool {
        !matches!(self.incoming, Incoming::None)
    }

    #[inline]
    pub fn is_between_messages(&self) -> bool {
        !self.has_failed && !self.is_within_message()
    }

    #[inline]
    pub fn handle(
        &mut self,
        frame: Frame<'_>,
        shared: &mut Shared,
        view: View<'_>,
    ) -> Result<Step, Error> {
        if self.has_failed {
            return self.await_close_ok(frame, shared);
        }
        if self.is_within_message() {
            return self.receive_content(frame, shared, view).map(|()| Step::Done);
        }
        if frame.kind != FrameKind::Method {
            return Err(expected_method());
        }
        if let Some(ack) = BasicAck::parse(frame.payload) {
            return self
                .settle(ack.delivery_tag, ack.multiple, Outcome::Ack, shared)
                .map(|()| Step::Done);
        }
        self.handle_method(frame.payload, shared, view)
    }

    fn handle_method(
        &mut self,
        payload: &[u8],
        shared: &mut Shared,
        view: View<'_>,
    ) -> Result<Step, Error> {
        let method = parse_method(payload)?;
        if let Some((tag, multiple, outcome)) = settling::settlement(&method) {
            return self.settle(tag, multiple, outcome, shared).map(|()| Step::Done);
        }
        match method {
            Method::BasicPublish(_) => {
                self.incoming = Incoming::Header { publish: payload.to_vec() };
                Ok(Step::Done)
            }
            Method::BasicGet(get) => self.get(&get, shared, view),
            Method::BasicConsume(consume) => self.consume(&consume, shared, view),
            Method::BasicCancel(cancel) => Ok(self.cancel(&cancel, shared)),
            Method::BasicQos(qos) => self.qos(qos, shared),
            Method::BasicRecover(recover) => self.recover(recover.requeue, false, shared),
            Method::BasicRecoverAsync(recover) => self.recover(recover.requeue, true, shared),
            Method::ConfirmSelect(select) => self.select_confirms(select.no_wait, shared),
            Method::TxSelect(_) => self.select_transactions(shared),
            Method::TxCommit(_) => self.commit(shared, view),
            Method::TxRollback(_) => self.roll_back(shared),
            Method::QueueDeclare(declare) => self.declare_queue(&declare, shared, view),
            Method::QueueBind(bind) => self.bind_queue(&bind),
            Method::QueueUnbind(unbind) => self.unbind_queue(&unbind),
            Method::QueuePurge(purge) => self.purge_queue(&purge, shared, view),
            Method::QueueDelete(delete) => self.delete_queue(&delete, shared, view),
            Method::ExchangeDeclare(declare) => self.declare_exchange(&declare, shared, view),
            Method::ExchangeDelete(delete) => exchanges::delete(&delete),
            Method::ExchangeBind(bind) => exchanges::bind(&bind),
            Method::ExchangeUnbind(unbind) => exchanges::unbind(&unbind),
            Method::ChannelClose(_) => {
                self.release(shared);
                Ok(Step::wait(Wait::Barrier { sync: false }, Then::Close))
            }
            Method::ChannelFlow(flow) if !flow.active => {
                Err(Error::not_implemented("active=false"))
            }
            Method::ChannelFlow(_) => {
                Ok(self.reply(Method::ChannelFlowOk(ChannelFlowOk { active: true }), false, shared))
            }
            Method::AccessRequest(_) => Ok(self.reply(
                Method::AccessRequestOk(AccessRequestOk { ticket: 1 }),
                false,
                shared,
            )),
            Method::ChannelOpen(_) => Err(second_open()),
            _ => Err(Error::new(ReplyCode::CommandInvalid, "unimplemented method")),
        }
    }

    fn reply(&self, method: Method<'_>, no_wait: bool, shared: &mut Shared) -> Step {
        if !no_wait {
            method.write(shared.output.frames(), self.id.number);
        }
        Step::Done
    }

    /// Ends its consumers, requeues what it holds, and drops what it had not committed.
    pub fn release(&mut self, shared: &mut Shared) {
        for shard in std::mem::take(&mut self.shards) {
            shared.links.request(shard, Request::Release(self.id));
        }
        self.account(&mut shared.activity);
        shared.activity.churn.channels_closed += u64::from(!self.permits.is_empty());
        self.permits.clear();
        self.consumers.clear();
        self.unacked = Unacked::default();
        self.drop_incoming(shared);
        if let Mode::Transaction(transaction) = &mut self.mode {
            transaction.take_publishes(shared);
        }
    }

    pub fn fail(&mut self, error: &Error, method: MethodId, shared: &mut Shared) {
        self.release(shared);
        self.has_failed = true;
        self.mode = Mode::Plain;
        let text = error.reply_text();
        let MethodId { class, method } = error.method(method);
        let close = ChannelClose {
            reply_code: error.code as u16,
            reply_text: text.as_bytes(),
            class_id: class,
            method_id: method,
        };
        close.write(shared.output.frames(), self.id.number);
    }

    fn await_close_ok(&self, frame: Frame<'_>, shared: &mut Shared) -> Result<Step, Error> {
        if frame.kind != FrameKind::Method {
            return Ok(Step::Done);
        }
        match parse_method(frame.payload)? {
            Method::ChannelCloseOk(_) => Ok(Step::Closed),
            Method::ChannelClose(_) => {
                Ok(self.reply(Method::ChannelCloseOk(ChannelCloseOk {}), false, shared))
            }
            Method::ChannelOpen(_) => Err(second_open()),
            _ => Ok(Step::Done),
        }
    }
}

pub(crate) fn parse_method(payload: &[u8]) -> Result<Method<'_>, Error> {
    Method::parse(payload).map_err(|error| match error {
        SyntaxError::UnknownMethod(..) => Error::new(ReplyCode::CommandInvalid, error),
        _ => undecodable(error),
    })
}

fn undecodable(error: SyntaxError) -> Error {
    Error::new(ReplyCode::FrameError, format_args!("cannot decode the frame: {error}"))
}

pub(crate) fn expected_method() -> Error {
    Error::new(ReplyCode::UnexpectedFrame, "expected method frame, got non method frame instead")
}

fn second_open() -> Error {
    Error::new(ReplyCode::ChannelError, "second 'channel.open' seen")
}

/// Names must be text, unlike the routing keys of messages.
pub(crate) fn name(bytes: &[u8]) -> Result<&str, Error> {
    str::from_utf8(bytes).map_err(|_| {
        Error::new(ReplyCode::FrameError, "Malformed UTF-8 in shortstr").without_method()
    })
}

/// A name as it is declared, bound or deleted: RabbitMQ drops line breaks there.
fn clean_name(bytes: &[u8]) -> Result<Name, Error> {
    Ok(name(bytes)?.replace(['\r', '\n'], "").into())
}

fn random_name(prefix: &str) -> String {
    format!("{prefix}{}", URL_SAFE_NO_PAD.encode(rand::random::<[u8; 16]>()))
}

/// Counts on the wire are 32 bits wide.
fn wire_count(count: u64) -> u32 {
    u32::try_from(count).unwrap_or(u32::MAX)
}
