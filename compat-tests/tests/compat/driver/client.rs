//! One producer or consumer in a driver.

use std::sync::{Mutex, mpsc};
use std::time::Duration;

use gimbal_chaos_tests::wait_for;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Delivery, Driver, Message, Refusal, field};

/// An invisible time that no test outlasts.
pub const AN_HOUR: u32 = 3600;

pub struct Client<'a> {
    driver: &'a Driver,
    number: u64,
    calls: Mutex<mpsc::Receiver<Call>>,
}

#[derive(Debug, Deserialize)]
pub struct Receipt {
    pub id: String,
    recall_handle: Option<String>,
    transaction: Option<u64>,
}

/// The client is in its handler or checker, and stays there until this is answered.
#[derive(Debug, Deserialize)]
pub struct Call {
    call: u64,
    pub delivery: Delivery,
}

impl<'a> Client<'a> {
    pub(super) fn new(driver: &'a Driver, number: u64, calls: mpsc::Receiver<Call>) -> Self {
        Self { driver, number, calls: Mutex::new(calls) }
    }

    pub fn send(&self, message: &Message) -> Result<Receipt, Refusal> {
        let reply = self.ask("send", json!({"message": message, "transactional": false}))?;
        Ok(serde_json::from_value(reply).unwrap())
    }

    /// Leaves the transaction undecided.
    pub fn send_in_transaction(&self, message: &Message) -> Result<Receipt, Refusal> {
        let reply = self.ask("send", json!({"message": message, "transactional": true}))?;
        Ok(serde_json::from_value(reply).unwrap())
    }

    /// The decision is `commit` or `rollback`.
    pub fn decide(&self, receipt: &Receipt, decision: &str) -> Result<(), Refusal> {
        let transaction = receipt.transaction.expect("a transaction");
        self.ask(decision, json!({"transaction": transaction})).map(drop)
    }

    /// Returns the message's id.
    pub fn recall(&self, topic: &str, receipt: &Receipt) -> Result<String, Refusal> {
        let handle = receipt.recall_handle.as_deref().unwrap_or_default();
        Ok(field(self.ask("recall", json!({"topic": topic, "recall_handle": handle}))?, "id"))
    }

    /// One poll, which waits a second for a first message.
    pub fn receive(&self, max: usize, invisible_s: u32) -> Result<Vec<Delivery>, Refusal> {
        let reply = self.ask("receive", json!({"max": max, "invisible_s": invisible_s}))?;
        Ok(field(reply, "deliveries"))
    }

    /// Polls until it has `count` messages.
    #[track_caller]
    pub fn take(&self, count: usize, invisible_s: u32) -> Vec<Delivery> {
        let mut taken = Vec::new();
        wait_for(&format!("{count} messages"), || {
            taken.extend(self.receive((count - taken.len()).min(32), invisible_s).unwrap());
            if taken.len() < count { Err(format!("{} came", taken.len())) } else { Ok(()) }
        });
        assert_eq!(taken.len(), count);
        taken
    }

    #[track_caller]
    pub fn assert_nothing_to_receive(&self) {
        let deliveries = self.receive(32, AN_HOUR).unwrap();
        assert!(deliveries.is_empty(), "{deliveries:?}");
    }

    pub fn ack(&self, delivery: &Delivery) -> Result<(), Refusal> {
        self.ask("ack", json!({"delivery": delivery.index})).map(drop)
    }

    pub fn change_invisible(&self, delivery: &Delivery, invisible_s: u32) -> Result<(), Refusal> {
        let request = json!({"delivery": delivery.index, "invisible_s": invisible_s});
        self.ask("change_invisible", request).map(drop)
    }

    /// The next call of the handler or checker.
    pub fn call_within(&self, wait: Duration) -> Option<Call> {
        self.calls.lock().unwrap().recv_timeout(wait).ok()
    }

    pub fn answer(&self, call: &Call, answer: &str) {
        self.ask("answer", json!({"call": call.call, "answer": answer})).unwrap();
    }

    pub fn close(self) {
        self.ask("close", json!({})).unwrap();
    }

    fn ask(&self, op: &str, mut request: Value) -> Result<Value, Refusal> {
        request["op"] = op.into();
        request["client"] = self.number.into();
        self.driver.ask(request)
    }
}
