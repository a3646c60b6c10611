//! The master dies at every step of a transaction.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use gimbal_chaos_tests::Decision::{self, Commit, Rollback};
use gimbal_chaos_tests::{Answer, Cluster, Event, Recorder, Workload};
use gimbal_client::{Client, PendingTransaction, Transaction};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::drill::{self, Kill, Subject, THREE_KILLS};
use crate::support::assert_unharmed;

const TOPIC: &str = "payments";
const FIRST_CHECK: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Sending,
    Sent,
    Committing,
    Committed,
    RollingBack,
    RolledBack,
    Racing,
    BeforeCheck,
    Checked,
    Answering,
    Exhausted,
    CommittingTooLate,
    OperatorDeciding,
}
use Step::*;

#[test]
fn a_kill_at_any_step_of_a_transaction_leaves_its_first_decision_standing() {
    let first_check = format!("--transaction-first-check={}s", FIRST_CHECK.as_secs());
    let mut cluster = Cluster::start_with(&[&first_check]);
    let workload = Workload::watch(&cluster, TOPIC);
    let shop = Arc::new(Shop {
        recorder: workload.recorder().clone(),
        clients: cluster.client_per_broker(),
        inquiries: Mutex::default(),
    });
    let checker = |client| {
        let inquired = shop.clone();
        shop.recorder.checker(client, move |half| inquired.clone().look_up(half.id.clone()))
    };
    let _checkers: Vec<_> = shop.clients.iter().map(checker).collect();

    let waves: [&[Step]; 2] = [
        &[Sending, Committing, Committed, RollingBack, RolledBack, Racing, Checked, Answering],
        &[Sent, BeforeCheck],
    ];
    let lives = shop.clone();
    drill::run(&mut cluster, &THREE_KILLS, &waves, move |it| lives.clone().transact(it));
    assert_unharmed(cluster, workload);
}

struct Shop {
    recorder: Recorder,
    clients: Vec<Client>,
    /// The transactions that are left to a check-back, by message id.
    inquiries: Mutex<BTreeMap<String, watch::Sender<Inquiry>>>,
}

#[derive(Default)]
struct Inquiry {
    asked: bool,
    answer: Option<Decision>,
}

impl Shop {
    async fn transact(self: Arc<Self>, subject: Subject<Step>) {
        let Subject { payload, client, .. } = &subject;
        let either = if subject.variant { Commit } else { Rollback };
        let way = subject.held_at.unwrap_or_else(|| {
            let ways = [Committing, RollingBack, Racing, Sending, Checked];
            ways[fastrand::Rng::with_seed(subject.seed).usize(..ways.len())]
        });
        let inquiry = matches!(way, BeforeCheck | Checked | Answering)
            .then(|| self.inquiries.lock().unwrap().entry(payload.id.clone()).or_default().clone());

        let unchecked_until = SystemTime::now() + FIRST_CHECK;
        let half = subject.during(Sending, self.recorder.send_half(client, payload)).await;
        let half = half.expect("a half message is stored");
        subject.rest(Sent).await;
        let first = match (inquiry, way) {
            (Some(inquiry), _) => {
                subject.rest_until(BeforeCheck, unchecked_until).await;
                inquiry.subscribe().wait_for(|it| it.asked).await.unwrap();
                subject.rest(Checked).await;
                let answer = async {
                    inquiry.send_modify(|it| it.answer = Some(either));
                    wait_until_listed_as(client, &half, |listed| listed.is_none()).await;
                };
                subject.during(Answering, answer).await;
                either
            }
            (None, Racing) => subject.during(Racing, self.race(&subject, &half)).await,
            (None, Committing | Committed) => self.decide(&subject, &half, Commit).await,
            (None, RollingBack | RolledBack) => self.decide(&subject, &half, Rollback).await,
            (None, _) => self.decide(&subject, &half, either).await,
        };

        let contrary = if first == Commit { Rollback } else { Commit };
        let answer = self.recorder.end(payload, &half, contrary).await;
        assert!(matches!(answer, Answer::Refused(_)), "{}: {answer:?}", payload.id);
        let answer = self.recorder.end(payload, &half, first).await;
        assert_eq!(answer, Answer::Accepted, "{}", payload.id);
    }

    async fn decide(
        &self,
        subject: &Subject<Step>,
        half: &Transaction,
        what: Decision,
    ) -> Decision {
        let (during, after) =
            if what == Commit { (Committing, Committed) } else { (RollingBack, RolledBack) };
        let answer = subject.during(during, self.recorder.end(&subject.payload, half, what)).await;
        assert_eq!(answer, Answer::Accepted, "{}", subject.payload.id);
        subject.rest(after).await;
        what
    }

    /// Two commits and a rollback, each through another broker. Returns the winner.
    async fn race(&self, subject: &Subject<Step>, half: &Transaction) -> Decision {
        let end = |nth: usize, decision| {
            let client = &self.clients[(subject.seed as usize + nth) % self.clients.len()];
            self.recorder.end_by_id(client, &subject.payload, half.id(), decision)
        };
        match tokio::join!(end(0, Commit), end(1, Rollback), end(2, Commit)) {
            (Answer::Accepted, Answer::Refused(_), Answer::Accepted) => Commit,
            (Answer::Refused(_), Answer::Accepted, Answer::Refused(_)) => Rollback,
            answers => panic!("{}: {answers:?}", subject.payload.id),
        }
    }

    async fn look_up(self: Arc<Self>, id: String) -> Option<Decision> {
        let inquiry = self.inquiries.lock().unwrap().get(&id)?.clone();
        inquiry.send_modify(|it| it.asked = true);
        inquiry.subscribe().wait_for(|it| it.answer.is_some()).await.unwrap().answer
    }
}

#[test]
fn an_exhausted_transaction_stays_so_through_a_kill_until_an_operator_decides() {
    let mut cluster = Cluster::start_with(&[
        "--transaction-first-check=100ms",
        "--transaction-check-interval=100ms",
        "--transaction-max-checks=2",
    ]);
    let workload = Workload::watch(&cluster, TOPIC);
    let recorder = workload.recorder().clone();
    let _checker = recorder.checker(&cluster.client(), |_| async { None });
    let steps = [Exhausted, CommittingTooLate, OperatorDeciding];
    drill::run(&mut cluster, &[Kill::Stalled], &[&steps], move |it| exhaust(recorder.clone(), it));
    assert_unharmed(cluster, workload);
}

async fn exhaust(recorder: Recorder, subject: Subject<Step>) {
    let Subject { payload, client, .. } = &subject;
    let half = subject.during(Sending, recorder.send_half(client, payload)).await;
    let half = half.expect("a half message is stored");
    wait_until_listed_as(client, &half, |listed| listed.is_some_and(|it| it.exhausted)).await;
    recorder
        .history()
        .events
        .push(Event::Deciding { payload: payload.clone(), decision: Rollback });
    subject.rest(Exhausted).await;

    let answer = subject.during(CommittingTooLate, recorder.end(payload, &half, Commit)).await;
    assert!(matches!(answer, Answer::Refused(_)), "{}: {answer:?}", payload.id);
    let kept = listed(client, &half).await.map(|it| (it.exhausted, it.checks));
    assert_eq!(kept, Some((true, 2)), "{}", payload.id);

    let decision = if subject.variant { Commit } else { Rollback };
    let decide = recorder.end_by_id(client, payload, half.id(), decision);
    assert_eq!(subject.during(OperatorDeciding, decide).await, Answer::Accepted, "{}", payload.id);
    assert!(listed(client, &half).await.is_none(), "{} is still listed", payload.id);
}

async fn wait_until_listed_as(
    client: &Client,
    half: &Transaction,
    wanted: impl Fn(Option<PendingTransaction>) -> bool,
) {
    while !wanted(listed(client, half).await) {
        sleep(Duration::from_millis(300)).await;
    }
}

async fn listed(client: &Client, half: &Transaction) -> Option<PendingTransaction> {
    let mut after = None;
    loop {
        let page = client.transactions(TOPIC, after.as_deref()).await.unwrap();
        after = Some(page.last()?.id.clone());
        if let Some(found) = page.into_iter().find(|listed| listed.id == half.id()) {
            return Some(found);
        }
    }
}
