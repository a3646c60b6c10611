//! A scenario's own client. It sits beside whichever broker it calls, so no partition comes between
//! them, and it repeats nothing.

use std::collections::BTreeMap;

use gimbal_broker::simulation::{Event, LogDeadline, Outcome};
use gimbal_delivery::{
    GroupRequest, Hold, Member, Receipt, Receive, Reply, Request, Stored, TopicRequest,
};
use gimbal_store::record::{FilterText, Slot, Start};
use gimbal_store::{Store, StoredRecord};

use crate::simulation::application::{Kind, Number, PLAIN, Told, number_in, outgoing};
use crate::simulation::brokers::name_of;
use crate::simulation::network::{CONTROLLER, Host};
use crate::simulation::{Mode, Stop, World};

/// As a broker holds the call of a RocketMQ client.
const HOLD_MS: u64 = 2500;
const PATIENCE_MS: u64 = 20_000;

/// Each call, and once it is answered, when and how.
#[derive(Default)]
pub struct Script(BTreeMap<u64, Option<(u64, Outcome)>>);

impl Script {
    pub fn has_made(&self, call: u64) -> bool {
        self.0.contains_key(&call)
    }
}

impl World {
    /// A whole group of three that has served the application for a second.
    pub(super) fn ready(mode: Mode) -> Self {
        Self::of(1, mode, 3, 16 << 10).warmed_up()
    }

    pub(super) fn warmed_up(mut self) -> Self {
        self.is_punctual = true;
        self.wait_for("a whole group", Self::is_whole);
        self.pass(1000);
        self
    }

    /// Leaves the group to the scenario, so that the log holds still.
    pub(super) fn quiet(mut self) -> Self {
        self.stop_sending();
        self.pass(5000);
        self
    }

    /// To the millisecond.
    #[track_caller]
    pub(super) fn wait_for(&mut self, what: &str, holds: impl Fn(&Self) -> bool) {
        let end_ms = self.now_ms + PATIENCE_MS;
        while !holds(self) {
            assert!(self.now_ms < end_ms, "waited in vain for {what}");
            self.pass(1);
        }
    }

    /// The master, then the slaves.
    pub(super) fn cast<const N: usize>(&self) -> [Host; N] {
        let master = self.master().expect("a master");
        std::array::from_fn(|place| (master + place) % N)
    }

    pub(super) fn epoch(&self) -> u32 {
        self.control.group().unwrap().epoch
    }

    pub(super) fn is_in_sync(&self, index: Host) -> bool {
        self.control.group().unwrap().members().any(|it| it.process.broker == name_of(index))
    }

    pub(super) fn store(&self, index: Host) -> &Store {
        self.brokers[index].process.as_ref().expect("it runs").replica.store()
    }

    /// Returns once the heir knows its part.
    #[track_caller]
    pub(super) fn wait_for_heir_of(&mut self, old: Host) -> Host {
        self.wait_for("a new master", |world| {
            let heir = world.master().filter(|master| *master != old);
            let process = heir.and_then(|heir| world.brokers[heir].process.as_ref());
            process.is_some_and(|it| it.status.mastered_epoch() == Some(world.epoch()))
        });
        self.master().unwrap()
    }

    /// From the other brokers and the controllers.
    pub(super) fn isolate(&mut self, index: Host) {
        for other in self.indexes().chain([CONTROLLER]) {
            self.block(index, other);
            self.block(other, index);
        }
    }

    pub(super) fn ask(&mut self, index: Host, request: Request) -> u64 {
        let caller = self.next_id();
        self.ask_as(caller, index, request)
    }

    fn ask_as(&mut self, caller: u64, index: Host, mut request: Request) -> u64 {
        let within_ms = HOLD_MS + request.wait_ms().map_or(0, |wait_ms| *wait_ms);
        self.script.0.insert(caller, None);
        let process = self.brokers[index].process.as_ref();
        let deadline = match process.and_then(|it| it.replica.log_time(self.clock_of(index))) {
            Some(since) => LogDeadline { since, within_ms, until_ms: since.ms + within_ms },
            None => LogDeadline::NEVER,
        };
        self.tell(index, Event::Request { caller, deadline, request });
        caller
    }

    /// A plain message, which the audit will know of. Its number is also its call's.
    pub(super) fn send_to(&mut self, index: Host) -> Number {
        self.send_bytes_to(index, size_of::<Number>())
    }

    /// One that the audit must not find.
    pub(super) fn send_doomed_to(&mut self, index: Host) {
        let number = self.send_to(index);
        self.application.producers.messages.insert(number, (Kind::Plain, Told::NotStored));
    }

    pub(super) fn send_bytes_to(&mut self, index: Host, bytes: usize) -> Number {
        let number = self.next_id();
        let mut body = vec![0; bytes];
        let mut message = outgoing(number, Kind::Plain);
        body[..message.content.len()].copy_from_slice(&message.content);
        message.content = body.into();
        self.application.producers.messages.insert(number, (Kind::Plain, Told::Nothing));
        let request = TopicRequest::Send {
            messages: vec![message],
            half: None,
            sequence: None,
            created: 0,
            spot: false,
        };
        self.ask_as(number, index, Request::Topic { topic: PLAIN.into(), request })
    }

    /// Leases what it gets for good.
    pub(super) fn poll(&mut self, index: Host, topic: &str, wait_ms: u64) -> u64 {
        let receive = Receive { wait_ms, ..self.receive_as("witness", 1000, 1 << 30) };
        self.ask(index, of_witnesses(topic, GroupRequest::Receive(receive)))
    }

    pub(super) fn receive_as(&mut self, client: &str, max_messages: u32, hold_ms: u64) -> Receive {
        let (client_id, start) = (client.into(), Some(Start::Earliest));
        Receive {
            member: Member { client_id, filter: FilterText::All, start },
            max_messages,
            hold: Hold::Timed(hold_ms),
            wait_ms: 200,
            request: self.next_id(),
            instance: 0,
        }
    }

    /// Asks the master, and waits for its consent.
    #[track_caller]
    pub(super) fn request(&mut self, request: Request) -> Reply {
        let call = self.ask(self.master().unwrap(), request);
        self.reply_to(call)
    }

    /// Kills the master, and starts it again once it has an heir.
    pub(super) fn fail_over(&mut self) {
        let old = self.master().unwrap();
        self.stop(old, Stop::Crash);
        self.wait_for_heir_of(old);
        self.start(old);
    }

    /// What such polls get from the master until one is empty.
    pub(super) fn read_on(&mut self, topic: &str) -> Vec<(Slot, Number)> {
        let mut read = Vec::new();
        loop {
            let call = self.poll(self.master().unwrap(), topic, 200);
            match self.reply_to(call) {
                Reply::Received(got) if got.is_empty() => return read,
                Reply::Received(got) => {
                    read.extend(got.iter().map(|it| (it.handle.slot, number_of(&it.stored))))
                }
                other => panic!("a receive was answered {other:?}"),
            }
        }
    }

    pub(super) fn outcome(&self, call: u64) -> Option<&Outcome> {
        self.script.0[&call].as_ref().map(|(_, outcome)| outcome)
    }

    /// When the call was answered with success.
    pub(super) fn granted_ms(&self, call: u64) -> Option<u64> {
        self.script.0[&call].as_ref().filter(|(_, outcome)| outcome.is_ok()).map(|(ms, _)| *ms)
    }

    #[track_caller]
    pub(super) fn reply_to(&mut self, call: u64) -> Reply {
        self.wait_for("an answer", |world| world.outcome(call).is_some());
        self.outcome(call).unwrap().as_ref().unwrap().clone()
    }

    pub(in crate::simulation) fn tell_script(&mut self, from: Host, call: u64, outcome: Outcome) {
        let epoch = self.store(from).identity().epoch;
        if let Some((_, told)) = self.application.producers.messages.get_mut(&call) {
            *told = match &outcome {
                Ok(Reply::Sent(receipts)) if let [Receipt::Queued(slot)] = receipts[..] => {
                    Told::Queued(slot)
                }
                Ok(other) => panic!("a send was answered {other:?}"),
                Err(_) => Told::NotStored,
            };
            self.application.producers.answered.insert(call, (epoch, self.now_ms));
        }
        self.script.0.insert(call, Some((self.now_ms, outcome)));
    }

    /// The audit, where no answered send may be lost.
    #[track_caller]
    pub(super) fn assert_unharmed(self) {
        assert_eq!(self.finish().unwrap().lost_plain_sends, 0);
    }
}

pub(super) fn number_of(stored: &Stored) -> Number {
    number_in(&StoredRecord::parse(&stored.record).unwrap().content)
}

/// For the scenario's own consumer group.
pub(super) fn of_witnesses(topic: &str, request: GroupRequest) -> Request {
    Request::Group { topic: topic.into(), group: "witness".into(), request }
}
