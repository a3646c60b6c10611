//! The console's HTTP routes. Its pages are tested in a browser by `compat-tests`.

use crate::support::*;
use crate::web::request;

const JSON: &str = "Content-Type: application/json";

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

#[test]
fn an_action_that_does_not_name_what_was_shown_is_refused() {
    let server = Server::standalone(&[]);
    for call in [
        r#"{"unpark":{"topic":"orders","group":"billing","key":"k","skip":true}}"#,
        r#"{"remove_dead_letters":{"group":"billing","offsets":[0]}}"#,
    ] {
        let (status, reason) = request(server.address("http"), "POST /api/call", &[JSON], call);
        assert!(status == 400 && reason.contains("`seen`"), "{call}: {status} {reason}");
    }
}
