//! A client's connection, which tells since when its input has been here.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use gimbal_security::Stream;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::Instant;

use super::moment::Moment;
use super::{Arrival, Ticker, USUAL_LAG, Watch};

/// Input that was left unread for this long has met a stall. The SDK gives up on a broker that
/// leaves a ping unanswered for as long.
const STALL: Duration = Duration::from_secs(1);
/// A socket that holds this much may be full, with more old requests waiting at the client's end.
const FULL_BYTES: usize = 32 << 10;
/// How long those get to follow after a stall.
const BACKLOG_FOLLOWS_WITHIN: Duration = Duration::from_secs(1);
/// What OpenSSL may have taken from the socket and not handed on.
const TLS_BUFFER_BYTES: usize = 32 << 10;

pub struct Inlet {
    stream: Stream,
    watch: Watch,
    intake: Arc<Intake>,
    last_read: Instant,
    mark: Option<Mark>,
    backlog: Option<Backlog>,
}

/// For a socket that is too busy ever to be empty: what follows `unread_bytes` came after `at`.
struct Mark {
    at: Instant,
    unread_bytes: usize,
}

/// What was found in the socket after a stall.
struct Backlog {
    since: Instant,
    bytes: usize,
    until: Instant,
}

/// What a connection's requests may learn of its inlet.
pub struct Intake {
    /// Of the last read.
    latest: Moment,
    /// Of the first read whose requests may still be in the protocol's buffers.
    oldest: Arc<Moment>,
    /// Input from before this has met a stall.
    stalled: Moment,
    has_buffered: AtomicBool,
    is_waiting: AtomicBool,
}

impl Watch {
    /// Of a connection that has been in the accept queue from `queued` at the earliest.
    pub fn of_accepted(ticker: &Ticker, socket: &TcpStream, queued: Instant) -> Self {
        let now = Instant::now();
        Self::of_socket(ticker, if unread_bytes(socket) == Some(0) { now } else { queued })
    }
}

impl Inlet {
    pub fn new(stream: Stream, watch: Watch) -> Self {
        let since = watch.since();
        let intake = Arc::new(Intake {
            latest: Moment::new(since),
            oldest: Arc::new(Moment::new(since)),
            stalled: Moment::new(since),
            has_buffered: AtomicBool::new(false),
            is_waiting: AtomicBool::new(false),
        });
        Self { stream, watch, intake, last_read: since, mark: None, backlog: None }
    }

    pub fn is_tls(&self) -> bool {
        self.stream.is_tls()
    }

    pub fn intake(&self) -> Arc<Intake> {
        self.intake.clone()
    }

    fn note_read(&mut self, bytes: usize) {
        let now = Instant::now();
        let since = self.since_with_backlog(bytes, now);
        self.intake.latest.advance(since);
        if !self.intake.has_buffered.swap(true, Relaxed) {
            self.intake.oldest.advance(since);
        }
        self.last_read = now;

        if let Some(mark) = &mut self.mark {
            mark.unread_bytes = mark.unread_bytes.saturating_sub(bytes);
        } else if now > self.watch.since() + USUAL_LAG {
            let buffered = if self.is_tls() { TLS_BUFFER_BYTES } else { 0 };
            let unread = unread_bytes(self.stream.socket());
            self.mark = unread.map(|bytes| Mark { at: now, unread_bytes: bytes + buffered });
        }
        if let Some(mark) = self.mark.take_if(|mark| mark.unread_bytes == 0) {
            self.watch.advance(mark.at);
        }
    }

    fn since_with_backlog(&mut self, bytes: usize, now: Instant) -> Instant {
        let since = self.watch.since();
        if now > since.max(self.last_read) + STALL {
            self.backlog = Some(Backlog { since, bytes: 0, until: now + BACKLOG_FOLLOWS_WITHIN });
            self.intake.stalled.advance(since + Duration::from_nanos(1));
        }
        self.backlog.take_if(|backlog| now >= backlog.until);
        let Some(backlog) = &mut self.backlog else { return since };
        if since == backlog.since {
            backlog.bytes += bytes;
        }
        if backlog.bytes >= FULL_BYTES { backlog.since } else { since }
    }

    /// The ticker is behind after a freeze and under overload, so the system is asked instead.
    fn note_wait(&mut self) {
        let now = Instant::now();
        let is_behind = now > self.watch.since() + USUAL_LAG;
        if is_behind && unread_bytes(self.stream.socket()) == Some(0) {
            self.watch.advance(now);
        }
    }
}

impl Intake {
    /// Of what the last read brought, be it the connection's end.
    pub fn latest(&self) -> Arrival {
        Arrival::since(self.latest.get())
    }

    /// For a protocol that reads ahead of the request that it hands out. It must call
    /// [`Self::end_turn`].
    pub fn oldest(&self) -> Arrival {
        Arrival::since(self.oldest.get())
    }

    /// The protocol has handed out all the requests that it has read, unless it stopped before its
    /// input ran dry.
    pub fn end_turn(&self) {
        if self.is_waiting.load(Relaxed) {
            self.has_buffered.store(false, Relaxed);
        }
    }

    /// Whether the connection was left unread for a second or more, while it held input of this age.
    pub fn has_stalled(&self, since: Instant) -> bool {
        since < self.stalled.get()
    }

    /// Of a request of several reads. After a stall its client may have given up before the last.
    pub fn span(&self, first: Arrival, last: Arrival) -> Arrival {
        if self.has_stalled(first.since) { first } else { first.until(last) }
    }

    /// For one stream of the connection, whose reader the protocol wakes.
    pub(super) fn watch_stream(&self, opened: Arrival) -> Watch {
        Watch::new(self.oldest.clone(), opened.since)
    }
}

fn unread_bytes(socket: &TcpStream) -> Option<usize> {
    rustix::io::ioctl_fionread(socket).ok().map(|bytes| bytes as usize)
}

impl AsyncRead for Inlet {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (inlet, before) = (self.get_mut(), buffer.filled().len());
        let stream = Pin::new(&mut inlet.stream);
        let polled = inlet.watch.poll(context, |context| stream.poll_read(context, buffer));
        inlet.intake.is_waiting.store(polled.is_pending(), Relaxed);
        match polled {
            Poll::Ready(_) => inlet.note_read(buffer.filled().len() - before),
            Poll::Pending => inlet.note_wait(),
        }
        polled
    }
}

impl AsyncWrite for Inlet {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
