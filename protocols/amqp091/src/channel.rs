//! One channel: which call of the client each method makes, and which frames answer it.

use foldhash::HashMap;
use lebre_codec::content::DeliverWriter;
use lebre_codec::method::{
    AccessRequestOk, BasicAck, BasicCancel, BasicCancelOk, BasicConsume, BasicConsumeOk,
    BasicGetEmpty, BasicQosOk, BasicRecoverOk, ChannelClose, ChannelCloseOk, ChannelFlowOk,
    ConfirmSelectOk, QueueBindOk, QueueDeclareOk, QueueDeleteOk, QueuePurgeOk, QueueUnbindOk,
    TxCommitOk, TxRollbackOk, TxSelectOk,
};
use lebre_codec::{Frame, FrameKind, Method, MethodId, ReplyCode, Table};
use lebre_engine::catalog::{BindingRequest, BindingTarget, Change, Name};
use lebre_engine::client::{
    Call, Client, ConsumeRequest, Output, Reply, View, is_reply_queue, random_name,
};
use lebre_engine::rpc::{Outcome, Run};
use lebre_engine::status::Endpoints;

use crate::content::Incoming;
use crate::exception::Exception;
use crate::methods::{self, clean_name, name};
use crate::writer::{MessageWriter, wire_count};

#[derive(Debug)]
pub struct Channel {
    number: u16,
    /// The broker has sent `channel.close`, and discards all but the answer.
    has_failed: bool,
    incoming: Option<Incoming>,
    last_queue: Option<Name>,
    /// By the serials that the client gave them.
    consumers: HashMap<u64, Consumer>,
    serials_by_tag: HashMap<Box<[u8]>, u64>,
    /// How to answer the call that the channel has made.
    awaited: Option<Awaited>,
}

#[derive(Debug)]
struct Consumer {
    tag: Name,
    writer: DeliverWriter,
}

#[derive(Debug)]
struct Awaited {
    reply: ReplyMethod,
    no_wait: bool,
}

#[derive(Debug)]
enum ReplyMethod {
    Fixed(Method<'static>),
    /// The kind of the client's reply decides.
    ByResult,
    ConsumeOk(Name),
    CancelOk(Box<[u8]>),
    /// It holds the tags of consumers that were cancelled meanwhile. RabbitMQ sends `delete-ok` before
    /// the `basic.cancel` that the delete causes, and synchronous applications depend on that order.
    DeleteOk(Vec<Name>),
    CloseOk,
}

/// What a frame or a reply means for the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Done,
    /// The channel has made a call, whose result it must be given.
    Called,
    /// The channel's number is free again.
    Closed,
}

impl Channel {
    pub fn new(number: u16) -> Self {
        Self {
            number,
            has_failed: false,
            incoming: None,
            last_queue: None,
            consumers: HashMap::default(),
            serials_by_tag: HashMap::default(),
            awaited: None,
        }
    }

    #[inline]
    pub fn is_within_message(&self) -> bool {
        self.incoming.is_some()
    }

    #[inline]
    pub fn is_between_messages(&self) -> bool {
        !self.has_failed && !self.is_within_message()
    }

    #[inline]
    pub fn handle(
        &mut self,
        frame: Frame<'_>,
        client: &mut Client,
        view: &View<'_>,
    ) -> Result<Progress, Exception> {
        if self.has_failed {
            return self.await_close_ok(frame, client);
        }
        if let Some(incoming) = &mut self.incoming {
            if incoming.receive(frame, client)?
                && let Some(whole) = self.incoming.take()
            {
                whole.publish(self.number, client, view)?;
            }
            return Ok(Progress::Done);
        }
        if frame.kind != FrameKind::Method {
            return Err(Exception::expected_method());
        }
        if let Some(BasicAck { delivery_tag, multiple }) = BasicAck::parse(frame.payload) {
            client.settle(self.number, delivery_tag, multiple, Outcome::Ack)?;
            return Ok(Progress::Done);
        }
        self.handle_method(frame.payload, client, view)
    }

    fn handle_method(
        &mut self,
        payload: &[u8],
        client: &mut Client,
        view: &View<'_>,
    ) -> Result<Progress, Exception> {
        let method = methods::parse(payload)?;
        if let Some((tag, multiple, outcome)) = methods::settlement(&method) {
            client.settle(self.number, tag, multiple, outcome)?;
            return Ok(Progress::Done);
        }
        let output = &mut client.egress().output;
        match method {
            Method::BasicPublish(_) => self.incoming = Some(Incoming::new(payload)),
            Method::ChannelFlow(flow) if !flow.active => {
                return Err(Exception::not_implemented("active=false"));
            }
            Method::ChannelFlow(_) => {
                ChannelFlowOk { active: true }.write(output.frames(), self.number);
            }
            Method::AccessRequest(_) => {
                AccessRequestOk { ticket: 1 }.write(output.frames(), self.number);
            }
            Method::ChannelOpen(_) => return Err(Exception::second_open()),
            method => {
                let (call, reply, no_wait) = self.call_for(&method, client)?;
                client.call(self.number, call, view);
                self.awaited = Some(Awaited { reply, no_wait });
                return Ok(Progress::Called);
            }
        }
        Ok(Progress::Done)
    }

    /// The call that a method makes, its reply, and whether the application wants no reply.
    fn call_for<'a>(
        &'a self,
        method: &Method<'a>,
        client: &Client,
    ) -> Result<(Call<'a>, ReplyMethod, bool), Exception> {
        use ReplyMethod::{ByResult, Fixed};
        let recover = |requeue, no_wait| {
            let reply = Fixed(Method::BasicRecoverOk(BasicRecoverOk {}));
            let unsupported = || Exception::not_implemented("requeue=false");
            bool::then_some(requeue, (Call::Recover, reply, no_wait)).ok_or_else(unsupported)
        };
        Ok(match *method {
            Method::BasicGet(get) => {
                let queue = self.or_last_queue(name(get.queue)?)?;
                (Call::Get { queue, no_ack: get.no_ack }, ByResult, false)
            }
            Method::BasicConsume(consume) => {
                let request = self.consume_request(&consume)?;
                let reply = ReplyMethod::ConsumeOk(request.tag.clone());
                (Call::Consume(request), reply, consume.no_wait)
            }
            Method::BasicCancel(BasicCancel { consumer_tag: tag, no_wait }) => {
                // Serials start at 1, so an unknown tag cancels nothing, and is answered all the same.
                let serial = self.serials_by_tag.get(tag).copied().unwrap_or(0);
                (Call::Cancel(serial), ReplyMethod::CancelOk(tag.into()), no_wait)
            }
            Method::BasicQos(qos) if qos.prefetch_size != 0 => {
                let detail = format_args!("prefetch_size!=0 ({})", qos.prefetch_size);
                return Err(Exception::not_implemented(detail));
            }
            Method::BasicQos(qos) => {
                let call = Call::SetPrefetch { count: qos.prefetch_count, is_global: qos.global };
                (call, Fixed(Method::BasicQosOk(BasicQosOk {})), false)
            }
            Method::BasicRecover(method) => recover(method.requeue, false)?,
            Method::BasicRecoverAsync(method) => recover(method.requeue, true)?,
            Method::ConfirmSelect(select) => {
                let reply = Fixed(Method::ConfirmSelectOk(ConfirmSelectOk {}));
                (Call::SelectConfirms, reply, select.no_wait)
            }
            Method::TxSelect(_) => {
                (Call::SelectTransactions, Fixed(Method::TxSelectOk(TxSelectOk {})), false)
            }
            Method::TxCommit(_) => (Call::Commit, Fixed(Method::TxCommitOk(TxCommitOk {})), false),
            Method::TxRollback(_) => {
                (Call::Rollback, Fixed(Method::TxRollbackOk(TxRollbackOk {})), false)
            }
            Method::QueueDeclare(declare) => {
                let fallback_kind = client.context().options.default_queue_kind;
                (methods::declare_queue(&declare, fallback_kind)?, ByResult, declare.no_wait)
            }
            Method::QueueBind(bind) => {
                let request =
                    self.binding(bind.queue, bind.exchange, bind.routing_key, bind.arguments)?;
                let reply = Fixed(Method::QueueBindOk(QueueBindOk {}));
                (Call::Change(Change::Bind(request)), reply, bind.no_wait)
            }
            Method::QueueUnbind(bind) => {
                let request =
                    self.binding(bind.queue, bind.exchange, bind.routing_key, bind.arguments)?;
                let reply = Fixed(Method::QueueUnbindOk(QueueUnbindOk {}));
                (Call::Change(Change::Unbind(request)), reply, false)
            }
            Method::QueuePurge(purge) => {
                (Call::PurgeQueue(self.or_last_queue(name(purge.queue)?)?), ByResult, purge.no_wait)
            }
            Method::QueueDelete(delete) => {
                let queue = self.or_last_queue(&clean_name(delete.queue)?)?.into();
                let call = Call::DeleteQueue {
                    queue,
                    if_unused: delete.if_unused,
                    if_empty: delete.if_empty,
                };
                (call, ReplyMethod::DeleteOk(Vec::new()), delete.no_wait)
            }
            Method::ChannelClose(_) => (Call::Close, ReplyMethod::CloseOk, false),
            _ => {
                let (call, reply, no_wait) = methods::exchange_call(method)?;
                (call, Fixed(reply), no_wait)
            }
        })
    }

    /// An empty name stands for the queue that the channel declared last.
    fn or_last_queue<'a>(&'a self, name: &'a str) -> Result<&'a str, Exception> {
        if !name.is_empty() {
            return Ok(name);
        }
        let none = || Exception::new(ReplyCode::NotFound, "no previously declared queue");
        self.last_queue.as_deref().ok_or_else(none)
    }

    fn consume_request<'a>(
        &'a self,
        consume: &BasicConsume<'a>,
    ) -> Result<ConsumeRequest<'a>, Exception> {
        let BasicConsume { no_ack, exclusive, arguments, .. } = *consume;
        let tag = match name(consume.consumer_tag)? {
            "" => random_name("amq.ctag-"),
            tag if self.serials_by_tag.contains_key(tag.as_bytes()) => {
                let detail = format_args!("attempt to reuse consumer tag '{tag}'");
                return Err(Exception::new(ReplyCode::NotAllowed, detail));
            }
            tag => tag.into(),
        };
        let queue = self.or_last_queue(name(consume.queue)?)?;
        Ok(ConsumeRequest { queue, tag, no_ack, exclusive, arguments })
    }

    fn binding(
        &self,
        queue: &[u8],
        exchange: &[u8],
        routing_key: &[u8],
        arguments: Table<'_>,
    ) -> Result<BindingRequest, Exception> {
        let name: Name = self.or_last_queue(&clean_name(queue)?)?.into();
        let both_empty = queue.is_empty() && routing_key.is_empty();
        let routing_key = if both_empty { name.as_bytes() } else { routing_key };
        methods::binding(exchange, BindingTarget::Queue(name.clone()), routing_key, arguments)
    }

    /// Answers the channel's call. `reply` is absent if that has failed.
    pub fn answer(
        &mut self,
        reply: Option<Reply>,
        writer: &mut MessageWriter,
        output: &mut Output,
    ) -> Progress {
        let Some(Awaited { reply: method, no_wait }) = self.awaited.take() else {
            return Progress::Done;
        };
        let number = self.number;
        let mut send = |method: Method<'_>| {
            if !no_wait {
                method.write(output.frames(), number);
            }
        };
        match (method, reply) {
            (ReplyMethod::DeleteOk(cancelled), reply) => {
                if let Some(Reply::Removed(count)) = reply {
                    send(Method::QueueDeleteOk(QueueDeleteOk { message_count: wire_count(count) }));
                }
                for tag in &cancelled {
                    write_cancel(number, tag, output);
                }
            }
            (ReplyMethod::Fixed(method), Some(_)) => send(method),
            (ReplyMethod::ConsumeOk(tag), Some(Reply::Consuming(serial))) => {
                send(Method::BasicConsumeOk(BasicConsumeOk { consumer_tag: tag.as_bytes() }));
                let writer = DeliverWriter::new(number, tag.as_bytes());
                self.serials_by_tag.insert(tag.as_bytes().into(), serial);
                self.consumers.insert(serial, Consumer { tag, writer });
            }
            (ReplyMethod::CancelOk(tag), Some(_)) => {
                self.serials_by_tag.remove(&tag).map(|serial| self.consumers.remove(&serial));
                send(Method::BasicCancelOk(BasicCancelOk { consumer_tag: &tag }));
            }
            (ReplyMethod::CloseOk, Some(_)) => {
                send(Method::ChannelCloseOk(ChannelCloseOk {}));
                return Progress::Closed;
            }
            (_, Some(Reply::Queue { name, messages, consumers })) => {
                send(Method::QueueDeclareOk(QueueDeclareOk {
                    queue: name.as_bytes(),
                    message_count: wire_count(messages),
                    consumer_count: wire_count(consumers as u64),
                }));
                if !is_reply_queue(&name) {
                    self.last_queue = Some(name);
                }
            }
            (_, Some(Reply::Removed(count))) => {
                send(Method::QueuePurgeOk(QueuePurgeOk { message_count: wire_count(count) }));
            }
            (_, Some(Reply::Got { tag, run, remaining })) => {
                writer.get_ok(output, number, tag, &run, remaining);
            }
            (_, Some(Reply::Empty)) => send(Method::BasicGetEmpty(BasicGetEmpty {})),
            (_, reply) => debug_assert!(reply.is_none(), "every reply has its method"),
        }
        Progress::Done
    }

    #[inline]
    pub fn deliver(
        &self,
        serial: u64,
        first_tag: u64,
        run: &Run,
        writer: &mut MessageWriter,
        output: &mut Output,
    ) {
        if let Some(consumer) = self.consumers.get(&serial) {
            writer.deliver(output, (self.number, &consumer.writer), first_tag, run);
        }
    }

    /// Forgets a consumer that the broker has ended, and says so if the application `understands` that.
    pub fn cancelled(&mut self, serial: u64, understands: bool, output: &mut Output) {
        let Some(Consumer { tag, .. }) = self.consumers.remove(&serial) else { return };
        self.serials_by_tag.remove(tag.as_bytes());
        match &mut self.awaited {
            _ if !understands => {}
            Some(Awaited { reply: ReplyMethod::DeleteOk(cancelled), .. }) => cancelled.push(tag),
            _ => write_cancel(self.number, &tag, output),
        }
    }

    /// Gives up the message that has partly arrived, if there is one.
    pub fn drop_incoming(&mut self, client: &mut Client) {
        if let Some(incoming) = self.incoming.take() {
            incoming.release(client);
        }
    }

    /// Closes the channel because of an error.
    pub fn fail(
        &mut self,
        exception: &Exception,
        method: MethodId,
        endpoints: &Endpoints,
        client: &mut Client,
    ) {
        let error = exception.reply_text();
        tracing::info!(peer = %endpoints.remote, channel = self.number, error, "closing a channel");
        self.drop_incoming(client);
        client.abort_channel(self.number);
        *self = Self { has_failed: true, ..Self::new(self.number) };
        let MethodId { class, method } = exception.method(method);
        let close = ChannelClose {
            reply_code: exception.code as u16,
            reply_text: error.as_bytes(),
            class_id: class,
            method_id: method,
        };
        close.write(client.egress().output.frames(), self.number);
    }

    fn await_close_ok(&self, frame: Frame<'_>, client: &mut Client) -> Result<Progress, Exception> {
        if frame.kind != FrameKind::Method {
            return Ok(Progress::Done);
        }
        match methods::parse(frame.payload)? {
            Method::ChannelCloseOk(_) => return Ok(Progress::Closed),
            Method::ChannelClose(_) => {
                ChannelCloseOk {}.write(client.egress().output.frames(), self.number);
            }
            Method::ChannelOpen(_) => return Err(Exception::second_open()),
            _ => {}
        }
        Ok(Progress::Done)
    }
}

fn write_cancel(channel: u16, tag: &str, output: &mut Output) {
    BasicCancel { consumer_tag: tag.as_bytes(), no_wait: true }.write(output.frames(), channel);
}
