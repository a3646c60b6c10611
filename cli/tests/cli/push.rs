use std::sync::Arc;
use std::time::Duration;

use gimbal_client::{
    Client, ErrorKind, Filter, GroupOptions, Message, PushConsumer, PushConsumerBuilder,
    Subscription,
};
use rustix::process::Signal;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::sleep;

use crate::support::*;

/// A consumer whose handlers each say that they have begun, then wait for a permit.
struct Gated {
    consumer: PushConsumer,
    begun: mpsc::UnboundedReceiver<(String, u32)>,
    gate: Arc<Semaphore>,
}

impl Gated {
    async fn start(builder: PushConsumerBuilder) -> Self {
        let ((begin, begun), gate) = (mpsc::unbounded_channel(), Arc::new(Semaphore::new(0)));
        let handlers_gate = gate.clone();
        let consumer = builder.start(move |delivery| {
            let (gate, step) = (handlers_gate.clone(), (body(&delivery), delivery.attempt()));
            begin.send(step.clone()).unwrap();
            async move {
                gate.acquire().await?.forget();
                match (&*step.0, step.1) {
                    ("error", 1) => Err("not yet".into()),
                    ("panic", 1) => panic!("a handler's own bug"),
                    _ => Ok(()),
                }
            }
        });
        Self { consumer: consumer.await.unwrap(), begun, gate }
    }

    async fn next(&mut self) -> (String, u32) {
        soon(self.begun.recv()).await.unwrap()
    }
}

async fn standing(client: &Client) -> Subscription {
    client.describe_group("g").await.unwrap().subscriptions.remove(0)
}

#[tokio::test]
async fn a_failure_or_panic_stops_its_key_until_the_retry_succeeds() {
    let server = Server::standalone(&[]);
    let client = connect(&server).await;
    let options = GroupOptions::default().with_retry_delays([Duration::from_millis(10)]);
    client.create_group("g", options.with_batch_per_key(10)).await.unwrap();
    let steps = ["first", "error", "panic", "last"];
    let messages = steps.map(|step| Message::new(step).with_message_group("k"));
    client.producer("orders").send_batch(messages.into()).await.unwrap();

    let mut push = Gated::start(client.push_consumer("orders", "g")).await;
    let mut seen = Vec::new();
    while seen.last().is_none_or(|step| step != "last") {
        seen.push(push.next().await.0);
        assert!(push.begun.is_empty(), "two messages of a key are being handled at once");
        push.gate.add_permits(1);
    }
    assert_eq!(seen, ["first", "error", "error", "panic", "panic", "last"]);
    push.consumer.shutdown().await.unwrap();
    assert_eq!(server.drain("orders", "g"), "");
}

#[tokio::test]
async fn it_holds_a_bounded_number_and_a_shutdown_finishes_them() {
    let server = Server::standalone(&[]);
    let client = connect(&server).await;
    client.producer("orders").send_batch(vec![Message::new("x"); 20]).await.unwrap();
    let builder = client.push_consumer("orders", "g").with_concurrency(2).with_prefetch(3);
    let mut push = Gated::start(builder).await;
    push.next().await;
    push.next().await;
    assert_eq!((standing(&client).await.in_flight, push.begun.len()), (5, 0));

    let open_the_gate = async { push.gate.add_permits(100) };
    tokio::join!(biased; push.consumer.shutdown(), open_the_gate).0.unwrap();
    assert_eq!(push.begun.len(), 3);
    let Subscription { backlog, in_flight, retrying, members, .. } = standing(&client).await;
    assert_eq!((backlog, in_flight, retrying, members.len()), (15, 0, 0, 0));
}

#[tokio::test]
async fn it_handles_each_wanted_message_once() {
    let server = Server::standalone(&[]);
    let client = connect(&server).await;
    let builder = client.push_consumer("orders", "g").with_filter(Filter::tags("t0"));
    let mut push = Gated::start(builder).await;
    push.gate.add_permits(1000);
    let messages = (0..1000).map(|n| Message::new(n.to_string()).with_tag(format!("t{}", n % 2)));
    client.producer("orders").send_batch(messages.collect()).await.unwrap();
    let mut seen = Vec::new();
    while seen.len() < 500 {
        seen.push(push.next().await.0.parse::<u32>().unwrap());
    }
    push.consumer.shutdown().await.unwrap();
    seen.sort();
    assert!(seen.into_iter().eq((0..1000).step_by(2)) && push.begun.is_empty());
    assert_eq!(standing(&client).await.retrying, 0);
}

#[tokio::test]
async fn a_dropped_consumer_returns_what_it_holds() {
    let server = Server::standalone(&[]);
    let client = connect(&server).await;
    client.producer("orders").send(Message::new("x")).await.unwrap();
    let mut first = Gated::start(client.push_consumer("orders", "g")).await;
    assert_eq!(first.next().await.1, 1);
    let mut second = Gated::start(client.push_consumer("orders", "g")).await;
    drop(first);
    assert_eq!(second.next().await.1, 2);
}

#[tokio::test]
async fn an_ack_and_a_nack_outlast_an_outage_longer_than_the_timeout() {
    const TIMEOUT: Duration = Duration::from_secs(2);
    let server = Server::standalone(&[]);
    server.cli("group create g --retry-delays 1ms").text();
    server.send("orders", "fine\nerror").text();
    let client = Client::builder([server.address("listen")]).with_timeout(TIMEOUT).connect();
    let mut push = Gated::start(client.await.unwrap().push_consumer("orders", "g")).await;
    push.next().await;
    push.next().await;

    signal(server.process.child.id(), Signal::STOP);
    // By now the client has given up on the link, so its calls cannot wait in a socket.
    sleep(TIMEOUT).await;
    push.gate.add_permits(100);
    sleep(TIMEOUT * 5 / 4).await;
    signal(server.process.child.id(), Signal::CONT);
    assert_eq!(push.next().await, ("error".to_owned(), 2));
    push.consumer.shutdown().await.unwrap();
    assert!(push.begun.is_empty());
    assert_eq!(server.drain("orders", "g"), "");
}

#[tokio::test]
async fn bad_settings_fail_at_the_start() {
    let server = Server::standalone(&["--auto-create-topics=false"]);
    server.cli("topic create orders").text();
    let client = connect(&server).await;
    let orders = || client.push_consumer("orders", "g");
    for (builder, kind) in [
        (orders().with_concurrency(0), ErrorKind::InvalidInput),
        (orders().with_prefetch(u32::MAX), ErrorKind::InvalidInput),
        (orders().with_filter(Filter::sql("a = ")), ErrorKind::InvalidInput),
        (client.push_consumer("missing", "g"), ErrorKind::NotFound),
    ] {
        assert_eq!(builder.start(|_| async { Ok(()) }).await.unwrap_err().kind(), kind);
    }
    let no_attempt = client.create_group("g", GroupOptions::default().with_max_attempts(0)).await;
    assert_eq!(no_attempt.unwrap_err().kind(), ErrorKind::InvalidInput);
}
