use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use gimbal_chaos_tests::{Compose, skip, wait_for};

use super::*;

#[test]
fn the_console_works_behind_the_compose_proxy() {
    let Some(browser) = browser() else { return };
    if let Err(needed) = Compose::requirements() {
        return skip(needed);
    }
    let compose = Compose::start(&[]);
    let secret = compose.secret("admin");
    let builder = Client::builder([compose.address()]).with_discovery(false).with_timeout(PATIENCE);
    let client = block_on(builder.with_credentials("admin", &secret).connect()).unwrap();
    compose.cli(&["group", "create", "billing", "--max-attempts", "1"]).success();
    send(&client, "orders", [message("order-1").with_message_group("customer-7")]);
    fail(&client, "orders", "billing", 1);

    wait_until_served_by(&compose, "b1");
    let stage = json!({"consoles": [Compose::CONSOLE_ADDRESS], "secret": secret});
    Browser::run(compose.on_host(&browser.command("proxy.js", stage)), |cue| match cue {
        "stop b1" => {
            compose.kill(&["b1"]);
            compose.wait_for_group("a master without b1", |it| !it.in_sync.contains(&"b1".into()));
            wait_until_served_by(&compose, "b2");
        }
        "replace b2 with b1" => {
            compose.start_nodes(&["b1"]);
            compose.wait_for_full_sync_set();
            wait_until_served_by(&compose, "b1");
            // The browser's open connections would stay with b2.
            compose.kill(&["b2"]);
            compose.wait_for_group("a master without b2", |it| !it.in_sync.contains(&"b2".into()));
        }
        _ => no_cue(cue),
    });
    compose.assert_no_crash();
}

/// A broker names itself in its metrics.
fn wait_until_served_by(compose: &Compose, broker: &str) {
    let credentials = STANDARD.encode(format!("metrics:{}", compose.secret("metrics")));
    let request = format!("GET /metrics HTTP/1.0\r\nAuthorization: Basic {credentials}\r\n\r\n");
    wait_for(&format!("the proxy to choose {broker}"), || {
        let reply = compose.ask_console(&request);
        if reply.contains(&format!("node_id=\"{broker}\"")) { Ok(()) } else { Err(reply) }
    });
}
