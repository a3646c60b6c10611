//! The console. The steps in the browser are in `tests/browser/console.js`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use futures_util::stream;
use gimbal_client::{Client, Message};
use gimbal_proto::v1::broker_client::BrokerClient;
use gimbal_proto::v1::{Call, Calls, Request, Subscribe};
use serde_json::json;
use tempfile::TempDir;

use crate::support::*;
use crate::web::{request, skip, succeed, works};

const JSON: &str = "Content-Type: application/json";
const SECRET: &str = "a secret for this test";

fn markup(place: &str) -> String {
    format!("\"'><img/src=x/onerror=alert(1)><b>{place}</b>")
}

#[tokio::test(flavor = "multi_thread")]
async fn an_operator_finds_and_frees_stuck_messages_in_a_browser() {
    let is_recent = "process.exit(parseInt(process.versions.node) >= 20 ? 0 : 1)";
    let has_node = works("node", &["--eval", is_recent]) && works("npm", &["--version"]);
    let Some(chromium) = chromium().filter(|_| has_node) else {
        return skip("Chromium (on the PATH, or in CHROMIUM) and Node.js 20 or newer, with npm");
    };
    let script = install();
    let server = Server::standalone(&[]);
    let client = connect(&server).await;
    get_stuck(&server, &client).await;
    let _member = join_as(&server, markup("client")).await;

    let directory = TempDir::new().unwrap();
    let keys = directory.path().join("keys.toml");
    let rights = [("ops", "admin = true"), ("shop", "send = ['orders']")];
    let entry = |(key, rights)| format!("[keys.{key}]\nsecret = '{SECRET}'\n{rights}\n");
    fs::write(&keys, rights.map(entry).concat()).unwrap();
    let guarded = Server::standalone(&["--access-keys", keys.to_str().unwrap()]);

    let stage = json!({
        "chromium": chromium,
        "open": server.address("http"),
        "guarded": guarded.address("http"),
        "secret": SECRET,
        "markup": markup("PLACE"),
    });
    succeed(Command::new("node").arg(script).arg(stage.to_string()));

    // What the clicks did, as consumers see it.
    assert_eq!(server.drain("orders", "billing"), "paid\nshipped\n");
    assert_eq!(server.drain("refunds", "ledger"), "refund 1\n");
    assert_eq!(server.json("group describe ledger")["dead_letters"], 1);
    assert_eq!(server.drain("payments", "ledger"), "captured\n");
    assert_eq!(server.drain("orders", "shipping"), "paid\nshipped\n");
    assert!(!server.cli("topic list").text().contains("scratch"));
}

async fn get_stuck(server: &Server, client: &Client) {
    for group in ["billing", "ledger", "audit"] {
        server.cli(&format!("group create {group} --max-attempts 1")).text();
    }
    server.cli("topic create scratch").text();
    let send = async |topic: &str, message: Message| {
        client.producer(topic).send(message).await.unwrap();
    };
    for (id, body) in [("m-paid", "paid"), ("m-shipped", "shipped")] {
        let message = Message::new(body).with_id(id).with_key("order-1042");
        send("orders", message.with_message_group("customer-7")).await;
    }
    server.cli("consume orders --group shipping --count 2").text();
    fail(&client.simple_consumer("orders", "billing"), 1).await;

    for number in 1..=3 {
        send("refunds", Message::new(format!("refund {number}")).with_id(format!("r{number}")))
            .await;
        fail(&client.simple_consumer("refunds", "ledger"), 1).await;
    }
    let _open = client
        .producer("payments")
        .send_half(Message::new("captured").with_id("t1"))
        .await
        .unwrap();

    let marked = Message::new(markup("body")).with_tag(markup("tag")).with_key(markup("key"));
    let marked = marked.with_property("note", markup("property"));
    send("reviews", marked.clone().with_id("dead")).await;
    send("reviews", marked.with_id("parked").with_message_group(markup("group"))).await;
    fail(&client.simple_consumer("reviews", "audit"), 2).await;
}

/// The SDK chooses its own id, so this speaks the protocol. The member lives while the result does.
async fn join_as(server: &Server, client_id: String) -> impl Sized + use<> {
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
    let address = format!("http://{}", server.address("listen"));
    let mut broker = BrokerClient::connect(address).await.unwrap();
    let mut answers = broker.exchange(calls).await.unwrap().into_inner();
    answers.message().await.unwrap().unwrap();
    (broker, answers)
}

fn chromium() -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let mut candidates = env::split_paths(&path)
        .flat_map(|it| ["chromium", "chromium-browser"].map(|name| it.join(name)));
    env::var_os("CHROMIUM").map(PathBuf::from).or_else(|| candidates.find(|it| it.is_file()))
}

/// Node finds packages only beside a script, so the script goes to the packages.
fn install() -> PathBuf {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/browser");
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("browser");
    fs::create_dir_all(&directory).unwrap();
    for file in ["package.json", "package-lock.json", "console.js"] {
        fs::copy(source.join(file), directory.join(file)).unwrap();
    }
    let wanted = fs::read(source.join("package-lock.json")).unwrap();
    let stamp = directory.join("installed-from");
    if !fs::read(&stamp).is_ok_and(|installed| installed == wanted) {
        let install = ["ci", "--omit=dev", "--ignore-scripts", "--no-audit"];
        succeed(Command::new("npm").args(install).current_dir(&directory));
        fs::write(stamp, wanted).unwrap();
    }
    directory.join("console.js")
}

#[test]
fn other_sites_and_bad_requests_are_refused_without_effect() {
    let server = Server::standalone(&["--http-hosts", "a.test,console.test"]);
    server.cli("topic create orders").text();
    let address = server.address("http");
    let delete = r#"{"delete_topic":{"name":"orders"}}"#;
    let huge = format!("{delete}{}", " ".repeat(64 << 10));
    let cases: [(&str, &[&str], &str, u16); 13] = [
        ("POST /api/call", &[JSON, "Host: localhost", "Origin: http://other.test"], delete, 403),
        ("POST /api/call", &[JSON, "Sec-Fetch-Site: cross-site"], delete, 403),
        ("POST /api/call", &["Content-Type: text/plain"], delete, 415),
        ("GET /api/call", &[JSON], delete, 405),
        ("OPTIONS /api/call", &[], "", 405),
        ("POST /api/call", &[JSON, "Host: other.test", "Origin: http://other.test"], delete, 421),
        ("GET /metrics", &["Host: other.test"], "", 421),
        ("GET /healthz", &["Host: other.test"], "", 200),
        ("POST /api/call", &[JSON], &huge, 413),
        ("POST /api/call", &[JSON], "{", 400),
        ("POST /api/call", &[JSON], "{}", 400),
        ("POST /api/call", &[JSON], r#"{"create_topic":{"name":"new"}}"#, 400),
        ("GET /assets/../Cargo.toml", &[], "", 404),
    ];
    for (head, headers, body, expected) in cases {
        let (status, reason) = request(address, head, headers, body);
        assert_eq!(status, expected, "{head} {headers:?}: {reason}");
    }
    assert!(server.cli("topic list").text().contains("orders"));

    let own = [JSON, "Host: console.test:8080", "Origin: http://console.test:8080"];
    assert_eq!(request(address, "POST /api/call", &own, delete), (200, "{}".to_owned()));
    assert!(!server.cli("topic list").text().contains("orders"));
}
