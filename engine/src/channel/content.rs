//! Assembling a message whose frames do not arrive together.

use lebre_codec::content::{Address, BASIC_CLASS};
use lebre_codec::method::BasicPublish;
use lebre_codec::{ContentHeader, Frame, FrameKind, ReplyCode};

use super::{Channel, View, publishing, undecodable};
use crate::connection::Shared;
use crate::data::PartialMessage;
use crate::error::Error;

/// `publish` is the payload of the method frame.
#[derive(Debug, Default)]
pub enum Incoming {
    #[default]
    None,
    Header {
        publish: Vec<u8>,
    },
    Body {
        publish: Vec<u8>,
        message: PartialMessage,
    },
}

impl Channel {
    pub(super) fn receive_content(
        &mut self,
        frame: Frame<'_>,
        shared: &mut Shared,
        view: View<'_>,
    ) -> Result<(), Error> {
        match &mut self.incoming {
            Incoming::None => {}
            Incoming::Header { publish } => {
                let message = start_message(publish, frame, shared)?;
                self.incoming = Incoming::Body { publish: std::mem::take(publish), message };
            }
            Incoming::Body { message, .. } => {
                if frame.kind != FrameKind::Body || !message.extend(frame.payload) {
                    return Err(unexpected("content body, got non content body frame"));
                }
                shared.uncommitted.received_bytes += frame.payload.len() as u64;
            }
        }
        if matches!(&self.incoming, Incoming::Body { message, .. } if message.missing_bytes() == 0)
            && let Incoming::Body { publish, message } = self.drop_incoming(shared)
            && let Some(publish) = BasicPublish::parse(&publish)
        {
            let chunk = message.finish();
            for message in chunk.messages() {
                self.publish(&publish, &message, Some(&chunk), shared, view)?;
            }
            shared.uncommitted.await_store(chunk.size());
        }
        Ok(())
    }

    pub(super) fn drop_incoming(&mut self, shared: &mut Shared) -> Incoming {
        if let Incoming::Body { message, .. } = &self.incoming {
            shared.uncommitted.end_message(message.size());
        }
        std::mem::take(&mut self.incoming)
    }
}

/// Checks and reserves a body's size before any of it is buffered.
fn start_message(
    publish: &[u8],
    frame: Frame<'_>,
    shared: &mut Shared,
) -> Result<PartialMessage, Error> {
    if frame.kind != FrameKind::Header {
        return Err(unexpected("content header for class 60, got non content header frame"));
    }
    let header =
        ContentHeader::parse(frame.payload).map_err(|e| undecodable(e).without_method())?;
    if header.class != BASIC_CLASS {
        let class = header.class;
        return Err(unexpected(&format!("content header for class 60, got one for class {class}")));
    }
    let body_len = publishing::check_size(header.body_size, &shared.limits)?;
    shared.uncommitted.check_own_limit(body_len)?;
    let message = PartialMessage::new(Address::of_publish(publish).0, header.properties, body_len);
    shared.uncommitted.begin_message(message.size());
    Ok(message)
}

fn unexpected(detail: &str) -> Error {
    Error::new(ReplyCode::UnexpectedFrame, format_args!("expected {detail} instead"))
}
