//! The methods that clients send, with the usual values filled in.

use lebre_codec::method::{
    BasicAck, BasicCancel, BasicConsume, BasicGet, BasicNack, BasicQos, BasicRecover, BasicReject,
    ChannelClose, ChannelCloseOk, ChannelOpen, ConfirmSelect, ExchangeDeclare, ExchangeDelete,
    QueueBind, QueueDeclare, QueueDelete, QueuePurge, TxCommit, TxRollback, TxSelect,
};
use lebre_codec::{Method, Table};

pub const OPEN: Method<'_> = Method::ChannelOpen(ChannelOpen {});
pub const CLOSE: Method<'_> = Method::ChannelClose(ChannelClose {
    reply_code: 200,
    reply_text: b"",
    class_id: 0,
    method_id: 0,
});
pub const CLOSE_OK: Method<'_> = Method::ChannelCloseOk(ChannelCloseOk {});
pub const CONFIRM_SELECT: Method<'_> = Method::ConfirmSelect(ConfirmSelect { no_wait: false });
pub const TX_SELECT: Method<'_> = Method::TxSelect(TxSelect {});
pub const COMMIT: Method<'_> = Method::TxCommit(TxCommit {});
pub const ROLLBACK: Method<'_> = Method::TxRollback(TxRollback {});
pub const RECOVER: Method<'_> = Method::BasicRecover(BasicRecover { requeue: true });

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Transient,
    Durable,
    /// Durable too.
    AutoDelete,
    Quorum,
}

impl Kind {
    /// Whether a message in such a queue outlives a restart.
    pub fn keeps(self, persistent: bool) -> bool {
        self == Self::Quorum || (persistent && self != Self::Transient)
    }
}

pub fn declare(queue: &str, kind: Kind) -> Method<'_> {
    let quorum = Table::trusted(b"\x0cx-queue-typeS\0\0\0\x06quorum");
    Method::QueueDeclare(QueueDeclare {
        queue: queue.as_bytes(),
        durable: kind != Kind::Transient,
        auto_delete: kind == Kind::AutoDelete,
        arguments: if kind == Kind::Quorum { quorum } else { Table::default() },
        ..QueueDeclare::default()
    })
}

pub fn inspect(queue: &str) -> Method<'_> {
    let queue = queue.as_bytes();
    Method::QueueDeclare(QueueDeclare { queue, passive: true, ..QueueDeclare::default() })
}

pub fn bind_to_fanout(queue: &str) -> Method<'_> {
    bind(queue, "amq.fanout")
}

pub fn bind<'a>(queue: &'a str, exchange: &'a str) -> Method<'a> {
    let queue = queue.as_bytes();
    let exchange = exchange.as_bytes();
    Method::QueueBind(QueueBind { queue, exchange, ..QueueBind::default() })
}

/// A durable fanout.
pub fn declare_delayed(exchange: &str) -> Method<'_> {
    Method::ExchangeDeclare(ExchangeDeclare {
        exchange: exchange.as_bytes(),
        kind: b"x-delayed-message",
        durable: true,
        arguments: Table::trusted(b"\x0ex-delayed-typeS\0\0\0\x06fanout"),
        ..ExchangeDeclare::default()
    })
}

pub fn delete_exchange(exchange: &str) -> Method<'_> {
    let exchange = exchange.as_bytes();
    Method::ExchangeDelete(ExchangeDelete { exchange, ..ExchangeDelete::default() })
}

pub fn purge(queue: &str) -> Method<'_> {
    Method::QueuePurge(QueuePurge { queue: queue.as_bytes(), no_wait: false })
}

pub fn delete(queue: &str) -> Method<'_> {
    delete_if(queue, false, false)
}

pub fn delete_if(queue: &str, if_unused: bool, if_empty: bool) -> Method<'_> {
    let queue = queue.as_bytes();
    Method::QueueDelete(QueueDelete { queue, if_unused, if_empty, no_wait: false })
}

pub fn qos(prefetch_count: u16, global: bool) -> Method<'static> {
    Method::BasicQos(BasicQos { prefetch_size: 0, prefetch_count, global })
}

pub fn consume<'a>(queue: &'a str, tag: &'a str, no_ack: bool) -> Method<'a> {
    let queue = queue.as_bytes();
    let consumer_tag = tag.as_bytes();
    Method::BasicConsume(BasicConsume { queue, consumer_tag, no_ack, ..BasicConsume::default() })
}

pub fn consume_with<'a>(queue: &'a str, tag: &'a str, arguments: Table<'a>) -> Method<'a> {
    let queue = queue.as_bytes();
    let consumer_tag = tag.as_bytes();
    Method::BasicConsume(BasicConsume { queue, consumer_tag, arguments, ..BasicConsume::default() })
}

pub fn cancel(tag: &str) -> Method<'_> {
    Method::BasicCancel(BasicCancel { consumer_tag: tag.as_bytes(), no_wait: false })
}

pub fn get(queue: &str, no_ack: bool) -> Method<'_> {
    Method::BasicGet(BasicGet { queue: queue.as_bytes(), no_ack })
}

pub fn ack(delivery_tag: u64, multiple: bool) -> Method<'static> {
    Method::BasicAck(BasicAck { delivery_tag, multiple })
}

pub fn nack(delivery_tag: u64, multiple: bool, requeue: bool) -> Method<'static> {
    Method::BasicNack(BasicNack { delivery_tag, multiple, requeue })
}

pub fn reject(delivery_tag: u64, requeue: bool) -> Method<'static> {
    Method::BasicReject(BasicReject { delivery_tag, requeue })
}
