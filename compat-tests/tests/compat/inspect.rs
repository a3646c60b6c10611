//! The broker's own account of a flow, which no RocketMQ client can ask for.

use futures_util::{StreamExt, stream};
use gimbal_chaos_tests::{block_on, wait_for};
use gimbal_proto::v1::broker_client::BrokerClient;
use gimbal_proto::v1::*;

use crate::flow::Flow;

const TIMEOUT_MS: u32 = 30_000;

impl Flow<'_> {
    pub fn subscription(&self, group: &str) -> Subscription {
        match self.ask(Request::DescribeGroup(DescribeGroup { group: group.into() })) {
            Reply::GroupDescription(mut it) => it.subscriptions.pop().expect("a subscription"),
            other => panic!("{other:?}"),
        }
    }

    pub fn dead_letters(&self, group: &str) -> Vec<DeadLetter> {
        let list = ListDeadLetters { group: group.into(), ..ListDeadLetters::default() };
        match self.ask(Request::ListDeadLetters(list)) {
            Reply::DeadLetters(page) => page.letters,
            other => panic!("{other:?}"),
        }
    }

    /// The undecided and exhausted ones.
    pub fn transactions(&self) -> Vec<Transaction> {
        let list = ListTransactions { topic: self.topic.into(), ..ListTransactions::default() };
        match self.ask(Request::ListTransactions(list)) {
            Reply::Transactions(page) => page.transactions,
            other => panic!("{other:?}"),
        }
    }

    /// On behalf of a client that cannot.
    pub fn change_invisible(&self, group: &str, receipt_handle: &str, seconds: u32) {
        let reply = self.ask(Request::ChangeInvisible(ChangeInvisible {
            topic: self.topic.into(),
            group: group.into(),
            receipt_handle: receipt_handle.into(),
            invisible_ms: u64::from(seconds) * 1000,
        }));
        assert!(matches!(reply, Reply::Done(_)), "{reply:?}");
    }

    /// The address of a broker that is up.
    pub fn live_broker(&self) -> String {
        let cluster = self.stage.cluster();
        cluster.address(cluster.answering_brokers()[0])
    }

    fn ask(&self, request: Request) -> Reply {
        let call = Call { id: 1, timeout_ms: TIMEOUT_MS, request: Some(request) };
        let calls = Calls { calls: vec![call], cancelled: Vec::new() };
        wait_for("a broker's answer", || {
            block_on(exchange(self.live_broker(), calls.clone())).map_err(|error| error.to_string())
        })
    }
}

async fn exchange(address: String, calls: Calls) -> Result<Reply, Box<dyn std::error::Error>> {
    let channel = tonic::transport::Endpoint::new(format!("http://{address}"))?.connect().await?;
    let calls = stream::iter([calls]).chain(stream::pending());
    let mut answers = BrokerClient::new(channel).exchange(calls).await?.into_inner();
    loop {
        if let Some(answer) = answers.message().await?.ok_or("no answer")?.answers.pop() {
            return Ok(answer.reply.expect("a reply"));
        }
    }
}
