//! `/api/backup`

use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use bytes::Bytes;
use futures_lite::{StreamExt, stream};
use lebre_broker::Node;
use tokio::sync::mpsc;

use crate::http::access::Caller;
use crate::http::error::{Answer, ApiError};

const PIECE_BYTES: usize = 256 * 1024;

/// A writer into the response. It blocks while the client is behind, and fails once the client has
/// gone.
struct Pipe(mpsc::Sender<Result<Bytes, String>>);

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0
            .blocking_send(Ok(Bytes::copy_from_slice(bytes)))
            .map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub async fn backup(State(node): State<Arc<Node>>, caller: Caller) -> Answer {
    let (sender, mut pieces) = mpsc::channel(2);
    tokio::task::spawn_blocking(move || {
        let user = caller.name().map(|name| &**name);
        let mut out = BufWriter::with_capacity(PIECE_BYTES, Pipe(sender.clone()));
        let written = node.backup(&mut out).map_err(|error| error.to_string());
        match written.and_then(|()| out.flush().map_err(|error| error.to_string())) {
            Ok(()) => tracing::info!(user, "sent a backup"),
            Err(error) => {
                tracing::warn!(user, %error, "a backup failed");
                let _ = sender.blocking_send(Err(error));
            }
        }
    });
    // A failure before the first byte becomes an error status. A later one can only break the body
    // off.
    let first = pieces.recv().await.transpose().map_err(ApiError::Unavailable)?;
    let body = stream::iter(first.map(Ok)).chain(stream::poll_fn(move |cx| pieces.poll_recv(cx)));
    let headers = [
        (header::CONTENT_TYPE, "application/x-tar"),
        (header::CONTENT_DISPOSITION, "attachment; filename=\"lebre-backup.tar\""),
    ];
    Ok((headers, Body::from_stream(body)).into_response())
}
