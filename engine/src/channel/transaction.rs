//! Transactions. A commit makes its publishes durable before it applies its acks, so that a crash
//! in between can repeat a message and never lose one.

use lebre_codec::Method;
use lebre_codec::content::Address;
use lebre_codec::method::{TxCommitOk, TxRollbackOk, TxSelectOk};

use super::last_route::check_write;
use super::unacked::Span;
use super::{Channel, Mode, Step, Then, View, Wait, publishing};
use crate::catalog::Right;
use crate::connection::Shared;
use crate::connection::links::Publication;
use crate::data::{Chunk, QueueKey};
use crate::error::Error;
use crate::message::Annotations;
use crate::routing::fan_out;
use crate::rpc::{ChunkFlags, Outcome};

#[derive(Debug)]
pub struct Publish {
    chunk: Chunk,
    queues: Box<[QueueKey]>,
    flags: ChunkFlags,
    must_return: bool,
}

#[derive(Debug, Default)]
pub struct Transaction {
    pub publishes: Vec<Publish>,
    bytes: usize,
    /// The catalog by which its first publish was allowed.
    allowed_by: Option<u64>,
    pub settlements: Vec<(Span, Outcome)>,
    /// A queue had no room for something that is being committed.
    pub is_refused: bool,
}

impl Transaction {
    pub fn publish(
        &mut self,
        queues: &[QueueKey],
        publication: &Publication<'_>,
        must_return: bool,
        shared: &mut Shared,
        view: View<'_>,
    ) -> Result<(), Error> {
        let Publication { message, own, flags, .. } = *publication;
        // Counted as it will be at the commit, after fan-out.
        let size = message.size();
        let copies = if fan_out::is_shared(size, queues.len()) { 1 } else { queues.len().max(1) };
        let bytes = size * copies + size_of::<Publish>() * (1 + queues.len());
        shared.uncommitted.check_own_limit(bytes)?;
        shared.uncommitted.check_nodes_limit(bytes)?;
        shared.uncommitted.add(bytes);
        self.bytes += bytes;
        self.allowed_by.get_or_insert(view.catalog_index);
        let chunk = own.cloned().unwrap_or_else(|| Chunk::of(message));
        self.publishes.push(Publish { chunk, queues: queues.into(), flags, must_return });
        Ok(())
    }

    pub fn take_publishes(&mut self, shared: &mut Shared) -> Vec<Publish> {
        shared.uncommitted.release(std::mem::take(&mut self.bytes));
        self.allowed_by = None;
        std::mem::take(&mut self.publishes)
    }

    fn check_still_allowed(&self, shared: &Shared, view: View<'_>) -> Result<(), Error> {
        if self.allowed_by == Some(view.catalog_index) {
            return Ok(());
        }
        for message in self.publishes.iter().flat_map(|it| it.chunk.messages()) {
            let (exchange, key) = Address(message.address).split();
            let exchange = String::from_utf8_lossy(exchange);
            check_write(&exchange, shared, view)?;
            let further =
                Annotations::parse(message.annotations).keys.into_iter().map(|(key, _)| key);
            for key in further.chain([key]) {
                view.access(shared).check_topic(Right::Write, &exchange, key)?;
            }
        }
        Ok(())
    }
}

impl Channel {
    fn transaction(&mut self) -> Result<&mut Transaction, Error> {
        match &mut self.mode {
            Mode::Transaction(transaction) => Ok(transaction),
            _ => Err(Error::precondition("channel is not transactional")),
        }
    }

    pub(super) fn uncommitted_settlements(&self) -> impl Iterator<Item = &Span> {
        let settlements = match &self.mode {
            Mode::Transaction(transaction) => &transaction.settlements[..],
            _ => &[],
        };
        settlements.iter().map(|(span, _)| span)
    }

    pub(super) fn select_transactions(&mut self, shared: &mut Shared) -> Result<Step, Error> {
        match self.mode {
            Mode::Plain => self.mode = Mode::Transaction(Transaction::default()),
            Mode::Transaction(_) => {}
            Mode::Confirm(_) => {
                return Err(Error::precondition("cannot switch from confirm to tx mode"));
            }
        }
        Ok(self.reply(Method::TxSelectOk(TxSelectOk {}), false, shared))
    }

    pub fn has_uncommitted_publishes(&self) -> bool {
        matches!(&self.mode, Mode::Transaction(it) if !it.publishes.is_empty())
    }

    pub(super) fn commit(&mut self, shared: &mut Shared, view: View<'_>) -> Result<Step, Error> {
        self.transaction()?.check_still_allowed(shared, view)?;
        let publishes = self.transaction()?.take_publishes(shared);
        for (number, Publish { chunk, queues, flags, must_return }) in (1..).zip(publishes) {
            for message in chunk.messages() {
                let own = Some(&chunk);
                let number = Some((self.id, number));
                let publication = Publication { message: &message, own, flags, number };
                self.meter.switch_to(Address(message.address).split().0, &mut shared.activity);
                self.meter.published(queues.len(), must_return);
                publishing::send(self.id.number, &queues, &publication, must_return, shared);
            }
        }
        Ok(Step::wait(Wait::Barrier { sync: false }, Then::SettleTransaction))
    }

    pub(super) fn settle_transaction(&mut self, shared: &mut Shared) -> Result<Step, Error> {
        let transaction = self.transaction()?;
        // Its acks are not applied either, so that nothing is lost.
        if transaction.is_refused {
            return Err(Error::precondition("partial tx completion"));
        }
        let settlements = std::mem::take(&mut transaction.settlements);
        let method = Method::TxCommitOk(TxCommitOk {});
        if settlements.is_empty() {
            return Ok(self.reply(method, false, shared));
        }
        for (span, outcome) in settlements {
            self.apply_settlement(span, outcome, shared);
        }
        Ok(Step::wait(Wait::Barrier { sync: true }, Then::Reply { method, no_wait: false }))
    }

    pub(super) fn roll_back(&mut self, shared: &mut Shared) -> Result<Step, Error> {
        let transaction = self.transaction()?;
        transaction.take_publishes(shared);
        for (span, _) in std::mem::take(&mut transaction.settlements) {
            self.unacked.insert(span);
        }
        Ok(self.reply(Method::TxRollbackOk(TxRollbackOk {}), false, shared))
    }
}
