//! Check-backs: asks one producer about the undecided transactions of one topic.
//!
//! A producer without a checker ignores a check, just as Java does when its checker does not know.
//! So a check counts toward the limit only once its producer has shown that it uses transactions.
//! Otherwise a topic's other producers would use up the checks while the one that knows is down.

use std::collections::HashMap;
use std::time::Duration;

use gimbal_broker::{Broker, Deadline};
use gimbal_proto::rocketmq::telemetry_command::Command;
use gimbal_proto::rocketmq::{RecoverOrphanedTransactionCommand, Resource, TelemetryCommand};
use gimbal_proto::v1::{
    ClusterView, Code, GroupSetting, PollChecks, ReachedCheck, Reply, Request, Transaction,
};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

use super::clients::{Clients, Outlet, Role};
use super::{namespace, outgoing, standby, status};
use crate::DEFAULT_HOLD;
use crate::gate::Gate;

const POLL: Duration = Duration::from_secs(30);
/// The master hands a check out again if it is not reported within 3 s.
const WRITE_WITHIN: Duration = Duration::from_secs(2);
/// A stream that is open this long after a check has carried it.
const ARRIVES_WITHIN: Duration = Duration::from_millis(100);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(200);
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(5);
const LOOK_FOR_TOPIC_EVERY: Duration = Duration::from_millis(500);
/// A transaction past this many is asked about whenever the master hands it out.
const MAX_UNCOUNTED: usize = 1024;

pub struct Checker {
    pub broker: Broker,
    pub gate: Gate,
    pub clients: Clients,
    pub client_id: String,
    pub topic: String,
    pub outlets: watch::Receiver<Vec<(Outlet, Role)>>,
}

impl Checker {
    /// Runs until it is dropped, which is when the producer's last stream ends.
    pub async fn run(self) {
        let mut reached = Vec::new();
        let mut uncounted = Uncounted::default();
        loop {
            let poll = PollChecks {
                topic: self.topic.clone(),
                client_id: self.client_id.clone(),
                wait_ms: POLL.as_millis() as u32,
                reached: reached.clone(),
            };
            let deadline = Deadline::after(POLL + DEFAULT_HOLD);
            match self.gate.call(Request::PollChecks(poll), deadline).await.map_err(|it| it.code())
            {
                Ok(Reply::Transactions(due)) => {
                    let interval = check_interval(&self.broker.view());
                    let report_by = Instant::now() + WRITE_WITHIN;
                    reached = self.ask(&uncounted.due_again(due.transactions, interval)).await;
                    if !reached.is_empty() && !self.is_transactional_by(report_by).await {
                        uncounted.note(std::mem::take(&mut reached));
                    }
                }
                Err(Code::Unavailable | Code::OutcomeUnknown) => sleep(PAUSE_AFTER_FAILURE).await,
                Err(Code::TopicNotFound) => self.wait_for_topic().await,
                _ => sleep(PAUSE_AFTER_REFUSAL).await,
            }
        }
    }

    /// Its answer to the checks that it was just given may be the first sign of that.
    async fn is_transactional_by(&self, deadline: Instant) -> bool {
        while !self.clients.is_transactional(&self.client_id) {
            if Instant::now() >= deadline {
                return false;
            }
            sleep(ARRIVES_WITHIN).await;
        }
        true
    }

    /// A producer may name a topic before its first send creates it, or after it was deleted.
    async fn wait_for_topic(&self) {
        sleep(LOOK_FOR_TOPIC_EVERY).await;
        while self.broker.view().topic(&self.topic).is_none() {
            sleep(LOOK_FOR_TOPIC_EVERY).await;
        }
    }

    async fn ask(&self, due: &[Transaction]) -> Vec<ReachedCheck> {
        let best = self.outlets.borrow().last().cloned();
        let Some((outlet, role)) = best.filter(|_| !due.is_empty()) else { return Vec::new() };
        let reached = write(&outlet, &self.topic, due).await;
        // A stream that takes nothing, or that nobody reads, must not keep checks from others.
        let is_stuck = outlet.commands.capacity() == 0 && reached.is_empty();
        if is_stuck && outlet.is_open() {
            outlet.flush().await;
        } else if role == Role::Standby && !standby::is_read(&outlet, &self.topic).await {
            self.clients.detach(&self.client_id, &outlet);
            return Vec::new();
        }
        reached
    }
}

/// When the producer was last asked about each transaction whose check did not count. The master
/// hands such a check out again within seconds, which is too soon for the same producer.
#[derive(Default)]
struct Uncounted(HashMap<String, Instant>);

impl Uncounted {
    fn note(&mut self, reached: Vec<ReachedCheck>) {
        for check in reached.into_iter().take(MAX_UNCOUNTED - self.0.len()) {
            self.0.insert(check.transaction_id, Instant::now());
        }
    }

    fn due_again(&mut self, mut due: Vec<Transaction>, interval: Duration) -> Vec<Transaction> {
        self.0.retain(|_, asked_at| asked_at.elapsed() < interval);
        due.retain(|transaction| !self.0.contains_key(&transaction.transaction_id));
        due
    }
}

/// The shortest that any broker was started with.
fn check_interval(view: &ClusterView) -> Duration {
    let brokers = view.replica_groups.iter().flat_map(|group| &group.brokers);
    let flags = brokers.filter_map(|it| GroupSetting::TransactionCheckInterval.find(&it.flags));
    flags.map(|flag| Duration::from_millis(flag.value)).min().unwrap_or_default()
}

/// The checks that were written to a stream that is still open.
async fn write(outlet: &Outlet, topic: &str, due: &[Transaction]) -> Vec<ReachedCheck> {
    let name = namespace::unqualified(&outlet.namespace, topic);
    let topic = Resource { resource_namespace: outlet.namespace.clone(), name };
    let deadline = Instant::now() + WRITE_WITHIN;
    let mut reached = Vec::new();
    for transaction in due {
        let transaction_id = transaction.transaction_id.clone();
        let message = match outgoing::half(&topic, transaction) {
            Ok(message) => Some(message),
            Err(refusal) => {
                let (topic, cause) = (&topic.name, refusal.message);
                tracing::warn!(topic, transaction_id, cause, "cannot check a transaction");
                continue;
            }
        };
        let check =
            RecoverOrphanedTransactionCommand { message, transaction_id: transaction_id.clone() };
        let command = Some(Command::RecoverOrphanedTransactionCommand(check));
        let written = async {
            outlet.write(TelemetryCommand { status: Some(status::ok()), command }).await;
            outlet.flush().await;
        };
        if timeout_at(deadline, written).await.is_err() {
            break;
        }
        reached.push(ReachedCheck { transaction_id, checks: transaction.checks });
    }
    sleep(ARRIVES_WITHIN).await;
    if outlet.is_open() { reached } else { Vec::new() }
}

#[cfg(test)]
mod tests {
    use gimbal_proto::rocketmq::MessageType;
    use tokio::sync::mpsc;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_check_that_did_not_count_is_repeated_only_after_the_interval() {
        let interval = Duration::from_secs(30);
        let mut uncounted = Uncounted::default();
        uncounted.note(vec![ReachedCheck { transaction_id: "a".into(), checks: 0 }]);
        let mut asked = || {
            let due = ["a", "b"]
                .map(|id| Transaction { transaction_id: id.into(), ..Default::default() });
            let due = uncounted.due_again(due.into(), interval);
            String::from_iter(due.into_iter().map(|it| it.transaction_id))
        };
        assert_eq!(asked(), "b");
        sleep(interval).await;
        assert_eq!(asked(), "ab");
    }

    #[tokio::test(start_paused = true)]
    async fn a_check_is_reached_only_if_a_stream_took_it_and_is_still_open() {
        let reached = async |taken: usize, stays_open: bool| {
            let (commands, mut outbox) = mpsc::channel(1);
            let outlet = Outlet::new(commands, "space".into());
            let due = ["a", "b"].map(|id| Transaction {
                transaction_id: id.into(),
                checks: 3,
                ..Default::default()
            });
            let client = async {
                for _ in 0..taken {
                    let command = outbox.recv().await.unwrap().command;
                    let Some(Command::RecoverOrphanedTransactionCommand(check)) = command else {
                        panic!("another command");
                    };
                    let message = check.message.unwrap();
                    let Resource { resource_namespace, name } = message.topic.unwrap();
                    assert_eq!([resource_namespace, name], ["space", "orders"]);
                    let system = message.system_properties.unwrap();
                    assert_eq!(system.message_type(), MessageType::Transaction);
                    assert!(system.body_digest.is_some());
                }
                stays_open.then_some(outbox)
            };
            let (reached, _outbox) = tokio::join!(write(&outlet, "space%orders", &due), client);
            Vec::from_iter(reached.iter().map(|it| format!("{}{}", it.transaction_id, it.checks)))
        };
        assert_eq!(reached(2, true).await, ["a3", "b3"]);
        assert_eq!(reached(1, true).await, ["a3"]);
        assert_eq!(reached(2, false).await, [""; 0]);
    }
}
