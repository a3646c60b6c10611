//! Every way into a cluster, with every kind of bad credential. The RPCs and calls are read from the
//! schema, so a new one is tried, or fails the test, until it is listed here.

use std::error::Error as _;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use gimbal_chaos_tests::{BROKERS, CONTROLLERS, Cluster, PATIENCE, block_on};
use gimbal_proto::rocketmq::settings::PubSub;
use gimbal_proto::rocketmq::telemetry_command::Command;
use gimbal_proto::rocketmq::*;
use gimbal_proto::v1::{self, Answers, Call, Calls, Reply, Request};
use gimbal_security::Peers;
use prost::Message as _;
use prost_types::{FileDescriptorProto, FileDescriptorSet};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tonic::client::Grpc;
use tonic::transport::Endpoint;
use tonic_prost::ProstCodec;

use super::{CLUSTER_SECRET, Files, KEYS, headers, secret_of, signed_by};
use crate::TOPIC;
use crate::raw::{self, Raw, resource};

type Headers = Vec<(&'static str, &'static str)>;

const EVERY_KEY: &[&str] = &["ops", "shop", "watcher", "stranger", "topic-only", "group-only"];
const ADMINS: &[&str] = &["ops"];
const MONITORS: &[&str] = &["ops", "watcher"];
const APPLICATIONS: &[&str] = &["ops", "shop"];
const GROUP_MEMBERS: &[&str] = &["ops", "shop", "group-only"];

#[test]
fn every_rpc_call_and_route_refuses_a_missing_wrong_or_insufficient_credential() {
    let files = Files::new();
    let logging = [("GIMBAL_LOG_LEVEL", "trace".into()), ("GIMBAL_LOG_FORMAT", "json".into())];
    let mut cluster = files.cluster(&logging);
    let group = cluster.wait_for_full_sync_set();
    // A slave forwards what it lets in.
    let brokers = [cluster.master_of(&group), cluster.slaves_of(&group)[0]];

    let mut tried = 0;
    for (service, method) in rpcs() {
        let addresses = brokers.map(|broker| cluster.address(broker));
        match (service.as_str(), method.as_str()) {
            ("apache.rocketmq.v2.MessagingService", _) => {
                addresses.iter().for_each(|address| try_rocketmq(address, &method));
            }
            ("gimbal.v1.Broker", "Exchange") => addresses.iter().for_each(|it| try_calls(it)),
            ("gimbal.v1.Controller" | "gimbal.v1.Raft", _) => {
                try_controllers(&cluster, &files, &format!("/{service}/{method}"));
            }
            _ => panic!("{service}/{method} is new: say who may call it"),
        }
        tried += 1;
    }
    assert!(tried >= 24, "only {tried} RPCs were found");
    try_peer_ports(&cluster, &files);
    brokers.iter().for_each(|broker| try_http(&cluster.http_address(broker)));

    // Of all those sends, the ones of the two entitled keys through the two brokers were stored.
    let stored = ["consume", TOPIC, "--group", "audit", "--from", "earliest", "--idle-exit", "1s"];
    assert_eq!(cluster.cli(&stored).success().lines().count(), 4);
    assert_clients_are_listed_by_every_broker(&cluster);
    cluster.assert_no_crash();
    assert_logs_are_json_without_secrets(&cluster);
}

fn schema() -> Vec<FileDescriptorProto> {
    FileDescriptorSet::decode(gimbal_proto::DESCRIPTORS).unwrap().file
}

fn rpcs() -> Vec<(String, String)> {
    let mut rpcs = Vec::new();
    for file in schema() {
        for service in &file.service {
            let name = format!("{}.{}", file.package(), service.name());
            rpcs.extend(service.method.iter().map(|it| (name.clone(), it.name().to_owned())));
        }
    }
    rpcs
}

fn bad_credentials() -> [(&'static str, Headers); 6] {
    let (now, secret) = (SystemTime::now(), secret_of("ops"));
    let (stale, fresh) =
        (headers("ops", &secret, now - Duration::from_hours(16)), signed_by("ops"));
    [
        ("missing", Vec::new()),
        ("malformed", vec![("authorization", "MQv2-HMAC-SHA1 Credential=ops"), fresh[1]]),
        ("unknown key", headers("nobody", &secret, now)),
        ("wrong secret", headers("ops", &secret_of("shop"), now)),
        ("redated", vec![stale[0], fresh[1]]),
        ("stale", stale),
    ]
}

fn try_rocketmq(address: &str, method: &str) {
    // One connection for all, on which a good credential must not vouch for the next call.
    let mut raw = Raw::connect(address);
    let mut ask = |credential: Headers| {
        raw.headers = [vec![("x-mq-client-id", "raw")], credential].concat();
        rocketmq_call(&raw, method)
    };
    for key in EVERY_KEY {
        let (status, entitled) = ask(signed_by(key));
        match entitled {
            None => assert_eq!(status.code(), Code::NotImplemented, "{method}"),
            Some(keys) if keys.contains(key) => {
                assert!(!matches!(status.code, 40100 | 40300), "{method}, {key}: {status:?}");
            }
            Some(_) => assert_eq!(status.code(), Code::Forbidden, "{method}, {key}: {status:?}"),
        }
    }
    for (kind, credential) in bad_credentials() {
        assert_eq!(ask(credential).0.code(), Code::Unauthorized, "{method}, {kind}");
    }
}

/// Makes the call, and says which keys may. It names none if the method is refused to all.
fn rocketmq_call(raw: &Raw, method: &str) -> (Status, Option<&'static [&'static str]>) {
    let (topic, group, handle) = (resource(TOPIC), resource("billing"), String::from("made-up"));
    macro_rules! call {
        ($keys:expr, $name:ident { $($fields:tt)* }) => {
            call!($keys, ($name { $($fields)*, ..Default::default() }))
        };
        ($keys:expr, $request:expr) => {{
            #[allow(unused_parens, clippy::needless_update)]
            let request = $request;
            let replies = raw.try_call::<_, HeartbeatResponse>(method, request).unwrap();
            (replies.into_iter().find_map(|reply| reply.status).unwrap(), Some($keys))
        }};
    }
    match method {
        "QueryRoute" => call!(&["ops", "shop", "topic-only"][..], raw::route(TOPIC)),
        "QueryAssignment" => call!(APPLICATIONS, QueryAssignmentRequest { topic, group }),
        "Heartbeat" => call!(GROUP_MEMBERS, HeartbeatRequest { group }),
        "NotifyClientTermination" => call!(GROUP_MEMBERS, NotifyClientTerminationRequest { group }),
        "Telemetry" => {
            let pub_sub = Some(PubSub::Subscription(Subscription { group, ..Default::default() }));
            let command = Some(Command::Settings(Settings { pub_sub, ..Default::default() }));
            call!(GROUP_MEMBERS, TelemetryCommand { command })
        }
        "SendMessage" => {
            let messages = vec![raw::message(&fastrand::u64(..).to_string())];
            call!(APPLICATIONS, SendMessageRequest { messages })
        }
        "ReceiveMessage" => {
            let poll =
                ReceiveMessageRequest { long_polling_timeout: raw::seconds(0), ..raw::poll() };
            call!(APPLICATIONS, poll)
        }
        "AckMessage" => call!(APPLICATIONS, raw::ack(&[&handle])),
        "ChangeInvisibleDuration" => call!(
            APPLICATIONS,
            ChangeInvisibleDurationRequest { topic, group, invisible_duration: raw::seconds(1) }
        ),
        "ForwardMessageToDeadLetterQueue" => {
            call!(APPLICATIONS, ForwardMessageToDeadLetterQueueRequest { topic, group })
        }
        "EndTransaction" => {
            call!(APPLICATIONS, EndTransactionRequest { topic, transaction_id: handle })
        }
        "RecallMessage" => call!(APPLICATIONS, RecallMessageRequest { topic }),
        _ => (raw.status(method, ()), None),
    }
}

/// Each kind of call, with the keys that may make it. One that is not listed needs an admin.
fn calls() -> Vec<(String, Request, &'static [&'static str])> {
    let messages = schema().into_iter().flat_map(|file| file.message_type);
    let call = messages.into_iter().find(|message| message.name() == "Call").unwrap();
    let mut calls = Vec::new();
    for field in call.field.iter().filter(|field| field.oneof_index.is_some()) {
        let mut encoded = Vec::new();
        prost::encoding::message::encode(field.number() as u32, &(), &mut encoded);
        let mut request = Call::decode(&encoded[..]).unwrap().request.unwrap();
        let keys = match &mut request {
            Request::Send(v1::Publish { topic, .. })
            | Request::Recall(v1::Recall { topic, .. })
            | Request::PollChecks(v1::PollChecks { topic, .. })
            | Request::EndTransaction(v1::EndTransaction { topic, .. }) => {
                *topic = TOPIC.into();
                APPLICATIONS
            }
            Request::Receive(v1::Receive { topic, group, .. })
            | Request::Subscribe(v1::Subscribe { topic, group, .. })
            | Request::Confirm(v1::Confirm { topic, group, .. })
            | Request::Ack(v1::Ack { topic, group, .. })
            | Request::Nack(v1::Nack { topic, group, .. })
            | Request::ChangeInvisible(v1::ChangeInvisible { topic, group, .. }) => {
                (*topic, *group) = (TOPIC.into(), "billing".into());
                APPLICATIONS
            }
            Request::Status(_) | Request::Usage(_) | Request::Measure(_) => MONITORS,
            Request::Presence(_) | Request::ListBrokers(_) => EVERY_KEY,
            _ => ADMINS,
        };
        calls.push((field.name().to_owned(), request, keys));
    }
    let end = v1::EndTransaction { topic: TOPIC.into(), by_operator: true, ..Default::default() };
    calls.push(("end_transaction by an operator".into(), Request::EndTransaction(end), ADMINS));
    assert!(calls.len() >= 40, "only {} calls were found", calls.len());
    calls
}

fn try_calls(address: &str) {
    let (mut raw, table) = (Raw::connect(address), calls());
    let mut ask = |credential| {
        let call = |(id, (_, request, _)): (u64, &(_, Request, _))| Call {
            id,
            timeout_ms: 0,
            request: Some(request.clone()),
        };
        let calls = Calls { calls: (0..).zip(&table).map(call).collect(), cancelled: Vec::new() };
        raw.headers = credential;
        raw.try_call::<_, Answers>("/gimbal.v1.Broker/Exchange", calls)
    };
    for key in EVERY_KEY {
        let frames = ask(signed_by(key)).unwrap();
        let answers = Vec::from_iter(frames.into_iter().flat_map(|frame| frame.answers));
        assert_eq!(answers.len(), table.len());
        for answer in answers {
            let (name, _, entitled) = &table[answer.id as usize];
            let refusal = match &answer.reply {
                Some(Reply::Failure(failure)) => Some(failure.code())
                    .filter(|code| [v1::Code::Forbidden, v1::Code::Unauthenticated].contains(code)),
                _ => None,
            };
            let wanted = (!entitled.contains(key)).then_some(v1::Code::Forbidden);
            assert_eq!(refusal, wanted, "{name}, {key}: {answer:?}");
        }
    }
    let recent = SystemTime::now() - Duration::from_hours(1);
    let overheard = ("an hour old", headers("ops", &secret_of("ops"), recent));
    for (kind, credential) in bad_credentials().into_iter().chain([overheard]) {
        assert_eq!(ask(credential).unwrap_err().code(), tonic::Code::Unauthenticated, "{kind}");
    }
}

/// Each with whether it belongs to the cluster. An admin's secret does not make a node.
fn would_be_nodes(files: &Files) -> [(Peers, bool); 4] {
    let with = |name, text: &str| Peers::load(files.write(name, text).as_ref()).unwrap();
    [
        (Peers::default(), false),
        (with("open.secret", "another-secret-that-is-just-as-long\nnone"), false),
        (with("admin.secret", &["ops", "shop"].map(secret_of).concat()), false),
        (with("copy.secret", CLUSTER_SECRET), true),
    ]
}

fn try_controllers(cluster: &Cluster, files: &Files, path: &str) {
    for (peers, belongs) in would_be_nodes(files) {
        for controller in CONTROLLERS {
            let endpoint =
                Endpoint::new(format!("http://{}", cluster.address(controller))).unwrap();
            let outcome = block_on(async {
                let mut grpc = Grpc::new(peers.channel(endpoint));
                grpc.ready().await.unwrap();
                let (request, codec) = (tonic::Request::new(()), ProstCodec::<(), ()>::default());
                grpc.server_streaming(request, path.parse().unwrap(), codec).await.map(drop)
            });
            // A status that the controller itself gave has no source.
            let was_heard = outcome.as_ref().err().is_none_or(|status| status.source().is_none());
            assert_eq!(was_heard, belongs, "{path} of {controller}: {outcome:?}");
        }
    }
}

/// Replication, forwarding and all else begin with a hello, whose version a broker remarks on.
fn try_peer_ports(cluster: &Cluster, files: &Files) {
    for (peers, belongs) in would_be_nodes(files) {
        for broker in BROKERS {
            let mut answer = Vec::new();
            _ = block_on(async {
                let socket = tokio::net::TcpStream::connect(cluster.peer_address(broker)).await;
                let mut stream = peers.introduce(socket.unwrap()).await?;
                assert_eq!(stream.is_tls(), belongs);
                stream.write_all(b"GMBL\x01\0\0\0").await?;
                stream.read_to_end(&mut answer).await
            });
            let answer = String::from_utf8_lossy(&answer);
            assert!(
                if belongs { answer.contains("version") } else { answer.is_empty() },
                "{answer}"
            );
        }
    }
}

fn try_http(address: &str) {
    let ask = |line: &str, header: &str, body: &str| {
        let mut socket = TcpStream::connect(address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let request = format!(
            "{line} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n{header}\
             Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        socket.write_all(request.as_bytes()).unwrap();
        let mut reply = String::new();
        socket.read_to_string(&mut reply).unwrap();
        (reply[9..12].parse::<u16>().unwrap(), reply)
    };
    let login = |key: &str, secret: &str| {
        let body = serde_json::json!({"access_key": key, "secret": secret});
        ask("POST /api/login", "", &body.to_string())
    };
    let basic = |key: &str, secret: &str| {
        let encoded = BASE64_STANDARD.encode(format!("{key}:{secret}"));
        format!("Authorization: Basic {encoded}\r\n")
    };

    for open in ["/healthz", "/healthz/clients", "/"] {
        assert_eq!(ask(&format!("GET {open}"), "", "").0, 200, "{open}");
    }
    assert_eq!(ask("GET /metrics", "", "").0, 401);
    for (key, secret) in [("", ""), ("ops", ""), ("ops", &secret_of("shop")), ("nobody", "x")] {
        assert_eq!(
            [login(key, secret).0, ask("GET /metrics", &basic(key, secret), "").0],
            [401; 2]
        );
    }
    for key in EVERY_KEY {
        let wanted = [ADMINS, MONITORS].map(|keys| if keys.contains(key) { 200 } else { 403 });
        let scraped = ask("GET /metrics", &basic(key, &secret_of(key)), "");
        assert_eq!([login(key, &secret_of(key)).0, scraped.0], wanted, "{key}");
    }

    let (_, reply) = login("ops", &secret_of("ops"));
    let (_, cookie) = reply.split_once("set-cookie: ").unwrap();
    let (name, session) = cookie.split(';').next().unwrap().split_once('=').unwrap();
    let cookie = |value: &str| format!("Cookie: {name}={value}\r\n");
    let middle = session.len() - 8;
    let other = if &session[middle..=middle] == "0" { "1" } else { "0" };
    let forged = format!("{}{other}{}", &session[..middle], &session[middle + 1..]);
    for (route, body) in
        [("session", "{}"), ("history", "{}"), ("call", r#"{"status":{}}"#), ("logout", "{}")]
    {
        let line = format!("POST /api/{route}");
        let monitor = basic("watcher", &secret_of("watcher"));
        for header in [String::new(), cookie("made-up"), cookie(&forged), monitor] {
            assert_eq!(ask(&line, &header, body).0, 401, "{route} with {header}");
        }
        let foreign = cookie(session) + "Origin: http://other.example\r\n";
        assert_eq!(ask(&line, &foreign, body).0, 403, "{route}");
        assert_eq!(ask(&line, &cookie(session), body).0, 200, "{route}");
    }
}

fn assert_clients_are_listed_by_every_broker(cluster: &Cluster) {
    let _connected = BROKERS.map(|broker| {
        let mut raw = Raw::connect_as(&cluster.address(broker), "listed");
        raw.headers.extend(signed_by("shop"));
        raw.receive(ReceiveMessageRequest { long_polling_timeout: raw::seconds(0), ..raw::poll() });
        raw
    });
    for asked in BROKERS {
        let listed = cluster.cli_through(&[asked], &["clients", "--json"], "").success();
        let listed: Value = serde_json::from_str(&listed).unwrap();
        let clients = listed["clients"].as_array().unwrap().iter();
        let ours = clients.filter(|it| it["id"] == "shop/listed" && it["groups"][0] == "billing");
        assert_eq!(Vec::from_iter(ours.map(|client| &client["broker"])), BROKERS, "{listed}");
    }
}

fn assert_logs_are_json_without_secrets(cluster: &Cluster) {
    let secrets = KEYS.map(|(key, _)| secret_of(key));
    for node in CONTROLLERS.into_iter().chain(BROKERS) {
        let log = cluster.log(node);
        for secret in secrets.iter().map(String::as_str).chain([CLUSTER_SECRET, "Signature="]) {
            assert!(!log.contains(secret), "{node} logged {secret}");
        }
        // The others are the test's own note, and the node's one line of standard output.
        let lines = log.lines().filter(|it| !it.starts_with("===") && !it.starts_with("gimbal "));
        let events = Vec::from_iter(lines.map(|line| serde_json::from_str::<Value>(line).unwrap()));
        let refusal = events.iter().find(|event| {
            event["message"].as_str().is_some_and(|it| it.starts_with("refused a connection"))
        });
        assert!(refusal.is_some_and(|it| it["level"] == "WARN" && it["address"].is_string()));
    }
}
