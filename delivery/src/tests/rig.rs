use std::sync::Arc;

use gimbal_store::record::*;
use gimbal_store::*;

use crate::*;

/// A master on a real store in memory.
pub struct Rig {
    log: Log,
    pub state: State,
    dispatcher: Dispatcher,
    pub now: u64,
    next_id: u64,
    answers: Vec<Answer>,
    snapshot: Option<(Position, bytes::Bytes)>,
}

struct Log(Store);

impl Journal for Log {
    fn append(&mut self, record: &Record, content: &[u8], now_ms: u64) -> Logged {
        self.0.stage(record, content, now_ms)
    }

    fn entries(&self, queue: QueueId, offset: u64) -> Result<Entries<'_>, Cold> {
        self.0.entries(queue, offset)
    }

    fn seek(&self, queue: QueueId, target: Seek) -> Result<u64, Cold> {
        self.0.seek(queue, target)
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

pub fn hash(text: &str) -> u64 {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    BuildHasherDefault::<DefaultHasher>::default().hash_one(text)
}

pub fn outgoing(body: &str) -> Outgoing {
    Outgoing {
        fingerprint: u128::from(hash(body)).to_le_bytes(),
        marks: Marks::default(),
        spread: hash(body) as u16,
        content: body.to_owned().into(),
    }
}

impl Rig {
    /// It has the topic "t".
    pub fn new(queues: u16) -> Self {
        let owner = Owner { broker: "b1".into(), replica_group: "g1".into(), new_directory: 1 };
        let mut log = Log(Store::open(Arc::new(MemoryDisk::default()), owner, 4096).unwrap());
        log.0.registered(1, 1).unwrap();
        let (mut state, mut answers, now) = (State::default(), Vec::new(), 1_000_000);
        let mut turn =
            Turn { state: &mut state, journal: &mut log, now_ms: now, answers: &mut answers };
        let dispatcher = Dispatcher::open("b1".into(), &mut turn);
        let mut rig = Self { log, state, dispatcher, now, next_id: 0, answers, snapshot: None };
        let name = "t".into();
        let topic =
            TopicDefinition { name, revision: 1, queues, sync_acks: true, sync_flush: true };
        rig.call(Request::DefineTopic(topic)).unwrap();
        rig
    }

    pub fn turn<T>(&mut self, act: impl FnOnce(&mut Dispatcher, &mut Turn<'_>) -> T) -> T {
        let (state, journal, answers) = (&mut self.state, &mut self.log, &mut self.answers);
        let mut turn = Turn { state, journal, now_ms: self.now, answers };
        let result = act(&mut self.dispatcher, &mut turn);
        self.dispatcher.serve(&mut turn);
        self.dispatcher.expire(&mut turn);
        self.log.0.flush().unwrap();
        result
    }

    pub fn pass(&mut self, ms: u64) {
        self.now += ms;
        self.turn(|_, _| ());
    }

    pub fn start(&mut self, request: Request) -> CallerId {
        self.next_id += 1;
        let caller = self.next_id;
        self.turn(|dispatcher, turn| dispatcher.handle(caller, request, turn));
        caller
    }

    pub fn answer(&mut self, caller: CallerId) -> Option<Result<Reply, Refusal>> {
        let index = self.answers.iter().position(|answer| answer.caller == caller)?;
        Some(self.answers.remove(index).result)
    }

    pub fn call(&mut self, request: Request) -> Result<Reply, Refusal> {
        let caller = self.start(request);
        self.answer(caller).expect("it is answered at once")
    }

    pub fn send(&mut self, bodies: &[&str]) -> Reply {
        let messages = bodies.iter().map(|body| outgoing(body)).collect();
        self.call(Request::Send { topic: "t".into(), messages }).unwrap()
    }

    /// With a lease of a second, and no wait.
    pub fn poll(&mut self, group: &str, max_messages: u32) -> Receive {
        self.next_id += 1;
        Receive {
            topic: "t".into(),
            group: group.into(),
            max_messages,
            invisible_ms: 1000,
            wait_ms: 0,
            request: self.next_id,
            start: None,
        }
    }

    pub fn read(&self, mut reply: Reply) -> Vec<Got> {
        let read = |delivery: &Delivery| {
            let content = StoredRecord::parse(&self.log.0.record(delivery.at)).unwrap().content;
            let body = String::from_utf8(content.into()).unwrap();
            Got { body, attempt: delivery.attempt, handle: delivery.handle }
        };
        reply.deliveries().iter().map(read).collect()
    }

    pub fn receive_with(&mut self, receive: Receive) -> Vec<Got> {
        let reply = self.call(Request::Receive(receive)).unwrap();
        self.read(reply)
    }

    pub fn receive(&mut self, group: &str, max_messages: u32) -> Vec<Got> {
        let receive = self.poll(group, max_messages);
        self.receive_with(receive)
    }

    /// Says whether it was accepted.
    pub fn ack(&mut self, group: &str, handle: Handle) -> bool {
        let request =
            Request::Ack { topic: "t".into(), group: group.into(), handles: vec![handle] };
        self.call(request) == Ok(Reply::Acked(vec![]))
    }

    pub fn change(
        &mut self,
        group: &str,
        handle: Handle,
        invisible_ms: u64,
    ) -> Result<Reply, Refusal> {
        self.call(Request::ChangeInvisible {
            topic: "t".into(),
            group: group.into(),
            handle,
            invisible_ms,
        })
    }

    pub fn take_snapshot(&mut self) {
        self.snapshot = Some((self.log.0.written(), self.state.freeze().encode()));
    }

    /// A new master takes over with the state that it gets from the snapshot and the log.
    pub fn fail_over(&mut self) {
        let (mut position, mut state) = match &self.snapshot {
            Some((position, bytes)) => (*position, State::decode(bytes).unwrap()),
            None => (0, State::default()),
        };
        while position < self.log.0.written() {
            let batch = self.log.0.batch(position).unwrap();
            batch.records().map(Result::unwrap).for_each(|(record, at)| state.apply(record, at));
            position = batch.end();
        }
        assert!(
            state.freeze().encode() == self.state.freeze().encode(),
            "replay gave another state"
        );
        self.state = state;
        self.log.0.registered(1, self.log.0.last_epoch() + 1).unwrap();
        self.turn(|dispatcher, turn| *dispatcher = Dispatcher::open("b2".into(), turn));
    }
}
