//! A consumer whose handler is the test.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use gimbal_chaos_tests::{PATIENCE, wait_for};

use crate::driver::{AN_HOUR, Call, Client, Delivery, Driver, Filter, unix_ms};
use crate::flow::Flow;

const QUIET: Duration = Duration::from_secs(1);
/// After this, messages return that a dying node failed to pass on to a simple consumer.
const FIRST_INVISIBLE_S: u32 = 10;

/// A push consumer, or a simple consumer that the test uses as an application would.
pub struct Listener<'a> {
    flow: &'a Flow<'a>,
    client: Client<'a>,
    pub group: String,
    is_push: bool,
    received: VecDeque<Delivery>,
    /// Every delivery so far, in order.
    pub seen: Vec<Delivery>,
}

/// A message in the handler, which blocks until the test succeeds or fails it.
#[derive(Debug)]
#[must_use]
pub struct Handling {
    pub delivery: Delivery,
    call: Option<Call>,
}

impl<'a> Listener<'a> {
    /// A push consumer, if the client has one.
    pub fn start(flow: &'a Flow, group: &str, filter: Filter) -> Self {
        Self::start_in(flow.driver, flow, group, filter, flow.language.has_push_consumer())
    }

    pub fn start_in(
        driver: &'a Driver,
        flow: &'a Flow,
        group: &str,
        filter: Filter,
        is_push: bool,
    ) -> Self {
        let kind = if is_push { "push_consumer" } else { "simple_consumer" };
        let group = flow.group(group);
        let client = driver.subscribe(kind, &flow.endpoints(), flow.topic, &group, filter).unwrap();
        Self { flow, client, group, is_push, received: VecDeque::new(), seen: Vec::new() }
    }

    #[track_caller]
    pub fn next(&mut self) -> Handling {
        let Some(handling) = self.next_within(PATIENCE) else {
            panic!("nothing came to {} after {:?}", self.group, self.attempts());
        };
        handling
    }

    /// The next delivery, which must be this one.
    #[track_caller]
    pub fn expect(&mut self, text: &str, attempt: u32) -> Handling {
        let handling = self.next();
        assert_eq!((handling.delivery.text(), handling.delivery.attempt), (text, attempt));
        handling
    }

    /// Succeeds with the next `count` deliveries.
    #[track_caller]
    pub fn accept(&mut self, count: usize) {
        for _ in 0..count {
            let handling = self.next();
            self.succeed(handling);
        }
    }

    pub fn succeed(&self, handling: Handling) {
        match &handling.call {
            Some(call) => self.client.answer(call, "success"),
            None => self.flow.persist(|| self.client.ack(&handling.delivery)).unwrap(),
        }
    }

    /// Returns the time before which the message must not return. `delay_s` is the group's retry
    /// delay, which only a simple consumer has to ask for.
    pub fn fail(&self, handling: Handling, delay_s: u32) -> u64 {
        let due_ms = unix_ms() + u64::from(delay_s) * 1000;
        match &handling.call {
            Some(call) => self.client.answer(call, "failure"),
            None => self.hide(&handling.delivery, delay_s),
        }
        due_ms
    }

    #[track_caller]
    pub fn assert_quiet(&mut self, time: Duration) {
        let handling = self.next_within(time);
        let seen = Vec::from_iter(self.seen.iter().map(|it| (it.text(), it.attempt)));
        assert!(handling.is_none(), "the last of these came to {} unasked: {seen:?}", self.group);
    }

    /// The broker has nothing more for the group, so no duplicate can follow.
    #[track_caller]
    pub fn assert_finished(&mut self) {
        wait_for(&format!("{} to have nothing left", self.group), || {
            self.assert_quiet(QUIET);
            let left = self.flow.subscription(&self.group);
            assert!(left.members.iter().all(|it| !it.shared), "taken for two: {left:?}");
            let counts = [left.backlog, left.in_flight, left.retrying, left.parked_keys];
            if counts == [0; 4] { Ok(()) } else { Err(format!("{left:?}")) }
        });
        self.assert_quiet(QUIET);
    }

    /// The attempt numbers that each text has come with.
    pub fn attempts(&self) -> BTreeMap<&str, Vec<u32>> {
        let mut attempts = BTreeMap::<_, Vec<_>>::new();
        for delivery in &self.seen {
            attempts.entry(delivery.text()).or_default().push(delivery.attempt);
        }
        attempts
    }

    fn next_within(&mut self, wait: Duration) -> Option<Handling> {
        let handling = if self.is_push {
            let call = self.client.call_within(wait)?;
            Handling { delivery: call.delivery.clone(), call: Some(call) }
        } else {
            Handling { delivery: self.poll(wait)?, call: None }
        };
        self.seen.push(handling.delivery.clone());
        Some(handling)
    }

    fn poll(&mut self, wait: Duration) -> Option<Delivery> {
        let started = Instant::now();
        while self.received.is_empty() && started.elapsed() < wait {
            let batch = self.flow.persist(|| self.client.receive(32, FIRST_INVISIBLE_S)).unwrap();
            batch.iter().for_each(|delivery| self.hide(delivery, AN_HOUR));
            self.received.extend(batch);
        }
        self.received.pop_front()
    }

    fn hide(&self, delivery: &Delivery, seconds: u32) {
        match &delivery.receipt_handle {
            Some(handle) => self.flow.change_invisible(&self.group, handle, seconds),
            None => self.flow.persist(|| self.client.change_invisible(delivery, seconds)).unwrap(),
        }
    }
}
