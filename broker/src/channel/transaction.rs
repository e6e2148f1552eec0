//! Transactions. A commit makes its publishes durable before it applies its acks, so that a crash
//! in between can repeat a message and never lose one.

use lebre_codec::Method;
use lebre_codec::method::{TxCommitOk, TxRollbackOk, TxSelectOk};
use lebre_store::{Chunk, Message, QueueKey};

use super::publishing::{self, Flags};
use super::unacked::Span;
use super::{Channel, Mode, Step, Then, Wait};
use crate::connection::{Shared, links};
use crate::fault::Fault;

#[derive(Debug)]
pub struct Publish {
    chunk: Chunk,
    queues: Box<[QueueKey]>,
    flags: Flags,
}

#[derive(Debug, Default)]
pub struct Transaction {
    publishes: Vec<Publish>,
    bytes: usize,
    /// Each with whether it is a requeue.
    pub settlements: Vec<(Span, bool)>,
}

impl Transaction {
    pub fn publish(
        &mut self,
        queues: &[QueueKey],
        message: &Message<'_>,
        own: Option<&Chunk>,
        flags: Flags,
        shared: &mut Shared,
    ) -> Result<(), Fault> {
        // Counted as it will be at the commit, after fan-out.
        let size = message.size();
        let copies = if links::is_shared(size, queues.len()) { 1 } else { queues.len().max(1) };
        let bytes = size * copies + size_of::<Publish>() * (1 + queues.len());
        shared.check_room(bytes)?;
        shared.uncommitted_bytes += bytes;
        self.bytes += bytes;
        let chunk = own.cloned().unwrap_or_else(|| Chunk::of(message));
        self.publishes.push(Publish { chunk, queues: queues.into(), flags });
        Ok(())
    }

    pub fn take_publishes(&mut self, shared: &mut Shared) -> Vec<Publish> {
        shared.uncommitted_bytes -= std::mem::take(&mut self.bytes);
        std::mem::take(&mut self.publishes)
    }
}

impl Channel {
    fn transaction(&mut self) -> Result<&mut Transaction, Fault> {
        match &mut self.mode {
            Mode::Transaction(transaction) => Ok(transaction),
            _ => Err(Fault::precondition("channel is not transactional")),
        }
    }

    pub(super) fn select_transactions(&mut self, shared: &mut Shared) -> Result<Step, Fault> {
        match self.mode {
            Mode::Plain => self.mode = Mode::Transaction(Transaction::default()),
            Mode::Transaction(_) => {}
            Mode::Confirm(_) => {
                return Err(Fault::precondition("cannot switch from confirm to tx mode"));
            }
        }
        Ok(self.reply(Method::TxSelectOk(TxSelectOk {}), false, shared))
    }

    pub(super) fn commit(&mut self, shared: &mut Shared) -> Result<Step, Fault> {
        for Publish { chunk, queues, flags } in self.transaction()?.take_publishes(shared) {
            for message in chunk.messages() {
                publishing::send(self.id.number, &queues, &message, Some(&chunk), flags, shared);
            }
        }
        Ok(Step::wait(Wait::Barrier { sync: false }, Then::SettleTransaction))
    }

    pub(super) fn settle_transaction(&mut self, shared: &mut Shared) -> Result<Step, Fault> {
        let settlements = std::mem::take(&mut self.transaction()?.settlements);
        let method = Method::TxCommitOk(TxCommitOk {});
        if settlements.is_empty() {
            return Ok(self.reply(method, false, shared));
        }
        for (span, requeue) in settlements {
            self.apply_settlement(span, requeue, shared);
        }
        Ok(Step::wait(Wait::Barrier { sync: true }, Then::Reply { method, no_wait: false }))
    }

    pub(super) fn roll_back(&mut self, shared: &mut Shared) -> Result<Step, Fault> {
        let transaction = self.transaction()?;
        transaction.take_publishes(shared);
        for (span, _) in std::mem::take(&mut transaction.settlements) {
            self.unacked.insert(span);
        }
        Ok(self.reply(Method::TxRollbackOk(TxRollbackOk {}), false, shared))
    }
}
