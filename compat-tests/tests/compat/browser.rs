//! The console in a real browser. Each test sets the stage for the script of its module's name in
//! `cli/tests/browser`, answers that script's cues, and checks what its steps did.

mod actions;
mod classic;
mod dialogs;
mod layout;
mod login;
mod outage;
mod paging;
mod proxy;

use futures_util::future::try_join_all;
use gimbal_chaos_tests::{Browser, Cluster, PATIENCE, STANDALONE, block_on};
use gimbal_client::{Client, Message};
use serde_json::{Value, json};

use crate::install;

fn browser() -> Option<Browser> {
    Browser::install(install::directory("browser"))
}

/// Runs a script on the console of a standalone node. A cue that starts with `gimbal` is a command.
fn run_script(
    browser: &Browser,
    script: &str,
    cluster: &Cluster,
    mut stage: Value,
    mut on_cue: impl FnMut(&str),
) {
    stage["consoles"] = json!([cluster.http_address(STANDALONE)]);
    Browser::run(browser.command(script, stage), |cue| match cue.strip_prefix("gimbal ") {
        Some(command) => drop(cluster.run(command)),
        None => on_cue(cue),
    });
}

fn no_cue(cue: &str) {
    panic!("the script gave an unknown cue: {cue}");
}

/// Its id is its body.
fn message(id: impl Into<String>) -> Message {
    let id = id.into();
    Message::new(id.clone()).with_id(id)
}

fn send(client: &Client, topic: &str, messages: impl IntoIterator<Item = Message>) {
    let producer = client.producer(topic);
    block_on(async { try_join_all(messages.into_iter().map(|it| producer.send(it))).await })
        .unwrap();
}

fn leave_undecided(client: &Client, topic: &str, messages: impl IntoIterator<Item = Message>) {
    let producer = client.producer(topic);
    let halves = messages.into_iter().map(|it| producer.send_half(it));
    block_on(async { try_join_all(halves).await }).unwrap();
}

/// A group that gives up a message at its first failure.
fn create_impatient_group(cluster: &Cluster, group: &str) {
    cluster.run(&format!("group create {group} --max-attempts 1"));
}

/// Receives until `count` deliveries have been reported as failed.
fn fail(client: &Client, topic: &str, group: &str, mut count: usize) {
    block_on(async {
        let consumer = client.simple_consumer(topic, group);
        while count > 0 {
            let deliveries = consumer.receive(count.min(32) as u32, PATIENCE).await.unwrap();
            assert!(!deliveries.is_empty(), "{count} deliveries never came");
            try_join_all(deliveries.iter().map(|it| consumer.nack(it))).await.unwrap();
            count -= deliveries.len();
        }
    });
}
