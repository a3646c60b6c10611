//! What one flow has to work with: a topic of its own, clients, and the faults.

use gimbal_chaos_tests::{BROKERS, wait_for};

use crate::driver::{Client, Driver, Message, Receipt, Refusal};
use crate::language::Language;
use crate::stage::{Faults, Meeting, Stage};

pub struct Flow<'a> {
    pub language: Language,
    pub driver: &'a Driver,
    pub faults: Faults,
    pub topic: &'static str,
    /// The brokers' addresses. The last is the master's when the flow starts.
    pub brokers: &'a [String],
    pub stage: &'a Stage<'a>,
    meeting: &'a Meeting,
}

impl<'a> Flow<'a> {
    pub fn new(
        stage: &'a Stage,
        meeting: &'a Meeting,
        faults: Faults,
        topic: &'static str,
        brokers: &'a [String],
    ) -> Self {
        let Stage { language, driver, .. } = *stage;
        let flow = Self { language, driver, faults, topic, brokers, stage, meeting };
        // On one queue, only the broker's care keeps keys and members out of each other's way.
        let queues = if topic == "ordered" { "1" } else { "8" };
        flow.gimbal(&format!("topic create {topic} --queues {queues}"));
        flow
    }

    /// Waits until all flows have started their clients and are as near to the fault as they can
    /// stay, so that what this one does next is still under way when the fault comes.
    pub fn ready(&self) {
        if self.faults != Faults::None {
            self.meeting.attend(false);
        }
    }

    /// Returns as soon as the broker is dead. A flow calls [`Flow::ready`] once before the first.
    pub fn fault(&self) {
        if self.faults != Faults::None {
            self.meeting.attend(true);
        }
    }

    /// How often a flow calls [`Flow::fault`].
    pub fn rounds(&self) -> usize {
        if self.faults == Faults::EveryBroker { BROKERS.len() } else { 1 }
    }

    /// Every broker, as an application would configure them.
    pub fn endpoints(&self) -> String {
        self.brokers.join(";")
    }

    /// Runs the command line.
    #[track_caller]
    pub fn gimbal(&self, line: &str) -> String {
        self.stage.cluster().cli(&Vec::from_iter(line.split_whitespace())).success()
    }

    /// A group name that no other flow uses.
    pub fn group(&self, name: &str) -> String {
        format!("{}-{name}", self.topic)
    }

    pub fn message(&self, body: impl Into<Vec<u8>>) -> Message {
        Message::new(self.topic, body)
    }

    #[track_caller]
    pub fn producer(&self) -> Client<'a> {
        self.once(|| self.driver.try_producer(&self.endpoints(), self.topic))
    }

    #[track_caller]
    pub fn consumer(&self, group: &str) -> Client<'a> {
        self.driver.consumer(&self.endpoints(), self.topic, &self.group(group))
    }

    #[track_caller]
    pub fn send(&self, producer: &Client, message: &Message) -> Receipt {
        self.once(|| producer.send(message))
    }

    /// A call that must succeed at once, if the client is one that hides a dead node.
    #[track_caller]
    pub fn once<T>(&self, mut call: impl FnMut() -> Result<T, Refusal>) -> T {
        if self.language.hides_a_dead_node() {
            call().unwrap()
        } else {
            self.persist(call).unwrap()
        }
    }

    /// A call that no client repeats, so the application does when a fault has got in its way.
    #[track_caller]
    pub fn persist<T>(&self, mut call: impl FnMut() -> Result<T, Refusal>) -> Result<T, Refusal> {
        wait_for("a call to get through", || match call() {
            Err(refusal) if self.is_from_fault(&refusal) => Err(refusal.text),
            result => Ok(result),
        })
    }

    pub fn is_from_fault(&self, refusal: &Refusal) -> bool {
        self.faults != Faults::None && matches!(refusal.code, None | Some(50002 | 50400))
    }
}
