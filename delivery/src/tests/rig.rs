use std::cell::{Cell, RefCell};
use std::sync::Arc;

use gimbal_store::record::*;
use gimbal_store::*;

use crate::*;

/// A master on a real store in memory, with the topic "t".
pub struct Rig {
    log: Log,
    pub state: State,
    dispatcher: Dispatcher,
    /// Unix time.
    pub now: u64,
    /// How far log time lags it. They differ, so that a test notices if one stands for the other.
    pub log_lag_ms: u64,
    pub is_clock_in_doubt: bool,
    pub slice: u64,
    /// The most effort that any one round has taken.
    pub longest_round: u64,
    next_id: u64,
    answers: Vec<Answer>,
    snapshot: Option<(Position, bytes::Bytes)>,
}

struct Log {
    store: Store,
    /// Makes one read in three cold.
    chill: Option<RefCell<fastrand::Rng>>,
    was_cold: Cell<bool>,
    start: Position,
    index_reads: Cell<u64>,
    blamed: RefCell<Vec<Option<Signature>>>,
}

impl Log {
    fn fetch(&self) -> Result<(), Cold> {
        let is_cold = self.chill.as_ref().is_some_and(|random| random.borrow_mut().u8(..3) == 0);
        self.was_cold.set(self.was_cold.get() || is_cold);
        if is_cold { Err(Cold) } else { Ok(()) }
    }
}

impl Journal for Log {
    fn append(&mut self, record: &Record, content: &[u8], now: Times) -> Logged {
        self.store.stage(record, content, now)
    }

    fn committed(&self) -> Position {
        self.store.committed()
    }

    fn entries(&self, queue: QueueId, offset: u64) -> Result<Entries<'_>, Cold> {
        self.index_reads.set(self.index_reads.get() + 1);
        self.fetch().and(self.store.entries(queue, offset))
    }

    fn seek(&self, queue: QueueId, target: Seek) -> Result<u64, Cold> {
        self.fetch().and(self.store.seek(queue, target))
    }

    fn read(&self, at: Location) -> Result<StoredRecord, Cold> {
        assert!(at.position >= self.start, "an expired record is read");
        self.fetch().map(|()| StoredRecord::parse(&self.store.record(at)).unwrap())
    }

    /// Every message has its body as the property `body`.
    fn attributes(&self, at: Location) -> Result<Attributes, Cold> {
        let body = String::from_utf8(self.read(at)?.content.into()).unwrap();
        Ok(Attributes::new(tag_of(&body).into(), vec![("body".into(), body)]))
    }

    fn blame(&self, request: Option<Signature>) {
        self.blamed.borrow_mut().push(request);
    }

    fn prefetch(&self, _: Location) {}

    fn spot(&self, at: Location) -> Spot {
        self.store.spot(at.position)
    }

    fn find(&self, spot: Spot) -> Result<Option<Location>, Cold> {
        self.fetch().and(self.store.find(spot))
    }
}

#[derive(Clone, Debug)]
pub struct Got {
    pub body: String,
    pub attempt: u32,
    pub handle: Handle,
}

pub fn bodies(got: &[Got]) -> Vec<&str> {
    got.iter().map(|got| got.body.as_str()).collect()
}

/// A body is `key/text#tag`, where the key and the tag may be left out.
pub fn key_of(body: &str) -> &str {
    body.split_once('/').map_or("", |(key, _)| key)
}

pub fn tag_of(body: &str) -> &str {
    body.split_once('#').map_or("", |(_, tag)| tag)
}

pub fn outgoing(body: &str, due_ms: u64) -> Outgoing {
    let marks = Marks { key: mark(key_of(body)), tag: mark(tag_of(body)) };
    Outgoing {
        fingerprint: xxhash_rust::xxh3::xxh3_128(body.as_bytes()).to_le_bytes(),
        marks,
        spread: if marks.key == 0 { mark(body) } else { marks.key } as u16,
        due_ms,
        content: body.to_owned().into(),
        ..Outgoing::default()
    }
}

/// Three attempts, with waits of 100 and 300 ms.
pub fn policy(on_exhausted: OnExhausted, batch_per_key: u32) -> Policy {
    Policy {
        max_attempts: 3,
        retry_delays_ms: vec![100, 300],
        on_exhausted,
        batch_per_key,
        order: None,
    }
}

pub fn member(client_id: &str, filter: FilterText) -> Member {
    Member { client_id: client_id.into(), filter, start: None }
}

pub fn tags(tags: &str) -> FilterText {
    FilterText::Tags(tags.into())
}

fn settings() -> Settings {
    let default_policy = policy(OnExhausted::Park, 1);
    Settings {
        default_policy,
        first_check_ms: 600,
        check_interval_ms: 3000,
        expiry_effort: 1 << 18,
        max_checks: 2,
        retention: Retention { age_ms: u64::MAX, bytes: None },
    }
}

pub fn plain_send(messages: Vec<Outgoing>) -> Request {
    let send =
        TopicRequest::Send { messages, half: None, sequence: None, created: u64::MAX, spot: false };
    to_topic("t", send)
}

pub fn to_topic(topic: &str, request: TopicRequest) -> Request {
    Request::Topic { topic: topic.into(), request }
}

pub fn to_group(group: &str, request: GroupRequest) -> Request {
    Request::Group { topic: "t".into(), group: group.into(), request }
}

impl Rig {
    pub fn new(queues: u16) -> Self {
        let owner = Owner { broker: "b1".into(), replica_group: "g1".into(), new_directory: 1 };
        let mut store = Store::open(Arc::new(MemoryDisk::default()), owner, 4096).unwrap();
        store.registered(1, 1).unwrap();
        let mut log = Log {
            store,
            chill: None,
            was_cold: Cell::new(false),
            start: 0,
            index_reads: Cell::new(0),
            blamed: RefCell::default(),
        };
        let (mut state, mut answers, now) = (State::default(), Vec::new(), 1_000_000);
        let dispatcher = Dispatcher::open(
            "b1".into(),
            settings(),
            &mut Turn::new(
                &mut state,
                &mut log,
                Clocks { log_ms: 0, wall_ms: now, due_ms: now, is_in_doubt: false },
                &mut answers,
            ),
        );
        let mut rig = Self {
            log,
            state,
            dispatcher,
            now,
            log_lag_ms: now,
            is_clock_in_doubt: false,
            slice: effort::SLICE,
            longest_round: 0,
            next_id: 0,
            answers,
            snapshot: None,
        };
        let topic = TopicDefinition {
            name: "t".into(),
            revision: 1,
            queues,
            sync_acks: true,
            sync_flush: true,
            created: 1,
            replica_groups: Vec::new(),
            ..Default::default()
        };
        rig.call(Request::DefineTopic(topic)).unwrap();
        rig
    }

    /// It also cuts the work into slices of a few steps.
    pub fn chill(&mut self, seed: u64) {
        self.slice = effort::SLICE >> (seed % 3 * 5);
        self.log.chill = Some(fastrand::Rng::with_seed(seed).into());
    }

    pub fn clocks(&self) -> Clocks {
        Clocks {
            log_ms: self.now - self.log_lag_ms,
            wall_ms: self.now,
            due_ms: self.now,
            is_in_doubt: self.is_clock_in_doubt,
        }
    }

    /// Since the last call.
    pub fn blamed(&self) -> Vec<Option<Signature>> {
        self.log.blamed.take()
    }

    /// Since the last call.
    pub fn index_reads(&self) -> u64 {
        self.log.index_reads.take()
    }

    pub fn check_counts(&self) {
        self.state
            .check_counts(|queue, offset| self.log.store.peek_entries(queue, offset))
            .unwrap();
    }

    /// Acts, and then runs rounds until nothing is left to do at this instant.
    pub fn turn<T>(&mut self, act: impl FnOnce(&mut Dispatcher, &mut Turn<'_>) -> T) -> T {
        let clocks = self.clocks();
        let mut effort = self.state.effort();
        let turn = Turn::new(&mut self.state, &mut self.log, clocks, &mut self.answers);
        let result = act(&mut self.dispatcher, &mut turn.with_slice(self.slice));
        for _ in 0..100_000 {
            let turn = Turn::new(&mut self.state, &mut self.log, clocks, &mut self.answers);
            self.dispatcher.clear_expiring(&mut turn.with_slice(self.slice));
            let turn = Turn::new(&mut self.state, &mut self.log, clocks, &mut self.answers);
            let mut turn = turn.with_slice(self.slice);
            self.dispatcher.serve(&mut turn);
            let has_expired_all = self.dispatcher.expire(&mut turn);
            let before = std::mem::replace(&mut effort, self.state.effort());
            self.longest_round = self.longest_round.max(effort - before);
            self.log.store.flush().unwrap();
            if self.log.was_cold.take() {
                self.dispatcher.warmed();
            } else if has_expired_all
                && self.dispatcher.next_wake_ms().is_none_or(|wake_ms| wake_ms > clocks.log_ms)
            {
                return result;
            }
        }
        panic!("the dispatcher never rests");
    }

    /// In steps, as a running master sees it pass.
    pub fn pass(&mut self, ms: u64) {
        let end = self.now + ms;
        while self.now < end {
            self.now = end.min(self.now + 500.max(ms / 1000));
            self.turn(|_, _| ());
        }
    }

    pub fn start(&mut self, request: Request) -> CallerId {
        self.start_within(request, Lifetime { since_ms: self.clocks().log_ms, until_ms: u64::MAX })
    }

    pub fn start_within(&mut self, request: Request, lifetime: Lifetime) -> CallerId {
        self.next_id += 1;
        let caller = self.next_id;
        self.turn(|dispatcher, turn| dispatcher.handle(caller, &request, lifetime, turn));
        caller
    }

    pub fn answer(&mut self, caller: CallerId) -> Option<Result<Reply, Refusal>> {
        let index = self.answers.iter().position(|answer| answer.caller == caller)?;
        Some(self.answers.remove(index).result)
    }

    /// Commits all that is logged, and asks twice. Says which of the answers wait for no commit.
    pub fn early_answers(&mut self, request: impl Fn() -> Request) -> [bool; 2] {
        self.log.store.mark_committed(self.log.store.written());
        [(); 2].map(|()| {
            let caller = self.start(request());
            self.answers.iter().find(|it| it.caller == caller).unwrap().release == Release::Now
        })
    }

    pub fn call(&mut self, request: Request) -> Result<Reply, Refusal> {
        let caller = self.start(request);
        self.answer(caller).expect("it is answered at once")
    }

    pub fn define(&mut self, group: &str, start: Option<Start>, policy: Policy) {
        self.next_id += 1;
        let definition =
            GroupDefinition { name: group.into(), revision: self.next_id, start, policy };
        self.call(Request::DefineGroup(definition)).unwrap();
    }

    pub fn send(&mut self, bodies: &[impl AsRef<str>]) -> Reply {
        let messages = bodies.iter().map(|body| outgoing(body.as_ref(), 0)).collect();
        self.call(plain_send(messages)).unwrap()
    }

    fn withhold(&mut self, message: Outgoing, half: Option<Half>) -> Ticket {
        match self.call(to_topic(
            "t",
            TopicRequest::Send {
                messages: vec![message],
                half,
                sequence: None,
                created: u64::MAX,
                spot: false,
            },
        )) {
            Ok(Reply::Sent(receipts)) if let [Receipt::Withheld(ticket)] = receipts[..] => ticket,
            other => panic!("{other:?}"),
        }
    }

    pub fn schedule(&mut self, body: &str, due_ms: u64) -> Ticket {
        self.withhold(outgoing(body, due_ms), None)
    }

    pub fn prepare(&mut self, body: &str) -> Ticket {
        self.withhold(
            outgoing(body, 0),
            Some(Half { producer: mark("sender"), by_group: false, first_check_ms: None }),
        )
    }

    pub fn decide(&mut self, ticket: Ticket, decision: Decision) -> Result<Reply, Refusal> {
        self.call(to_topic(
            "t",
            TopicRequest::EndTransaction { ticket, decision, by_operator: false },
        ))
    }

    /// With a lease of a second, and no wait.
    pub fn poll(&mut self, max_messages: u32) -> Receive {
        self.next_id += 1;
        let member = member("client", FilterText::All);
        Receive {
            member,
            max_messages,
            hold: Hold::Timed(1000),
            wait_ms: 0,
            request: self.next_id,
            instance: 0,
        }
    }

    pub fn body(&self, stored: &Stored) -> String {
        String::from_utf8(self.record(stored).content.into()).unwrap()
    }

    pub fn record(&self, stored: &Stored) -> StoredRecord {
        StoredRecord::parse(&self.log.store.record(stored.at)).unwrap()
    }

    pub fn read(&self, reply: Reply) -> Vec<Got> {
        let Reply::Received(deliveries) = reply else { panic!("{reply:?}") };
        deliveries
            .iter()
            .map(|it| Got { body: self.body(&it.stored), attempt: it.attempt, handle: it.handle })
            .collect()
    }

    pub fn receive_with(&mut self, group: &str, receive: Receive) -> Vec<Got> {
        let reply = self.call(to_group(group, GroupRequest::Receive(receive))).unwrap();
        self.read(reply)
    }

    pub fn receive(&mut self, group: &str, max_messages: u32) -> Vec<Got> {
        let receive = self.poll(max_messages);
        self.receive_with(group, receive)
    }

    pub fn receive_as(&mut self, member: &Member, hold: Hold) -> Vec<Got> {
        let receive = Receive { member: member.clone(), hold, ..self.poll(1000) };
        self.receive_with("g", receive)
    }

    /// Says whether it was accepted.
    pub fn ack(&mut self, group: &str, handle: Handle) -> bool {
        self.call(to_group(group, GroupRequest::Ack(vec![handle]))) == Ok(Reply::Acked(vec![]))
    }

    pub fn nack(&mut self, group: &str, handle: Handle) -> Result<Reply, Refusal> {
        self.call(to_group(group, GroupRequest::Nack { handle, give_up: false }))
    }

    pub fn change(
        &mut self,
        group: &str,
        handle: Handle,
        invisible_ms: u64,
    ) -> Result<Reply, Refusal> {
        self.call(to_group(group, GroupRequest::ChangeInvisible { handle, invisible_ms }))
    }

    pub fn unpark(
        &mut self,
        group: &str,
        key: &str,
        skip: bool,
        request: u64,
    ) -> Result<Reply, Refusal> {
        self.call(to_group(
            group,
            GroupRequest::Unpark { key: mark(key), skip, request: request | 1 << 63, seen: None },
        ))
    }

    pub fn sign(&mut self, client_id: &str, sign: Sign) {
        self.call(Request::Presence { client: mark(client_id), sign }).unwrap();
    }

    /// Each with its offset and origin.
    pub fn dead_letters(&mut self, group: &str) -> Vec<(String, u64, Origin)> {
        let (mut all, mut next) = (Vec::new(), Some(0));
        while let Some(from) = next {
            let reply = self
                .call(to_topic(&format!("%DLQ%{group}"), TopicRequest::ListDeadLetters { from }));
            let Ok(Reply::DeadLetters { letters, next: more, .. }) = reply else {
                panic!("{reply:?}")
            };
            all.extend(letters.iter().map(|stored| match self.record(stored).record {
                Record::Published { slot, cause: Cause::DeadLettered(origin), .. } => {
                    (self.body(stored), slot.offset, origin)
                }
                other => panic!("{other:?}"),
            }));
            next = more;
        }
        all
    }

    pub fn remove_dead_letters(&mut self, group: &str, offsets: &[u64], redrive: bool) -> u32 {
        let request =
            TopicRequest::RemoveDeadLetters { offsets: offsets.into(), seen: Vec::new(), redrive };
        match self.call(to_topic(&format!("%DLQ%{group}"), request)) {
            Ok(Reply::Removed { count, .. }) => count,
            other => panic!("{other:?}"),
        }
    }

    pub fn report(&mut self, group: &str) -> SubscriptionReport {
        let reply = self.call(Request::DescribeGroup { group: group.into() });
        let Ok(Reply::Group(Some(mut report))) = reply else { panic!("{reply:?}") };
        report.subscriptions.remove(0)
    }

    pub fn log_bytes(&self) -> u64 {
        self.log.store.written()
    }

    /// Where a new segment starts, behind all that has been written.
    pub fn end_segment(&mut self) -> Position {
        let cut = self.log_bytes();
        self.log.store.end_segment();
        self.turn(|_, turn| turn.log(Record::Checkpoint, &[]));
        cut
    }

    /// From then on, any read before `cut` fails the test.
    pub fn expire(&mut self, cut: Position) {
        self.expire_while(cut, |_, _| ());
    }

    /// `act` comes between the trimming of the queues and the rest of the expiry.
    pub fn expire_while(
        &mut self,
        cut: Position,
        act: impl FnOnce(&mut Dispatcher, &mut Turn<'_>),
    ) {
        let store = &self.log.store;
        let segments = store.sealed_segments(self.state.retained_from()).map(|it| it.range.start);
        let segments = segments.take_while(|start| *start < cut);
        let starts = segments.flat_map(|start| store.queue_ends_after(start, None)).collect();
        self.turn(|dispatcher, turn| {
            dispatcher.retain_from(cut, starts, turn);
            act(dispatcher, turn);
        });
        self.check_counts();
        assert_eq!(self.state.retained_from(), cut);
        self.log.start = cut;
    }

    /// Where the messages with this body are, as a search would find them.
    pub fn trace(&mut self, body: &str) -> Vec<Found> {
        let store = &mut self.log.store;
        store.mark_committed(store.written());
        let found = store.searcher(|content, show| show(content), body.into(), |_| true, 100)();
        match self.call(Request::Trace(found)) {
            Ok(Reply::Found(found)) => found,
            other => panic!("{other:?}"),
        }
    }

    pub fn take_snapshot(&mut self) {
        self.snapshot = Some((self.log_bytes(), self.state.freeze().encode()));
    }

    /// A new master takes over with the state that it gets from the snapshot and the log.
    pub fn fail_over(&mut self) {
        let (mut position, mut state) = match &self.snapshot {
            Some((position, bytes)) => (*position, State::decode(FORMAT_VERSION, bytes).unwrap()),
            None => (0, State::default()),
        };
        while position < self.log_bytes() {
            let batch = self.log.store.batch(position).unwrap();
            batch.records().map(Result::unwrap).for_each(|(record, at)| state.apply(record, at));
            position = batch.end();
        }
        assert!(
            state.freeze().encode() == self.state.freeze().encode(),
            "replay gave another state"
        );
        self.state = state;
        self.check_counts();
        self.log.store.registered(1, self.log.store.last_epoch() + 1).unwrap();
        self.turn(|dispatcher, turn| *dispatcher = Dispatcher::open("b2".into(), settings(), turn));
    }
}
