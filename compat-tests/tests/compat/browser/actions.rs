use std::time::Duration;

use futures_util::stream;
use gimbal_proto::v1::broker_client::BrokerClient;
use gimbal_proto::v1::{Call, Calls, Request, Subscribe};

use super::*;

#[test]
fn an_operator_finds_and_frees_stuck_messages() {
    let Some(browser) = browser() else { return };
    let cluster = Cluster::standalone(&[]);
    let client = cluster.client();
    get_stuck(&cluster, &client);
    let _member = block_on(join_as(&cluster, markup("client")));

    run_script(&browser, "actions.js", &cluster, json!({"markup": markup("PLACE")}), no_cue);

    // What the clicks did, as consumers see it.
    let drain =
        |topic, group| cluster.run(&format!("consume {topic} --group {group} --idle-exit 300ms"));
    assert_eq!(drain("orders", "billing"), "paid\nshipped\n");
    assert_eq!(drain("refunds", "ledger"), "refund 1\n");
    assert_eq!(cluster.json_of("group describe ledger")["dead_letters"], 1);
    assert_eq!(drain("payments", "ledger"), "captured\n");
    assert_eq!(drain("orders", "shipping"), "paid\nshipped\n");
    assert!(!cluster.run("topic list").contains("scratch"));
}

fn markup(place: &str) -> String {
    format!("\"'><img/src=x/onerror=alert(1)><b>{place}</b>")
}

fn get_stuck(cluster: &Cluster, client: &Client) {
    for group in ["billing", "ledger", "audit"] {
        create_impatient_group(cluster, group);
    }
    cluster.run("topic create scratch");
    let order = |body| {
        let message = Message::new(body).with_id(format!("m-{body}"));
        message.with_key("order-1042").with_message_group("customer-7")
    };
    send(client, "orders", ["paid", "shipped"].map(order));
    cluster.run("consume orders --group shipping --count 2");
    fail(client, "orders", "billing", 1);

    for number in 1..=3 {
        send(
            client,
            "refunds",
            [Message::new(format!("refund {number}")).with_id(format!("r{number}"))],
        );
        fail(client, "refunds", "ledger", 1);
    }
    leave_undecided(client, "payments", [Message::new("captured").with_id("t1")]);

    let marked = Message::new(markup("body")).with_tag(markup("tag")).with_key(markup("key"));
    let marked = marked.with_property("note", markup("property"));
    let parked = marked.clone().with_id("parked").with_message_group(markup("group"));
    send(client, "reviews", [marked.with_id("dead"), parked]);
    fail(client, "reviews", "audit", 2);
}

/// The SDK chooses its own id, so this speaks the protocol. The member lives while the result does.
async fn join_as(cluster: &Cluster, client_id: String) -> impl Sized + use<> {
    let header = client_id.parse().unwrap();
    let (topic, group) = ("reviews".to_owned(), "audit".to_owned());
    let subscribe = Request::Subscribe(Subscribe { topic, group, client_id, filter: None });
    let calls = stream::unfold(0, move |id| {
        let call = Call { id, timeout_ms: 30_000, request: Some(subscribe.clone()) };
        async move {
            tokio::time::sleep(Duration::from_secs(id.min(5))).await;
            Some((Calls { calls: vec![call], cancelled: Vec::new() }, id + 1))
        }
    });
    let mut calls = tonic::Request::new(calls);
    calls.metadata_mut().insert("x-mq-client-id", header);
    let address = format!("http://{}", cluster.address(STANDALONE));
    let mut broker = BrokerClient::connect(address).await.unwrap();
    let mut answers = broker.exchange(calls).await.unwrap().into_inner();
    answers.message().await.unwrap().unwrap();
    (broker, answers)
}
