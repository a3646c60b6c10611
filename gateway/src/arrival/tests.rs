//! A test that blocks its runtime's only thread is a frozen node.

use std::io::Write;
use std::net::TcpStream;
use std::sync::Arc;
use std::thread;

use futures_util::{FutureExt, StreamExt};
use gimbal_security::Stream;
use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;

use super::*;
use crate::acceptor::Acceptor;

/// Several ticks.
const WHILE: Duration = Duration::from_millis(400);

struct Rig {
    acceptor: Acceptor,
    client: TcpStream,
    inlet: Inlet,
    intake: Arc<Intake>,
}

impl Rig {
    async fn new() -> Self {
        let bound_at = Instant::now();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        client.set_nodelay(true).unwrap();
        let mut acceptor = Acceptor::new(listener, bound_at, 8);
        let (socket, watch) = acceptor.accept().await;
        let inlet = Inlet::new(Stream::Plain(socket), watch);
        Self { acceptor, client, intake: inlet.intake(), inlet }
    }

    async fn idle(&mut self, time: Duration) {
        assert!(timeout(time, self.inlet.read_u8()).await.is_err());
    }

    /// Gives a moment by which the bytes were in the socket.
    fn write(&mut self, bytes: usize) -> Instant {
        self.client.write_all(&vec![0; bytes]).unwrap();
        Instant::now()
    }

    async fn read(&mut self, bytes: usize) -> Instant {
        self.inlet.read_exact(&mut vec![0; bytes]).await.unwrap();
        self.intake.latest().since
    }
}

/// Returns once the ticker has passed the present.
async fn let_tick(ticker: &Ticker) -> Instant {
    let now = Instant::now();
    while ticker.reported.get() <= now {
        sleep(Duration::from_millis(20)).await;
    }
    now
}

#[test]
fn the_usual_lag_is_not_taken_from_a_timeout_but_a_longer_wait_is() {
    let (now, hold) = (Instant::now(), Duration::from_millis(10));
    assert!(Arrival::since(now - USUAL_LAG).deadline(hold).at >= now + hold);
    assert!(Arrival::since(now - USUAL_LAG - 2 * hold).deadline(hold).at < now);
}

#[tokio::test]
async fn an_idle_socket_stays_known_to_be_empty() {
    let mut rig = Rig::new().await;
    rig.idle(Duration::ZERO).await;
    let idle_at = let_tick(rig.acceptor.ticker()).await;
    let written = rig.write(1);
    assert!((idle_at..written).contains(&rig.read(1).await));
}

#[tokio::test]
async fn input_keeps_its_moment_through_a_freeze_however_late_its_task_runs() {
    let mut rig = Rig::new().await;
    rig.idle(WHILE).await;
    let written = rig.write(2);
    thread::sleep(WHILE);
    let thawed = let_tick(rig.acceptor.ticker()).await;
    assert!(rig.read(1).await < written);
    assert!(rig.read(1).await < written);
    rig.write(1);
    assert!(rig.read(1).await > thawed);
}

#[tokio::test]
async fn a_task_that_yields_has_not_found_its_socket_empty() {
    let mut rig = Rig::new().await;
    let written = rig.write(1000);
    rig.read(1).await;
    while rig.inlet.read_u8().now_or_never().is_some() {}
    let_tick(rig.acceptor.ticker()).await;
    assert!(rig.read(1).await < written);
}

#[tokio::test]
async fn a_connection_counts_from_the_accept_queue() {
    let mut rig = Rig::new().await;
    assert!(timeout(WHILE, rig.acceptor.accept()).await.is_err());
    let address = rig.client.peer_addr().unwrap();
    let mut clients = [(); 2].map(|()| TcpStream::connect(address).unwrap());
    clients[0].write_all(b"request").unwrap();
    let written = Instant::now();
    thread::sleep(WHILE);
    let thawed = let_tick(rig.acceptor.ticker()).await;

    let (socket, watch) = rig.acceptor.accept().await;
    let mut inlet = Inlet::new(Stream::Plain(socket), watch);
    inlet.read_u8().await.unwrap();
    assert!(inlet.intake().latest().since < written);
    assert!(rig.acceptor.accept().await.1.since() > thawed, "it had sent nothing");
}

#[tokio::test]
async fn a_slow_start_does_not_age_the_connections_that_come_after_it() {
    let bound_at = Instant::now();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    thread::sleep(WHILE);
    let started = Instant::now();
    let mut acceptor = Acceptor::new(listener, bound_at, 8);
    assert!(acceptor.accept().now_or_never().is_none());

    let mut client = TcpStream::connect(address).unwrap();
    client.write_all(b"request").unwrap();
    assert!(acceptor.accept().await.1.since() >= started);
}

#[tokio::test]
async fn a_socket_that_is_never_empty_does_not_age() {
    let mut rig = Rig::new().await;
    let mut writes = vec![rig.write(10), rig.write(10)];
    let mut since = Vec::new();
    for _ in 0..8 {
        since.push(rig.read(10).await);
        sleep(USUAL_LAG / 2).await;
        writes.push(rig.write(10));
    }
    assert!(since.iter().zip(&writes).all(|(since, written)| since < written));
    assert!(since[7] > writes[1]);
}

#[tokio::test]
async fn what_follows_a_full_socket_after_a_stall_is_as_old() {
    let mut rig = Rig::new().await;
    rig.idle(Duration::ZERO).await;
    let written = rig.write(40_000);
    thread::sleep(3 * WHILE);
    let since = rig.read(40_000).await;
    assert!(rig.intake.has_stalled(since));
    rig.idle(Duration::ZERO).await;
    rig.write(1);
    assert!(rig.read(1).await < written);

    rig.idle(3 * WHILE).await;
    rig.write(1);
    let since = rig.read(1).await;
    assert!(since > written && !rig.intake.has_stalled(since));
}

#[tokio::test]
async fn what_is_read_ahead_keeps_its_moment_until_it_is_handed_out() {
    let mut rig = Rig::new().await;
    let (chunks, incoming) = mpsc::unbounded_channel();
    let chunk = |bytes: &'static [u8]| chunks.send(Ok(bytes.into())).unwrap();
    let opened = rig.intake.oldest();
    let mut frames = frames(UnboundedReceiverStream::new(incoming), 9, &rig.intake, opened);
    assert!(frames.next().now_or_never().is_none());

    let first = rig.write(1);
    rig.read(1).await;
    rig.idle(WHILE).await;
    rig.write(1);
    assert!(rig.read(1).await > first);
    rig.intake.end_turn();
    assert!(rig.intake.oldest().since < first);
    chunk(b"\0\0\0\0\x01a\0\0\0\0\x02b");

    rig.idle(WHILE).await;
    rig.intake.end_turn();
    rig.write(1);
    rig.read(1).await;
    assert!(rig.intake.oldest().since > first);
    assert!(frames.next().await.unwrap().unwrap().1.since < first);
    assert!(frames.next().now_or_never().is_none());
    chunk(b"b\0\0\0\0\x01c");
    assert!(frames.next().await.unwrap().unwrap().1.since < first, "it began in the old chunk");
    assert!(frames.next().await.unwrap().unwrap().1.since > first);
}
