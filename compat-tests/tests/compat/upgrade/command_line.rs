//! The release's command line, and so its SDK, against a cluster of today's build.

use std::cell::RefCell;
use std::collections::BTreeSet;

use gimbal_chaos_tests::{Cluster, Output, block_on, gimbal_binary, wait_for};
use serde_json::{Value, json};

use super::release;
use super::sdk::{self, message};

/// These are servers, work on files, or are tested with their databases. `recover` speaks the
/// controllers' own protocol, so it must be of their version.
const NOT_CLIENTS: [&str; 12] = [
    "standalone",
    "controller",
    "broker",
    "local-cluster",
    "outbox",
    "backup",
    "restore",
    "recover",
    "inspect",
    "config",
    "secret",
    "completions",
];

#[test]
fn every_client_command_of_the_release_works() {
    release::run(|release| {
        let mut cluster = Cluster::start();
        cluster.add_controller("c4", {
            let first = cluster.address("c1");
            move |own| format!("controller --id 4 --peers 1={first},4={own}")
        });
        cluster.set_binary(release);
        let mut old = Operator { cluster, lines: RefCell::default() };
        topics_and_messages(&old);
        groups(&old);
        parked_keys_and_dead_letters(&old);
        transactions(&old);
        nodes(&mut old);
        old.assert_ran_every_command();
    });
}

fn topics_and_messages(old: &Operator) {
    old.run("topic create orders --queues 1");
    old.run("topic create spare --acks async");
    old.run("topic update spare --flush async");
    let spare = &old.json("topic list")["topics"][1];
    assert_eq!([&spare["name"], &spare["acks"], &spare["flush"]], ["spare", "async", "async"]);
    assert_eq!(old.json("topic delete spare --yes")["deleted"], "spare");

    old.send("orders --tag paid --key order-1 --property amount=5 --message-group ann", "a\nb\n");
    old.send("orders --delay 200ms", "soon\n");
    let later = old.send("orders --delay 1h", "later\n");
    old.run(&format!("recall orders {} --yes", later["recall_handles"][0].as_str().unwrap()));
    assert_eq!(old.run("consume orders --group billing --count 2 --filter paid"), "a\nb\n");
    assert_eq!(old.json("consume orders --group big --count 1 --sql amount>1")["body"], "a");
    assert!(old.run("consume orders --group all --count 3").contains("soon"));

    assert_eq!(old.json("topic describe orders")["retained"], 3);
    assert_eq!(old.json("topic hot-keys orders")["keys"][0]["key"], "ann");
    assert_eq!(old.json("find order-1")["messages"][0]["message"]["body"], "b");
    assert_eq!(old.json("find --topic orders --since 1h")["messages"][0]["message"]["body"], "a");

    let bench = old.json("bench --messages 200 --batch 10 --consumers 1 --message-groups 50");
    assert_eq!([&bench["messages"], &bench["end_to_end"]["messages"]], [200, 200]);
}

fn groups(old: &Operator) {
    old.run("group create spare --from earliest --retry-delays 1s,5s");
    old.run("group update spare --max-attempts 3");
    let spare = old.json("group describe spare");
    assert_eq!([&spare["max_attempts"], &spare["retry_delays_ms"][1]], [3, 5000]);
    assert!(old.run("group list").contains("spare"));
    old.run("group delete spare --yes");
    assert!(!old.run("group list").contains("spare"));

    let reset = "group reset all --topic orders";
    assert_eq!(old.json(&format!("{reset} --to earliest --dry-run"))["lag_after"], 3);
    old.run(&format!("{reset} --to earliest --yes"));
    assert_eq!(old.json("lag --group all")["lag"][0]["lag"], 3);
    old.run(&format!("{reset} --queue 0 --offset 2 --yes"));
    assert_eq!(old.json("lag --group all")["lag"][0]["lag"], 1);
}

fn parked_keys_and_dead_letters(old: &Operator) {
    old.run("topic create keys --queues 1");
    old.run("group create strict --max-attempts 1");
    old.send("keys --message-group ann", "first\nsecond\n");
    let consumer = sdk::consumer(&old.cluster.client(), "keys", "strict");
    let fail = |body| sdk::nack(&consumer, &sdk::receive(&consumer, body));
    fail("first");
    assert_eq!(old.json("clients --group strict")["clients"][0]["groups"], json!(["strict"]));
    assert_eq!(old.json("group parked strict")["keys"][0]["key"], "ann");
    assert_eq!(old.json("group keys strict --topic keys")["total"], 1);
    old.run("group release strict --topic keys --key ann");
    for body in ["first", "second"] {
        fail(body);
        old.run("group skip strict --topic keys --key ann --yes");
    }

    assert_eq!(old.json("dead-letter list strict")["dead_letters"][1]["offset"], 1);
    assert_eq!(old.json("dead-letter show strict")["dead_letters"][0]["body"], "first");
    assert_eq!(old.run("dead-letter export strict").lines().count(), 2);
    assert_eq!(old.json("dead-letter purge strict --offset 0 --yes")["removed"], 1);
    assert_eq!(old.json("dead-letter redrive strict --all")["removed"], 1);
    sdk::drain(&consumer, &["second"]);
}

fn transactions(old: &Operator) {
    old.run("topic create payments");
    let producer = old.cluster.client().producer("payments");
    let [paid, dropped] =
        ["paid", "dropped"].map(|body| block_on(producer.send_half(message(body))).unwrap());
    assert_eq!(old.json("transaction list payments")["transactions"][0]["id"], paid.id());
    old.run(&format!("transaction check payments {}", paid.id()));
    old.run(&format!("transaction commit payments {} --yes", paid.id()));
    old.run(&format!("transaction rollback payments {} --yes", dropped.id()));
    let contradiction = old.try_run(&format!("transaction commit payments {} --yes", dropped.id()));
    assert!(contradiction.stderr.contains("rolled back"), "{contradiction:?}");
    assert_eq!(old.run("consume payments --group billing --count 1"), "paid\n");
}

fn nodes(old: &mut Operator) {
    assert_eq!(old.run(&format!("health --http {}", old.cluster.http_address("b1"))), "ok\n");
    let group = old.cluster.wait_for_full_sync_set();
    let (first, slaves) = (old.cluster.master_of(&group), old.cluster.slaves_of(&group));
    assert_eq!(old.json("status")["replica_groups"][0]["master"], first);
    assert_eq!(old.json(&format!("handover --to {}", slaves[0]))["master"], slaves[0]);
    assert_eq!(old.json("elections").as_array().unwrap().last().unwrap()["master"], slaves[0]);

    old.run(&format!("add-controller 4 {}", old.cluster.address("c4")));
    assert_eq!(old.json("status")["controllers"][3]["votes"], true);
    assert_eq!(old.json("remove-controller 4 --yes")["removed"], true);

    // Only a broker that has left the sync set is left.
    old.cluster.wait_for_full_sync_set();
    old.cluster.kill(first);
    old.cluster.wait_until_out_of_sync(first);
    old.cluster.kill_nodes(&slaves);
    let release = old.cluster.set_binary(gimbal_binary());
    old.cluster.start_node(first);
    old.cluster.set_binary(release);
    for line in [
        format!("force-election --to {first} --accept-loss"),
        format!("remove-broker {} --yes", slaves[0]),
    ] {
        wait_for(&line, || {
            let output = old.try_run(&line);
            if output.status.success() { Ok(()) } else { Err(output.stderr) }
        });
    }
    let group = &old.json("status")["replica_groups"][0];
    assert_eq!(group["master"], first);
    assert_eq!(group["brokers"].as_array().unwrap().len(), 2);
}

/// Remembers the commands that it has run.
struct Operator {
    cluster: Cluster,
    lines: RefCell<BTreeSet<String>>,
}

impl Operator {
    #[track_caller]
    fn run(&self, line: &str) -> String {
        self.try_run(line).success()
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        self.run(&format!("{line} --json")).parse().unwrap()
    }

    #[track_caller]
    fn send(&self, arguments: &str, input: &str) -> Value {
        self.run_with(&format!("send {arguments} --json"), input).success().parse().unwrap()
    }

    fn try_run(&self, line: &str) -> Output {
        self.run_with(line, "")
    }

    fn run_with(&self, line: &str, input: &str) -> Output {
        self.lines.borrow_mut().insert(format!("{line} "));
        self.cluster.cli_with_input(&Vec::from_iter(line.split(' ')), input)
    }

    fn assert_ran_every_command(&self) {
        let mut commands = self.subcommands("");
        commands.retain(|command| !NOT_CLIENTS.contains(&command.trim()));
        assert!(commands.contains(&"status ".into()), "{commands:?}");
        while let Some(command) = commands.pop() {
            let has_run = self.lines.borrow().iter().any(|line| line.starts_with(&command));
            assert!(has_run, "`{command}` was not run");
            commands.extend(self.subcommands(&command));
        }
    }

    /// Each with the words of its parent, and a space at its end.
    fn subcommands(&self, parent: &str) -> Vec<String> {
        let help = self.cluster.run(&format!("{parent}--help"));
        let mut commands = Vec::new();
        for line in help.lines().skip_while(|line| *line != "Commands:").skip(1) {
            match line.split_whitespace().next() {
                Some("help") | None => break,
                Some(name) => commands.push(format!("{parent}{name} ")),
            }
        }
        commands
    }
}
