//! Reading a stream in order, with no copy of what the reader passes over.

use std::ops::Range;

use lebre_engine::Error;
use lebre_engine::data::records::{Name, QueueKind};
use lebre_engine::data::{Message, QueueKey, Seq};
use lebre_engine::rpc::{Answer, QueueRequest, Span};

use super::pages::{lane_items, seqs_of};
use super::{Action, OpenSource, Operator, Source};
use crate::admin::client::OperatorClient;

pub struct StreamReader {
    operator: Operator,
    client: OperatorClient,
    stream: OpenSource,
    /// The offsets of the messages that the stream had when this reader was opened.
    pub offsets: Range<Seq>,
}

impl Operator {
    pub async fn open_stream(&self, name: Name) -> Result<StreamReader, Error> {
        let stream = self.find(Action::Look, Source::Queue(name))?;
        if stream.kind != QueueKind::Stream {
            return Err(self.gone(&stream.source));
        }
        let mut client = OperatorClient::open(&self.node);
        let (parts, _) = self.parts(&mut client, &stream, |_| true).await?;
        let offsets = parts.first().map_or(0..0, seqs_of);
        Ok(StreamReader { operator: self.clone(), client, stream, offsets })
    }
}

impl StreamReader {
    /// The key tells the stream from an earlier one of its name.
    pub fn key(&self) -> QueueKey {
        self.stream.key
    }

    /// Visits the messages that the stream still has at these offsets, each with its offset.
    pub async fn read(
        &mut self,
        offsets: Range<Seq>,
        mut visit: impl FnMut(Seq, Message<'_>),
    ) -> Result<(), Error> {
        let range = offsets.start.max(self.offsets.start)..offsets.end.min(self.offsets.end);
        let mut span = Span { range, is_aligned: false };
        while !span.range.is_empty() {
            let answer = self.client.ask(self.stream.key, QueueRequest::Browse(span)).await?;
            let Answer::Page(page) = answer else {
                return Err(self.operator.gone(&self.stream.source));
            };
            for item in lane_items(&page) {
                if let Some(offset) = Seq::try_from(item.id).ok().filter(|at| offsets.contains(at))
                {
                    visit(offset, item.message);
                }
            }
            span = page.rest;
        }
        Ok(())
    }
}
