//! Producers and a consumer of every kind of message. Like a router, they repeat each unanswered
//! call to whichever master they last heard of, which may be a deposed one.

use std::collections::{BTreeMap, BTreeSet};

use gimbal_broker::simulation::{Denial, Event, Outcome};
use gimbal_delivery::{
    Decision, Delivery, GroupRequest, Half, Handle, Hold, Member, Outgoing, Receipt, Receive,
    Refusal, Reply, Request, Stored, TopicRequest, mark,
};
use gimbal_store::record::{
    FilterText, GroupDefinition, Marks, OnExhausted, Policy, Record, Slot, Start, Ticket,
    TopicDefinition,
};
use gimbal_store::{Epoch, StoredRecord};

use super::World;
use super::network::{APPLICATION, ConnectionId, Host};

pub(super) const PLAIN: &str = "plain";
/// Always with sync acks and sync flush.
pub(super) const BUSINESS: &str = "business";
const KEYS: u64 = 3;
const MAX_CALLS: usize = 40;
const SILENCE_MS: u64 = 3000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mode {
    pub sync_acks: bool,
    pub sync_flush: bool,
}

impl Mode {
    pub const ALL: [Self; 4] = [
        Self { sync_acks: true, sync_flush: true },
        Self { sync_acks: true, sync_flush: false },
        Self { sync_acks: false, sync_flush: true },
        Self { sync_acks: false, sync_flush: false },
    ];
}

/// A message's body starts with its number, which rises in the order of sending.
pub(super) type Number = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Plain,
    Ordered(u64),
    Delayed(u64),
    Transactional,
}

/// What the application was told of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Told {
    Nothing,
    NotStored,
    Queued(Slot),
    Withheld,
    Decided(Decision),
}

#[derive(Clone, Copy)]
pub(super) struct Seen {
    pub number: Number,
    pub handle: Handle,
    pub stored_ms: u64,
    /// The id of the receive, which tells when it was first made.
    pub call: u64,
}

#[derive(Clone, Copy)]
enum Purpose {
    Send(Number),
    Decide(Number, Decision),
    Receive,
    Settle(Option<Number>),
    Audit(&'static str),
}

struct Call {
    purpose: Purpose,
    request: Request,
    copies: u32,
}

pub(super) struct Application {
    pub mode: Mode,
    pub is_sending: bool,
    pub messages: BTreeMap<Number, (Kind, Told)>,
    /// When each send was last answered, and by which epoch's master.
    pub answered: BTreeMap<Number, (Epoch, u64)>,
    pub deliveries: Vec<Seen>,
    /// With an id that is later than those of all the calls made before the answer.
    pub acknowledged: BTreeMap<Number, u64>,
    /// What a new group reads of each topic, and the topics that it has read to their end.
    pub audited: BTreeMap<&'static str, Vec<Seen>>,
    pub audits_done: usize,
    calls: BTreeMap<u64, Call>,
    busy_keys: BTreeSet<u64>,
    session: Option<(ConnectionId, Epoch)>,
    heard_ms: u64,
}

impl Application {
    pub fn new(mode: Mode) -> Self {
        Self {
            mode,
            is_sending: true,
            messages: BTreeMap::new(),
            answered: BTreeMap::new(),
            deliveries: Vec::new(),
            acknowledged: BTreeMap::new(),
            audited: BTreeMap::new(),
            audits_done: 0,
            calls: BTreeMap::new(),
            busy_keys: BTreeSet::new(),
            session: None,
            heard_ms: 0,
        }
    }

    /// Whether only receives are unanswered.
    pub fn is_idle(&self) -> bool {
        self.calls.values().all(|call| matches!(call.purpose, Purpose::Receive))
    }
}

pub(super) fn outgoing(number: Number, kind: Kind) -> Outgoing {
    let key = if let Kind::Ordered(key) = kind { key } else { 0 };
    Outgoing {
        fingerprint: (u128::from(number) << 64 | u128::from(mark(&number.to_string())))
            .to_le_bytes(),
        marks: Marks { key, tag: 0 },
        spread: if key == 0 { number } else { key } as u16,
        due_ms: if let Kind::Delayed(due_ms) = kind { due_ms } else { 0 },
        content: number.to_le_bytes().to_vec().into(),
        ..Outgoing::default()
    }
}

pub(super) fn number_in(body: &[u8]) -> Number {
    Number::from_le_bytes(*body.first_chunk().expect("a body starts with a number"))
}

impl World {
    pub(super) fn use_cluster(&mut self) {
        self.find_master();
        let calls = &self.application.calls;
        let receives =
            calls.values().filter(|call| matches!(call.purpose, Purpose::Receive)).count();
        if self.application.is_sending && calls.len() < MAX_CALLS {
            self.send_something();
        }
        if receives < 2 {
            self.receive(Purpose::Receive, BUSINESS, "consumer", Hold::Timed(1000), 500);
        }
    }

    pub(super) fn audit_topic(&mut self, topic: &'static str) {
        self.receive(Purpose::Audit(topic), topic, "audit", Hold::Timed(1 << 30), 3000);
    }

    fn receive(&mut self, purpose: Purpose, topic: &str, group: &str, hold: Hold, wait_ms: u64) {
        let member = Member {
            client_id: group.into(),
            filter: FilterText::All,
            start: Some(Start::Earliest),
        };
        let receive = Receive {
            member,
            max_messages: 100,
            hold,
            wait_ms,
            request: self.next_id(),
            instance: 0,
        };
        self.call(
            purpose,
            Request::Group {
                topic: topic.into(),
                group: group.into(),
                request: GroupRequest::Receive(receive),
            },
        );
    }

    fn send_something(&mut self) {
        let key = self.random.u64(1..=KEYS);
        let kind = match self.random.u8(..6) {
            // A key's next message is sent once the one before is answered.
            0 | 1 if self.application.busy_keys.insert(key) => Kind::Ordered(key),
            2 => Kind::Delayed(self.clock_of(0).unix_ms + self.random.u64(..3000)),
            3 => Kind::Transactional,
            _ => Kind::Plain,
        };
        self.send(kind);
    }

    pub(super) fn send(&mut self, kind: Kind) -> Number {
        let number = self.next_id();
        let half = (kind == Kind::Transactional).then_some(Half {
            producer: 1,
            by_group: false,
            first_check_ms: None,
        });
        let topic = if kind == Kind::Plain { PLAIN } else { BUSINESS }.into();
        let request = TopicRequest::Send {
            messages: vec![outgoing(number, kind)],
            half,
            sequence: None,
            created: 0,
            spot: false,
        };
        self.application.messages.insert(number, (kind, Told::Nothing));
        self.call(Purpose::Send(number), Request::Topic { topic, request });
        number
    }

    fn call(&mut self, purpose: Purpose, request: Request) {
        let id = self.next_id();
        self.application.calls.insert(id, Call { purpose, request, copies: 0 });
        self.forward_call(id);
    }

    fn forward_call(&mut self, id: u64) {
        let call =
            self.application.calls.get_mut(&id).expect("only an unanswered call is forwarded");
        if self.application.session.is_some() {
            call.copies += 1;
            let request = call.request.clone();
            self.forward(id, 700, request);
        }
    }

    fn forward(&mut self, id: u64, hold_ms: u32, request: Request) {
        let Some((session, epoch)) = self.application.session else { return };
        self.transmit(session, APPLICATION, move |world, master| {
            let caller = world.next_id();
            let process =
                world.brokers[master].process.as_mut().expect("a stop ends its connections");
            if process.status.mastered_epoch() == Some(epoch) {
                process.callers.insert(caller, (session, id));
                let deadline = world.deadline_at(master, hold_ms);
                world.tell(master, Event::Request { caller, deadline, request });
            }
        });
    }

    /// News of an election takes its time.
    fn find_master(&mut self) {
        let (Some(master), Some(epoch)) =
            (self.master(), self.control.group().map(|group| group.epoch))
        else {
            return;
        };
        if let Some((session, known)) = self.application.session {
            let is_silent = self.now_ms >= self.application.heard_ms + SILENCE_MS;
            if !is_silent && (known == epoch || self.random.u8(..10) > 0) {
                return;
            }
            self.hang_up(session, APPLICATION, false);
            self.application.session = None;
        }
        if self.running(master).is_none_or(|it| it.status.mastered_epoch() != Some(epoch)) {
            return;
        }
        let session = self
            .connect([APPLICATION, master], Self::on_session_closed)
            .expect("no partition cuts it off");
        (self.application.session, self.application.heard_ms) =
            (Some((session, epoch)), self.now_ms);
        for (name, Mode { sync_acks, sync_flush }) in
            [(PLAIN, self.application.mode), (BUSINESS, Mode::ALL[0])]
        {
            let topic = TopicDefinition {
                name: name.into(),
                revision: 1,
                queues: 2,
                sync_acks,
                sync_flush,
                ..Default::default()
            };
            self.forward(0, u32::MAX, Request::DefineTopic(topic));
        }
        for (name, batch_per_key) in [("consumer", 1), ("audit", 1000)] {
            let policy = Policy {
                max_attempts: 3,
                retry_delays_ms: vec![50],
                on_exhausted: OnExhausted::RetryForever,
                batch_per_key,
            };
            self.forward(
                0,
                u32::MAX,
                Request::DefineGroup(GroupDefinition {
                    name: name.into(),
                    revision: 1,
                    start: None,
                    policy,
                }),
            );
        }
        for id in self.application.calls.keys().copied().collect::<Vec<_>>() {
            self.forward_call(id);
        }
    }

    fn on_session_closed(&mut self, host: Host, session: ConnectionId) {
        if host == APPLICATION {
            self.application.session.take_if(|(current, _)| *current == session);
        } else if let Some(process) = &mut self.brokers[host].process {
            let unanswered = process.callers.extract_if(.., |_, (from, _)| *from == session);
            for (caller, _) in unanswered.collect::<Vec<_>>() {
                self.tell(host, Event::Cancel(caller));
            }
        }
    }

    pub(super) fn answer(&mut self, master: Host, caller: u64, outcome: Outcome) {
        #[cfg(test)]
        if self.script.has_made(caller) {
            return self.tell_script(master, caller, outcome);
        }
        let Some((session, id)) = self.running(master).and_then(|it| it.callers.remove(&caller))
        else {
            return;
        };
        let answered = (self.running(master).map_or(0, |it| it.status.epoch), self.now_ms);
        self.transmit(session, master, move |world, _| {
            if let Some(Call { purpose: Purpose::Send(number), .. }) =
                world.application.calls.get(&id)
            {
                world.application.answered.insert(*number, answered);
            }
            world.application.heard_ms = world.now_ms;
            world.on_outcome(id, outcome);
        });
    }

    fn on_outcome(&mut self, id: u64, outcome: Outcome) {
        let Some(mut call) = self.application.calls.remove(&id) else { return };
        let told = match (call.purpose, outcome) {
            (Purpose::Send(number), Err(Denial::Blocked(_)))
                if call.copies == 1 && self.random.bool() =>
            {
                (number, Told::NotStored)
            }
            (_, Err(Denial::Blocked(_))) => {
                call.copies -= 1;
                self.application.calls.insert(id, call);
                return self.forward_call(id);
            }
            (Purpose::Send(number), Ok(Reply::Sent(receipts))) => match receipts[0] {
                Receipt::Queued(slot) | Receipt::Spotted(slot, _) => (number, Told::Queued(slot)),
                Receipt::Withheld(ticket) | Receipt::Delayed { ticket, .. } => {
                    self.decide(number, ticket);
                    (number, Told::Withheld)
                }
            },
            (Purpose::Decide(number, decision), Ok(_)) => (number, Told::Decided(decision)),
            (
                Purpose::Decide(..),
                Err(Denial::Refused(Refusal::Committed | Refusal::RolledBack)),
            ) => return,
            (Purpose::Receive | Purpose::Audit(_), Ok(reply)) => {
                return self.on_received(call.purpose, id, reply);
            }
            (Purpose::Settle(Some(number)), Ok(Reply::Acked(refused))) if refused.is_empty() => {
                let answered = self.next_id();
                self.application.acknowledged.entry(number).or_insert(answered);
                return;
            }
            (Purpose::Settle(_), Ok(_) | Err(Denial::Refused(Refusal::StaleHandle))) => return,
            (_, outcome) => panic!("{:?} was answered {outcome:?}", call.request),
        };
        self.note_told(told);
    }

    fn note_told(&mut self, (number, told): (Number, Told)) {
        let (kind, known) = self.application.messages.get_mut(&number).expect("it was sent");
        assert!(
            !matches!(known, Told::Decided(_)) || *known == told,
            "{number} was decided both ways"
        );
        *known = told;
        if let Kind::Ordered(key) = kind {
            self.application.busy_keys.remove(key);
        }
    }

    /// Two decisions race, and they may contradict each other.
    fn decide(&mut self, number: Number, ticket: Ticket) {
        if self.application.messages[&number].0 == Kind::Transactional {
            for _ in 0..2 {
                let decision =
                    if self.random.u8(..3) == 0 { Decision::Rollback } else { Decision::Commit };
                let request = TopicRequest::EndTransaction { ticket, decision, by_operator: false };
                self.call(
                    Purpose::Decide(number, decision),
                    Request::Topic { topic: BUSINESS.into(), request },
                );
            }
        }
    }

    fn on_received(&mut self, purpose: Purpose, call: u64, reply: Reply) {
        let Reply::Received(deliveries) = reply else { panic!("a receive was answered {reply:?}") };
        let (mut seen, mut failed_keys) = (Vec::new(), Vec::new());
        for Delivery { handle, key, stored, .. } in &deliveries {
            match StoredRecord::parse(&stored.record) {
                _ if *key != 0 && failed_keys.contains(key) => {}
                Some(StoredRecord { record: Record::Published { stored_ms, .. }, content }) => {
                    let number = number_in(&content);
                    seen.push(Seen { number, handle: *handle, stored_ms, call });
                }
                _ => {
                    failed_keys.push(*key);
                    self.report_damage(purpose, *handle, stored);
                }
            }
        }
        let Purpose::Audit(topic) = purpose else {
            seen.iter().for_each(|seen| self.settle(seen));
            return self.application.deliveries.extend(seen);
        };
        if deliveries.is_empty() {
            self.application.audits_done += 1;
            return;
        }
        let request = GroupRequest::Ack(seen.iter().map(|seen| seen.handle).collect());
        self.call(
            Purpose::Settle(None),
            Request::Group { topic: topic.into(), group: "audit".into(), request },
        );
        self.application.audited.entry(topic).or_default().extend(seen);
        self.audit_topic(topic);
    }

    /// As the broker that a consumer talks to does.
    fn report_damage(&mut self, purpose: Purpose, handle: Handle, stored: &Stored) {
        assert!(self.nemesis.rot.is_some(), "a delivery is damaged, though no disk was");
        self.call(Purpose::Settle(None), Request::Suspect(stored.at.position));
        let (topic, group) = if let Purpose::Audit(topic) = purpose {
            (topic, "audit")
        } else {
            (BUSINESS, "consumer")
        };
        let request = GroupRequest::Nack { handle, give_up: false };
        self.call(
            Purpose::Settle(None),
            Request::Group { topic: topic.into(), group: group.into(), request },
        );
    }

    fn settle(&mut self, &Seen { number, handle, .. }: &Seen) {
        let (purpose, request) = match self.random.u8(..20) {
            0 => return,
            1 | 2 => (Purpose::Settle(None), GroupRequest::Nack { handle, give_up: false }),
            _ => (Purpose::Settle(Some(number)), GroupRequest::Ack(vec![handle])),
        };
        self.call(
            purpose,
            Request::Group { topic: BUSINESS.into(), group: "consumer".into(), request },
        );
    }
}
