//! A frozen node wakes with an operator's request for the controllers, after it was given up.

use std::thread::sleep;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use gimbal_chaos_tests::{CONTROLLERS, Cluster, block_on, wait_for};
use gimbal_proto::v1::broker_client::BrokerClient;
use gimbal_proto::v1::{Answers, Call, Calls, Mode, Request, Topic};
use tokio::sync::mpsc;

/// For what a node finds in its sockets to have its effect.
const AFTERMATH: Duration = Duration::from_secs(3);

/// Unlike the SDK it stays connected, so nothing but their age tells that its calls are over.
struct Operator {
    calls: mpsc::UnboundedSender<Calls>,
    _answers: BoxStream<'static, Option<Answers>>,
}

impl Operator {
    fn connect(cluster: &Cluster, broker: &str) -> Self {
        let (calls, mut queue) = mpsc::unbounded_channel();
        let outgoing = stream::poll_fn(move |context| queue.poll_recv(context));
        let answers = block_on(async {
            let address = format!("http://{}", cluster.address(broker));
            BrokerClient::connect(address).await.unwrap().exchange(outgoing).await.unwrap()
        });
        Self { calls, _answers: answers.into_inner().map(Result::ok).boxed() }
    }

    fn change_topics(&self, timeout_ms: u32) {
        let topic =
            |name: &str| Topic { name: name.into(), flush: Mode::Async.into(), ..Topic::default() };
        let requests = [Request::CreateTopic(topic("late")), Request::UpdateTopic(topic("orders"))];
        let call = |(id, request)| Call { id, timeout_ms, request: Some(request) };
        let calls = (1..).zip(requests).map(call).collect();
        self.calls.send(Calls { calls, ..Calls::default() }).unwrap();
    }
}

/// Expects that the frozen calls did nothing, and that the same calls work when they are in time.
fn assert_only_prompt_calls_act(cluster: &Cluster, broker: &str, before: &str) {
    sleep(AFTERMATH);
    assert_eq!(cluster.run("topic list"), before);
    let operator = Operator::connect(cluster, broker);
    wait_for("the calls to work", || {
        operator.change_topics(10_000);
        let topics = cluster.run("topic list");
        if topics.matches("async").count() == 2 { Ok(()) } else { Err(topics) }
    });
}

#[test]
fn a_frozen_broker_passes_on_no_change_that_was_given_up() {
    let mut cluster = Cluster::start();
    let group = cluster.wait_for_full_sync_set();
    let slave = cluster.slaves_of(&group)[0];
    cluster.run("topic create orders");
    let (before, operator) = (cluster.run("topic list"), Operator::connect(&cluster, slave));

    // So briefly that it keeps its leader. Without one it would hang up on the operator.
    cluster.pause(slave);
    operator.change_topics(400);
    sleep(Duration::from_millis(900));
    cluster.resume(slave);
    assert_only_prompt_calls_act(&cluster, slave, &before);
}

#[test]
fn frozen_controllers_make_no_change_that_was_given_up() {
    let mut cluster = Cluster::start();
    let group = cluster.wait_for_full_sync_set();
    let slave = cluster.slaves_of(&group)[0];
    cluster.run("topic create orders");
    let (before, operator) = (cluster.run("topic list"), Operator::connect(&cluster, slave));

    // So briefly that the leader stays. The broker freezes too, before it can take its calls back.
    CONTROLLERS.iter().for_each(|node| cluster.pause(node));
    operator.change_topics(600);
    sleep(Duration::from_millis(100));
    cluster.pause(slave);
    sleep(Duration::from_millis(800));
    CONTROLLERS.iter().for_each(|node| cluster.resume(node));
    sleep(Duration::from_secs(1));
    cluster.resume(slave);
    assert_only_prompt_calls_act(&cluster, slave, &before);
}
