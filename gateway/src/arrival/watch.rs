//! When a socket or a stream was last known to be empty.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Wake, Waker};

use rustix::event::{self, PollFd, PollFlags, Timespec};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::coop;
use tokio::time::Instant;

use super::moment::Moment;
use super::{Ticker, USUAL_LAG};

/// A reader that waits has nothing to read until it is woken. So the moment is noted in its waker,
/// and holds however long its task then takes to run.
pub struct Watch {
    since: Instant,
    is_waiting: bool,
    /// For a socket. The runtime reports nothing of it from before.
    registered: Option<Instant>,
    alarm: Arc<Alarm>,
    waker: Waker,
}

struct Alarm {
    /// Whatever came before this has woken its reader.
    reported: Arc<Moment>,
    state: Mutex<AlarmState>,
}

struct AlarmState {
    task: Waker,
    /// What `reported` was at the first wake since the last poll.
    woken: Option<Instant>,
}

impl Watch {
    /// Of a socket that the runtime has just been given.
    pub fn of_socket(ticker: &Ticker, since: Instant) -> Self {
        let registered = Some(Instant::now());
        Self { registered, ..Self::new(ticker.reported.clone(), since) }
    }

    pub(super) fn new(reported: Arc<Moment>, since: Instant) -> Self {
        let state = AlarmState { task: Waker::noop().clone(), woken: None };
        let alarm = Arc::new(Alarm { reported, state: Mutex::new(state) });
        Self { since, is_waiting: false, registered: None, waker: alarm.clone().into(), alarm }
    }

    /// Neither what was read last nor what is unread came before this.
    pub fn since(&self) -> Instant {
        self.since
    }

    pub(super) fn advance(&mut self, to: Instant) {
        self.since = self.since.max(to);
    }

    /// `read` must be pending only if it has found nothing to read.
    pub fn poll<T>(
        &mut self,
        context: &mut Context<'_>,
        read: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        // Read first: it counts only if there was no wake by then.
        let reported = self.alarm.reported.get();
        let woken = {
            let mut state = self.alarm.state();
            state.task.clone_from(context.waker());
            state.woken.take()
        };
        let empty_at = woken.unwrap_or(reported);
        if self.is_waiting && self.registered.is_none_or(|registered| registered <= empty_at) {
            self.advance(empty_at);
        }
        let polled = read(&mut Context::from_waker(&self.waker));
        // A socket is also pending when its task has used up its turn.
        let has_yielded = self.registered.is_some() && !coop::has_budget_remaining();
        self.is_waiting = polled.is_pending() && !has_yielded;
        polled
    }

    /// For an accept queue. The ticker is behind on a node that has just started or woken, so the
    /// system is then asked whether the queue is empty.
    pub fn poll_accept(
        &mut self,
        context: &mut Context<'_>,
        listener: &TcpListener,
    ) -> Poll<io::Result<(TcpStream, SocketAddr)>> {
        let polled = self.poll(context, |context| listener.poll_accept(context));
        let now = Instant::now();
        if polled.is_pending() && now > self.since + USUAL_LAG {
            let mut queue = [PollFd::new(listener, PollFlags::IN)];
            if event::poll(&mut queue, Some(&Timespec::default())) == Ok(0) {
                self.advance(now);
            }
        }
        polled
    }

    /// Runs a handshake, or anything else that waits only for the socket's input.
    pub async fn during<T>(&mut self, reading: impl Future<Output = T>) -> T {
        let mut reading = pin!(reading);
        poll_fn(|context| self.poll(context, |context| reading.as_mut().poll(context))).await
    }
}

impl Alarm {
    fn state(&self) -> MutexGuard<'_, AlarmState> {
        self.state.lock().expect("no holder of this lock panics")
    }
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let mut state = self.state();
        state.woken.get_or_insert(self.reported.get());
        let task = state.task.clone();
        drop(state);
        task.wake();
    }
}
