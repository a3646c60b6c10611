//! The frames of a gRPC stream, each with the arrival of its first byte.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use tokio::time::Instant;
use tonic::Status;

use super::{Arrival, Intake};
use crate::grpc;

/// A flag and a length.
const PREFIX_BYTES: usize = 5;

/// What the decoder holds. It takes a chunk only when it lacks a whole frame.
struct Buffered {
    bytes: usize,
    first_since: Instant,
    last_since: Instant,
}

/// `opened` is the arrival of the stream's headers. A frame above `max_bytes` is the error
/// `OutOfRange`.
pub fn frames<C>(
    mut chunks: C,
    max_bytes: usize,
    intake: &Intake,
    opened: Arrival,
) -> impl Stream<Item = Result<(Bytes, Arrival), Status>> + Send + Unpin + use<C>
where
    C: Stream<Item = hyper::Result<Bytes>> + Send + Unpin + 'static,
{
    let mut watch = intake.watch_stream(opened);
    let buffered = Buffered { bytes: 0, first_since: opened.since, last_since: opened.since };
    let filled = Arc::new(Mutex::new(buffered));
    let drained = filled.clone();
    let chunks = stream::poll_fn(move |context| {
        watch.poll(context, |context| chunks.poll_next_unpin(context)).map_ok(|chunk| {
            filled.lock().expect("nothing panics under it").add(chunk.len(), watch.since());
            chunk
        })
    });
    grpc::frames(chunks, max_bytes).map_ok(move |frame| {
        let since = drained.lock().expect("nothing panics under it").take(frame.len());
        (frame, Arrival::since(since))
    })
}

impl Buffered {
    fn add(&mut self, chunk_bytes: usize, since: Instant) {
        if self.bytes == 0 {
            self.first_since = since;
        }
        self.bytes += chunk_bytes;
        self.last_since = since;
    }

    fn take(&mut self, frame_bytes: usize) -> Instant {
        self.bytes = self.bytes.saturating_sub(PREFIX_BYTES + frame_bytes);
        std::mem::replace(&mut self.first_since, self.last_since)
    }
}
