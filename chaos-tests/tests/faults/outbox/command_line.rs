use gimbal_chaos_tests::STANDALONE;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::servers::{PASSWORD, Process};
use super::*;
use crate::support::get;

pub fn run<D: Db>(cluster: &mut Cluster, server: &mut Server) {
    let stage = Stage::<D>::new("commands", server, cluster);
    let http = cluster.spare_address();
    let outbox = |cluster: &Cluster, words: &[&str]| {
        cluster.cli(&[&["outbox"], words, &["--database", &stage.url]].concat())
    };
    let wait_for_health = |wanted: &str| {
        wait_for(wanted, || {
            get(&http, "/healthz").and_then(|it| it.contains(wanted).then_some(()).ok_or(it))
        })
    };

    // It starts with neither a broker nor a table.
    assert!(outbox(cluster, &["status"]).stderr.contains("gimbal outbox init"));
    cluster.kill(STANDALONE);
    let mut command = cluster.gimbal();
    command.args(["outbox", "relay", "--http", &http, "--server", &cluster.address(STANDALONE)]);
    command.env("GIMBAL_DATABASE", &stage.url);
    let mut relay = Process::start(command, cluster, server.file("relay.log"));
    wait_for_health(&cluster.address(STANDALONE));
    cluster.start_node(STANDALONE);
    wait_for_health("gimbal outbox init");
    assert!(outbox(cluster, &["init", "--print"]).success().contains("CREATE TABLE"));
    assert!(stage.try_sql("SELECT id FROM gimbal_outbox").is_err());
    [(); 2].iter().for_each(|()| drop(outbox(cluster, &["init"]).success()));
    wait_for_health("200 OK");

    for (key, body) in [("a", ""), ("a", "behind"), ("b", "beside")] {
        stage.sql(&stage.insertion(key, body));
    }
    assert_eq!(stage.bodies(1), ["beside"]);
    stage.wait_for_backlog(2, 0, 1);
    let status: Value =
        serde_json::from_str(&outbox(cluster, &["status", "--json"]).success()).unwrap();
    assert_eq!([&status["unsent"], &status["failing"], &status["set_aside"]], [2, 0, 1]);
    let reason = "the body is empty; give it at least one byte";
    let problem = json!({ "id": 1, "topic": "commands", "message_group": "a", "attempts": 1, "set_aside": true, "reason": reason });
    assert_eq!(status["problems"], json!([problem]));
    assert!(status["oldest_ms"].as_u64() < Some(PATIENCE.as_millis() as u64), "{status}");
    assert!(outbox(cluster, &["status"]).success().contains(reason));
    let metrics = get(&http, "/metrics").unwrap();
    for series in ["sent_total", "set_aside_rows", "healthy"] {
        assert!(
            metrics.contains(&format!("gimbal_outbox_{series}{{node_type=\"relay\"}} 1\n")),
            "{metrics}"
        );
    }
    assert!(outbox(cluster, &["retry", "2"]).stderr.contains("row 2 is not set aside"));
    stage.sql("UPDATE gimbal_outbox SET body = 'mended' WHERE id = 1");
    assert_eq!(outbox(cluster, &["retry", "--json"]).success(), "{\"retried\":1}\n");
    assert_eq!(stage.bodies(2), ["mended", "behind"]);
    stage.wait_for_backlog(0, 0, 0);

    if D::DIALECT != Dialect::Sqlite {
        server.kill();
        assert!(refusal(cluster, &stage.url).contains("cannot reach the database"));
        wait_for_health("cannot reach the database");
        server.wait_until_up();
        stage.sql(&stage.insertion("a", "after"));
        assert_eq!(stage.bodies(1), ["after"]);
    }
    assert!(relay.signal(Signal::TERM).success());
    assert!(!relay.log().contains(PASSWORD), "{}", relay.log());
    bad_urls_are_explained(cluster, server, D::DIALECT);
}

fn bad_urls_are_explained(cluster: &Cluster, server: &Server, dialect: Dialect) {
    let url = server.url("absent");
    assert!(refusal(cluster, &url).contains("cannot reach the database"));
    let misplaced = cluster.cli(&["outbox", "retry", &url]);
    assert!(!misplaced.status.success() && !misplaced.stderr.contains(PASSWORD), "{misplaced:?}");
    match dialect {
        Dialect::Postgres => {
            assert!(refusal(cluster, &url.replace("app:", "app:x")).contains("password"))
        }
        Dialect::Sqlite => {
            cluster
                .cli(&["outbox", "init", "--database", &url.replace("sqlite:", " SQLite:")])
                .success();
            assert!(server.file("absent").exists());
            return;
        }
        _ => {}
    }
    for (bad, cause) in [
        (format!("oracle{url}"), "must look like"),
        (url.replacen("://", ":", 1), "lacks //"),
        (url.replace("app:", "app:1/"), "%2F"),
        (url.replace("127.0.0.1:", "127.0.0.1:x"), "port"),
    ] {
        assert!(refusal(cluster, &bad).contains(cause), "{bad}");
    }
}

pub fn refusal(cluster: &Cluster, url: &str) -> String {
    let output = cluster.cli(&["outbox", "status", "--database", url]);
    assert!(!output.status.success() && !format!("{output:?}").contains(PASSWORD), "{output:?}");
    output.stderr
}
