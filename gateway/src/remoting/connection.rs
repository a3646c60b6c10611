//! One classic connection. It carries requests both ways, which are answered in any order.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use gimbal_proto::v1::Failure;
use gimbal_security::{Alpn, Throttle};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, lookup_host};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::codes::result;
use super::quirks::Dialect;
use super::session::{Session, Tasks};
use super::unheard::Subject;
use super::wire::{Frame, MAX_FRAME_BYTES, MAX_HEADER_BYTES, Malformed, ONE_WAY, RESPONSE};
use super::{call, proxy};
use crate::Port;
use crate::arrival::{Arrival, Inlet, Watch};
use crate::grpc::UNCHARGED_BYTES;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const LOOKUP_TIMEOUT: Duration = Duration::from_millis(500);
/// A client that reads nothing holds the replies to all its pulls in memory until then.
const STALL_TIMEOUT: Duration = Duration::from_secs(10);
/// Four heartbeats.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// Past either, nothing more is read until there is room.
const MAX_UNANSWERED: usize = 8192;
const MAX_UNWRITTEN_BYTES: usize = 4 << 20;
const READ_BYTES: usize = 16 << 10;
const MAX_NOTICES: usize = 4;
/// A frame's length also counts the four bytes that give its header's.
const MAX_BODY_BYTES: usize = MAX_FRAME_BYTES - MAX_HEADER_BYTES - 4;

static WARNINGS: Throttle = Throttle::new();

pub async fn serve(socket: TcpStream, watch: Watch, port: Arc<Port>, advertised: Option<String>) {
    let peer = socket.peer_addr().ok();
    match open(socket, watch, &port, advertised).await {
        Err(error) if error.kind() == io::ErrorKind::InvalidData && WARNINGS.is_due() => {
            tracing::warn!(?peer, "closed a connection to --remoting: {error}");
        }
        Err(error) => tracing::debug!(?peer, %error, "a classic connection ended"),
        Ok(()) => {}
    }
}

async fn open(
    mut socket: TcpStream,
    mut watch: Watch,
    port: &Port,
    advertised: Option<String>,
) -> io::Result<()> {
    socket.set_nodelay(true)?;
    // Java 4.9 gives up its waiting pulls after a reset, and not after an orderly close.
    socket.set_zero_linger()?;
    let deadline = Instant::now() + HANDSHAKE_TIMEOUT;
    let mut ends = [socket.peer_addr()?, socket.local_addr()?];
    if port.echo_access_point {
        ends = timeout_at(deadline, watch.during(proxy::read(&mut socket))).await??.unwrap_or(ends);
    }
    ends.iter_mut().for_each(|end| end.set_ip(end.ip().to_canonical()));
    // These clients name no protocol in their handshake.
    let stream = timeout_at(deadline, watch.during(port.tls.accept(socket, Alpn::Http1))).await??;
    let lacks_tls = port.tls.is_lacking_in(&stream);
    let stream = Inlet::new(stream, watch);
    let intake = stream.intake();
    let (door, _stay) = port.open_door(ends[0], stream.is_tls(), lacks_tls);
    let (outlet, notices) = mpsc::channel(MAX_NOTICES);
    let own = own_addresses(advertised, ends[1]).await;
    let session = Arc::new(Session::new(door, port.echo_access_point, own, outlet));
    let _tasks = Tasks(session.clone());
    let ended = converse(stream, &session, notices, &port.read_budget).await;
    // Not reached if this node drops its clients, which go on elsewhere.
    let has_timed_out = ended.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::TimedOut);
    session.leave_groups(if has_timed_out {
        Arrival::since(Instant::now())
    } else {
        intake.latest()
    });
    ended
}

/// For routes, and for records, which have room only for an IP. An advertised name may be known
/// only where the clients are.
async fn own_addresses(advertised: Option<String>, dialled: SocketAddr) -> (String, SocketAddr) {
    let Some(address) = advertised else { return (dialled.to_string(), dialled) };
    let found = timeout(LOOKUP_TIMEOUT, lookup_host(address.clone())).await;
    (address, found.ok().and_then(|it| it.ok()?.next()).unwrap_or(dialled))
}

async fn converse(
    stream: Inlet,
    session: &Arc<Session>,
    mut notices: mpsc::Receiver<Frame>,
    budget: &Arc<Semaphore>,
) -> io::Result<()> {
    let intake = stream.intake();
    // Of the first byte in `input`, and of the last. More is read only while it has no whole frame.
    let (mut first_arrival, mut last_arrival) = (intake.latest(), intake.latest());
    let (mut reader, mut writer) = tokio::io::split(stream);
    let (mut input, mut output) = (BytesMut::new(), BytesMut::new());
    let (mut unanswered, mut charge) = (FuturesUnordered::new(), None);
    let mut idle = std::pin::pin!(sleep(IDLE_TIMEOUT));
    loop {
        while unanswered.len() < MAX_UNANSWERED
            && let Some(frame) =
                Frame::take(&mut input).map_err(|Malformed(cause)| invalid(cause))?
        {
            idle.as_mut().reset(Instant::now() + IDLE_TIMEOUT);
            let first = std::mem::replace(&mut first_arrival, last_arrival);
            let arrival = intake.span(first, last_arrival);
            if frame.flag & RESPONSE == 0 {
                unanswered.push(answer(session, frame, arrival));
            } else {
                session.take_answer(frame);
            }
        }
        recharge(&mut charge, input.len(), budget)?;
        [&mut input, &mut output].into_iter().for_each(shrink);
        input.reserve(READ_BYTES);
        let has_room = output.len() < MAX_UNWRITTEN_BYTES;
        tokio::select! {
            written = writer.write_buf(&mut output), if !output.is_empty() => { written?; }
            Some(reply) = unanswered.next(), if has_room => {
                reply.into_iter().for_each(|reply: Frame| reply.write(&mut output));
                // Answers come in batches, and one write takes them all.
                while output.len() < MAX_UNWRITTEN_BYTES
                    && let Some(Some(reply)) = unanswered.next().now_or_never()
                {
                    reply.into_iter().for_each(|reply| reply.write(&mut output));
                }
            }
            Some(notice) = notices.recv(), if has_room => notice.write(&mut output),
            read = reader.read_buf(&mut input), if has_room && unanswered.len() < MAX_UNANSWERED => {
                let bytes = read?;
                if bytes == 0 {
                    return Ok(());
                }
                last_arrival = intake.latest();
                if bytes == input.len() {
                    first_arrival = last_arrival;
                }
            }
            () = sleep(STALL_TIMEOUT), if !has_room => return Err(io::ErrorKind::TimedOut.into()),
            () = &mut idle => return Err(io::ErrorKind::TimedOut.into()),
        }
    }
}

fn answer(
    session: &Arc<Session>,
    frame: Frame,
    arrival: Arrival,
) -> impl Future<Output = Option<Frame>> + use<> {
    let Frame { is_binary, code, opaque, flag, .. } = frame;
    let dialect = Dialect::of(&frame);
    let unheard = Subject::of(&frame).map(|subject| (subject, session.clone()));
    let started = super::start(session, frame, arrival);
    let has_begun = started.is_ok();
    async move {
        let outcome = async { started?.await }.await;
        if let (Some((subject, session)), Err(refusal)) = (unheard, &outcome) {
            subject.report(&session, refusal, has_begun);
        }
        let reply = match outcome {
            Ok(reply) => unless_oversized(reply),
            Err(refusal) if flag & ONE_WAY != 0 || dialect.would_misread(code, &refusal) => {
                if !refusal.is_passing() && WARNINGS.is_due() {
                    tracing::warn!(code, "left a classic request unanswered: {}", refusal.cause);
                }
                return None;
            }
            Err(refusal) => Frame { remark: refusal.cause, ..call::frame(refusal.code) },
        };
        (flag & ONE_WAY == 0).then_some(Frame { is_binary, opaque, flag: RESPONSE, ..reply })
    }
}

/// Over a larger frame its client would hang up, and fail all its other requests.
fn unless_oversized(reply: Frame) -> Frame {
    if reply.body.len() <= MAX_BODY_BYTES {
        return reply;
    }
    Frame { remark: Failure::oversized().message, ..call::frame(result::ERROR) }
}

/// Charges the node's budget with what is held of frames that have not arrived in full.
fn recharge(
    charge: &mut Option<OwnedSemaphorePermit>,
    held_bytes: usize,
    budget: &Arc<Semaphore>,
) -> io::Result<()> {
    *charge = None;
    if let Some(bytes @ 1..) = held_bytes.checked_sub(UNCHARGED_BYTES) {
        let permit = budget.clone().try_acquire_many_owned(bytes as u32);
        let spent = |_| invalid("too many large frames are arriving at once; raise --max-inflight");
        *charge = Some(permit.map_err(spent)?);
    }
    Ok(())
}

/// Or each connection would keep the room of its largest frame.
fn shrink(buffer: &mut BytesMut) {
    if buffer.is_empty() && buffer.try_reclaim(16 * READ_BYTES) {
        *buffer = BytesMut::new();
    }
}

fn invalid(cause: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_that_outgrows_its_frame_becomes_an_error_that_a_client_can_read() {
        let read = |bytes| {
            let mut wire = BytesMut::new();
            unless_oversized(Frame { body: vec![7; bytes].into(), ..call::success() })
                .write(&mut wire);
            Frame::take(&mut wire).unwrap().unwrap()
        };
        assert_eq!(read(MAX_BODY_BYTES).body.len(), MAX_BODY_BYTES);
        let refusal = read(MAX_FRAME_BYTES);
        assert!(refusal.code == result::ERROR && refusal.remark.contains("too large"));
    }
}
