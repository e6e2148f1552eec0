//! Every method of AMQP 0-9-1 and of RabbitMQ's extensions to it.

use crate::frame::{self, FrameKind};
use crate::table::Table;
use crate::wire::{Reader, SyntaxError, Writer};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MethodId {
    pub class: u16,
    pub method: u16,
}

#[rustfmt::skip]
macro_rules! field_type {
    (bit) => { bool };
    (octet) => { u8 };
    (short) => { u16 };
    (long) => { u32 };
    (longlong) => { u64 };
    (shortstr) => { &'a [u8] };
    (longstr) => { &'a [u8] };
    (table) => { Table<'a> };
}

/// Each line is a method: its ids, its name, any [reserved leading field], and its fields.
macro_rules! methods {
    ($(
        $class:literal $id:literal $text:literal $name:ident $(<$lifetime:lifetime>)?
        $([$reserved:ident])? { $($field:ident: $wire:ident),* }
    )*) => {
        $(
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
            pub struct $name $(<$lifetime>)? {
                $(pub $field: field_type!($wire),)*
            }

            impl $(<$lifetime>)? $name $(<$lifetime>)? {
                pub const ID: MethodId = MethodId { class: $class, method: $id };

                /// Appends this method as a whole frame.
                #[inline]
                pub fn write(&self, out: &mut Vec<u8>, channel: u16) {
                    frame::write_with(out, FrameKind::Method, channel, |out| {
                        let mut writer = Writer::new(out);
                        writer.long($class << 16 | $id);
                        $(writer.$reserved(Default::default());)?
                        $(writer.$wire(self.$field);)*
                    });
                }

                /// Parses a payload if it is this method and is well formed. Where one method is
                /// expected, this is quicker than [`Method::parse`].
                #[inline]
                pub fn parse(payload: &$($lifetime)? [u8]) -> Option<Self> {
                    let mut reader = Reader::new(payload);
                    if reader.long() != Ok($class << 16 | $id) {
                        return None;
                    }
                    Self::read(&mut reader).ok()
                }

                #[inline]
                fn read(reader: &mut Reader<$($lifetime)?>) -> Result<Self, SyntaxError> {
                    $(reader.$reserved()?;)?
                    let method = Self { $($field: reader.$wire()?,)* };
                    reader.finish()?;
                    Ok(method)
                }
            }
        )*

        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Method<'a> {
            $($name($name $(<$lifetime>)?),)*
        }

        impl<'a> Method<'a> {
            /// Parses the payload of a method frame.
            pub fn parse(payload: &'a [u8]) -> Result<Self, SyntaxError> {
                let mut reader = Reader::new(payload);
                match (reader.short()?, reader.short()?) {
                    $(($class, $id) => $name::read(&mut reader).map(Self::$name),)*
                    (class, method) => Err(SyntaxError::UnknownMethod(class, method)),
                }
            }

            /// Appends this method as a whole frame.
            pub fn write(&self, out: &mut Vec<u8>, channel: u16) {
                match self {
                    $(Self::$name(method) => method.write(out, channel),)*
                }
            }

            pub fn id(&self) -> MethodId {
                match self {
                    $(Self::$name(_) => $name::ID,)*
                }
            }
        }

        impl MethodId {
            /// The name in the specification, such as `queue.declare`.
            pub fn name(self) -> Option<&'static str> {
                match (self.class, self.method) {
                    $(($class, $id) => Some($text),)*
                    _ => None,
                }
            }
        }
    };
}

impl MethodId {
    /// The ids that start a payload, or zeros if it is too short.
    pub fn of(payload: &[u8]) -> Self {
        let mut reader = Reader::new(payload);
        match (reader.short(), reader.short()) {
            (Ok(class), Ok(method)) => Self { class, method },
            _ => Self::default(),
        }
    }
}

methods! {
    10 10 "connection.start" ConnectionStart<'a> {
        version_major: octet, version_minor: octet, server_properties: table,
        mechanisms: longstr, locales: longstr
    }
    10 11 "connection.start_ok" ConnectionStartOk<'a> {
        client_properties: table, mechanism: shortstr, response: longstr, locale: shortstr
    }
    10 20 "connection.secure" ConnectionSecure<'a> { challenge: longstr }
    10 21 "connection.secure_ok" ConnectionSecureOk<'a> { response: longstr }
    10 30 "connection.tune" ConnectionTune { channel_max: short, frame_max: long, heartbeat: short }
    10 31 "connection.tune_ok" ConnectionTuneOk {
        channel_max: short, frame_max: long, heartbeat: short
    }
    10 40 "connection.open" ConnectionOpen<'a> {
        virtual_host: shortstr, capabilities: shortstr, insist: bit
    }
    10 41 "connection.open_ok" ConnectionOpenOk [shortstr] {}
    10 50 "connection.close" ConnectionClose<'a> {
        reply_code: short, reply_text: shortstr, class_id: short, method_id: short
    }
    10 51 "connection.close_ok" ConnectionCloseOk {}
    10 60 "connection.blocked" ConnectionBlocked<'a> { reason: shortstr }
    10 61 "connection.unblocked" ConnectionUnblocked {}
    10 70 "connection.update_secret" ConnectionUpdateSecret<'a> {
        new_secret: longstr, reason: shortstr
    }
    10 71 "connection.update_secret_ok" ConnectionUpdateSecretOk {}

    20 10 "channel.open" ChannelOpen [shortstr] {}
    20 11 "channel.open_ok" ChannelOpenOk [longstr] {}
    20 20 "channel.flow" ChannelFlow { active: bit }
    20 21 "channel.flow_ok" ChannelFlowOk { active: bit }
    20 40 "channel.close" ChannelClose<'a> {
        reply_code: short, reply_text: shortstr, class_id: short, method_id: short
    }
    20 41 "channel.close_ok" ChannelCloseOk {}

    30 10 "access.request" AccessRequest<'a> {
        realm: shortstr, exclusive: bit, passive: bit, active: bit, write: bit, read: bit
    }
    30 11 "access.request_ok" AccessRequestOk { ticket: short }

    40 10 "exchange.declare" ExchangeDeclare<'a> [short] {
        exchange: shortstr, kind: shortstr, passive: bit, durable: bit, auto_delete: bit,
        internal: bit, no_wait: bit, arguments: table
    }
    40 11 "exchange.declare_ok" ExchangeDeclareOk {}
    40 20 "exchange.delete" ExchangeDelete<'a> [short] {
        exchange: shortstr, if_unused: bit, no_wait: bit
    }
    40 21 "exchange.delete_ok" ExchangeDeleteOk {}
    40 30 "exchange.bind" ExchangeBind<'a> [short] {
        destination: shortstr, source: shortstr, routing_key: shortstr, no_wait: bit,
        arguments: table
    }
    40 31 "exchange.bind_ok" ExchangeBindOk {}
    40 40 "exchange.unbind" ExchangeUnbind<'a> [short] {
        destination: shortstr, source: shortstr, routing_key: shortstr, no_wait: bit,
        arguments: table
    }
    40 51 "exchange.unbind_ok" ExchangeUnbindOk {}

    50 10 "queue.declare" QueueDeclare<'a> [short] {
        queue: shortstr, passive: bit, durable: bit, exclusive: bit, auto_delete: bit,
        no_wait: bit, arguments: table
    }
    50 11 "queue.declare_ok" QueueDeclareOk<'a> {
        queue: shortstr, message_count: long, consumer_count: long
    }
    50 20 "queue.bind" QueueBind<'a> [short] {
        queue: shortstr, exchange: shortstr, routing_key: shortstr, no_wait: bit, arguments: table
    }
    50 21 "queue.bind_ok" QueueBindOk {}
    50 30 "queue.purge" QueuePurge<'a> [short] { queue: shortstr, no_wait: bit }
    50 31 "queue.purge_ok" QueuePurgeOk { message_count: long }
    50 40 "queue.delete" QueueDelete<'a> [short] {
        queue: shortstr, if_unused: bit, if_empty: bit, no_wait: bit
    }
    50 41 "queue.delete_ok" QueueDeleteOk { message_count: long }
    50 50 "queue.unbind" QueueUnbind<'a> [short] {
        queue: shortstr, exchange: shortstr, routing_key: shortstr, arguments: table
    }
    50 51 "queue.unbind_ok" QueueUnbindOk {}

    60 10 "basic.qos" BasicQos { prefetch_size: long, prefetch_count: short, global: bit }
    60 11 "basic.qos_ok" BasicQosOk {}
    60 20 "basic.consume" BasicConsume<'a> [short] {
        queue: shortstr, consumer_tag: shortstr, no_local: bit, no_ack: bit, exclusive: bit,
        no_wait: bit, arguments: table
    }
    60 21 "basic.consume_ok" BasicConsumeOk<'a> { consumer_tag: shortstr }
    60 30 "basic.cancel" BasicCancel<'a> { consumer_tag: shortstr, no_wait: bit }
    60 31 "basic.cancel_ok" BasicCancelOk<'a> { consumer_tag: shortstr }
    60 40 "basic.publish" BasicPublish<'a> [short] {
        exchange: shortstr, routing_key: shortstr, mandatory: bit, immediate: bit
    }
    60 50 "basic.return" BasicReturn<'a> {
        reply_code: short, reply_text: shortstr, exchange: shortstr, routing_key: shortstr
    }
    60 60 "basic.deliver" BasicDeliver<'a> {
        consumer_tag: shortstr, delivery_tag: longlong, redelivered: bit, exchange: shortstr,
        routing_key: shortstr
    }
    60 70 "basic.get" BasicGet<'a> [short] { queue: shortstr, no_ack: bit }
    60 71 "basic.get_ok" BasicGetOk<'a> {
        delivery_tag: longlong, redelivered: bit, exchange: shortstr, routing_key: shortstr,
        message_count: long
    }
    60 72 "basic.get_empty" BasicGetEmpty [shortstr] {}
    60 80 "basic.ack" BasicAck { delivery_tag: longlong, multiple: bit }
    60 90 "basic.reject" BasicReject { delivery_tag: longlong, requeue: bit }
    60 100 "basic.recover_async" BasicRecoverAsync { requeue: bit }
    60 110 "basic.recover" BasicRecover { requeue: bit }
    60 111 "basic.recover_ok" BasicRecoverOk {}
    60 120 "basic.nack" BasicNack { delivery_tag: longlong, multiple: bit, requeue: bit }

    85 10 "confirm.select" ConfirmSelect { no_wait: bit }
    85 11 "confirm.select_ok" ConfirmSelectOk {}

    90 10 "tx.select" TxSelect {}
    90 11 "tx.select_ok" TxSelectOk {}
    90 20 "tx.commit" TxCommit {}
    90 21 "tx.commit_ok" TxCommitOk {}
    90 30 "tx.rollback" TxRollback {}
    90 31 "tx.rollback_ok" TxRollbackOk {}
}
