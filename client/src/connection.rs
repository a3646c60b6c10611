//! The one task behind a client: it moves calls and answers, and replaces a broken link.

use std::pin::pin;
use std::time::Duration;

use gimbal_proto::v1::{Answers, Call, Empty, Reply, Request};
use tokio::sync::mpsc;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval, sleep_until};

use crate::Error;
use crate::calls::{CallTable, NewCall, UNTRACKED_CALL_ID};
use crate::link::{Link, Nodes, describe};
use crate::member::Members;
use crate::session::Batch;

/// How often deadlines are checked and refused calls repeated.
const TICK: Duration = Duration::from_millis(50);
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_millis(500);
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(30);
const DISCOVERY_TIMEOUT_MS: u32 = 1000;
/// Less than the 3 s for which a member outlives the news that an earlier stream of it has ended.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(2);

pub(crate) enum Command {
    Call(u64, NewCall),
    /// A send of a message group that the client itself has refused.
    Refused(u64, Batch, Error),
    Cancel(u64),
    /// See [`CallTable::release`].
    Release(u64),
    Close,
}

pub(crate) struct Connection {
    nodes: Nodes,
    members: Members,
    discovery: bool,
    callers: Callers,
}

impl Connection {
    pub fn new(
        inbox: mpsc::UnboundedReceiver<Command>,
        nodes: Nodes,
        members: Members,
        discovery: bool,
        timeout: Duration,
    ) -> Self {
        let mut tick = interval(TICK);
        tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let callers = Callers { inbox, open: true, tick, table: CallTable::new(timeout) };
        Self { nodes, members, discovery, callers }
    }

    pub async fn run(mut self, mut link: Link) {
        loop {
            let opened_at = Instant::now();
            let Some(cause) = self.exchange(&mut link).await else { return };
            let cause = format!("{}: {cause}", link.address);
            drop(link);
            tracing::info!("lost the broker at {cause}");
            self.callers.table.link_broke(cause);
            // Only a link that broke as soon as it opened causes a wait.
            let Some(next) = self.relink(opened_at + TICK).await else { return };
            link = next;
        }
    }

    /// Gives nothing once the client is dropped.
    async fn relink(&mut self, mut not_before: Instant) -> Option<Link> {
        loop {
            let nodes = &mut self.nodes;
            let mut attempt = pin!(async move {
                sleep_until(not_before).await;
                nodes.next_link().await
            });
            let refusal = loop {
                if self.callers.are_gone() {
                    return None;
                }
                tokio::select! {
                    link = &mut attempt => match link {
                        Ok(link) => return Some(link),
                        Err(refusal) => break refusal,
                    },
                    () = self.callers.step() => {}
                }
            };
            // The calls that run out of time meanwhile give this reason.
            self.callers.table.link_broke(refusal.to_string());
            not_before = Instant::now() + PAUSE_AFTER_REFUSAL;
        }
    }

    /// Returns why the link broke, or nothing once the client is dropped.
    async fn exchange(&mut self, link: &mut Link) -> Option<String> {
        self.discovery &= !link.keeps_access_point;
        let mut discover_at = Instant::now();
        // Its first tick is at once, so a new link shows that the members live.
        let mut heartbeat = interval(HEARTBEAT_INTERVAL);
        heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut heartbeats = Vec::new();
        while !self.callers.are_gone() {
            let now = Instant::now();
            let discover = self.discovery && now >= discover_at;
            let can_write = discover || !heartbeats.is_empty() || self.callers.table.can_write();
            tokio::select! {
                answers = link.answers.message() => match answers {
                    Ok(Some(answers)) => self.dispatch(answers),
                    Ok(None) => return Some("it closed the stream".to_owned()),
                    Err(status) => return Some(describe(&status)),
                },
                () = self.callers.step() => {}
                _ = heartbeat.tick() => heartbeats = self.members.heartbeats(),
                slot = link.calls.reserve(), if can_write => {
                    let Ok(slot) = slot else { return Some("the connection closed".to_owned()) };
                    self.callers.take_queued();
                    let mut frame = self.callers.table.next_frame(Instant::now());
                    if discover {
                        discover_at = now + DISCOVERY_INTERVAL;
                        frame.calls.insert(0, Call {
                            id: UNTRACKED_CALL_ID,
                            timeout_ms: DISCOVERY_TIMEOUT_MS,
                            request: Some(Request::ListBrokers(Empty {})),
                        });
                    }
                    frame.calls.extend(heartbeats.drain(..).map(|request| Call {
                        id: UNTRACKED_CALL_ID,
                        timeout_ms: HEARTBEAT_INTERVAL.as_millis() as u32,
                        request: Some(request),
                    }));
                    slot.send(frame);
                }
            }
        }
        None
    }

    fn dispatch(&mut self, answers: Answers) {
        let now = Instant::now();
        for answer in answers.answers {
            if let Some(Reply::Status(view)) = &answer.reply
                && answer.id == UNTRACKED_CALL_ID
                && self.discovery
            {
                self.nodes.learn(view);
            }
            self.callers.table.answered(answer, now);
        }
    }
}

/// The side that faces the application, which goes on with or without a link.
struct Callers {
    inbox: mpsc::UnboundedReceiver<Command>,
    open: bool,
    tick: Interval,
    table: CallTable,
}

impl Callers {
    fn are_gone(&self) -> bool {
        !self.open && self.table.is_empty()
    }

    async fn step(&mut self) {
        tokio::select! {
            command = self.inbox.recv(), if self.open => match command {
                Some(command) => {
                    self.take(command);
                    self.take_queued();
                }
                None => self.open = false,
            },
            _ = self.tick.tick(), if !self.table.is_empty() => self.table.tick(Instant::now()),
            else => {}
        }
    }

    fn take_queued(&mut self) {
        for _ in 0..self.inbox.len() {
            let Ok(command) = self.inbox.try_recv() else { break };
            self.take(command);
        }
    }

    fn take(&mut self, command: Command) {
        match command {
            Command::Call(id, call) => self.table.add(id, call),
            Command::Refused(id, batch, error) => self.table.add_refused(id, &batch, &error),
            Command::Release(id) => self.table.release(id),
            Command::Cancel(id) => self.table.cancel(id),
            Command::Close => {
                self.inbox.close();
                self.table.end_waits();
            }
        }
    }
}
