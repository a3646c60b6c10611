//! Each row of the runbook's table of disasters, in its order and in a wrong one.

mod runbook;

use gimbal_chaos_tests::{BROKERS, CONTROLLERS, Cluster, PATIENCE, block_on, wait_for};
use gimbal_client::{Client, ErrorKind, Message, Start};
use serde_json::json;
use tempfile::TempDir;

use self::runbook::{Disaster, OLD_SECRET};
use crate::support::copy_folder;

const ORDERS: &str = "first\nsecond\n";

/// For each row: what happens, a wrong order of its steps, and how it must end.
macro_rules! rows {
    ($($name:ident: $row:expr, $strike:expr, $wrong_order:expr, $check:expr;)+) => {
        const ROWS: &[&str] = &[$($row),+];
        $(mod $name {
            use super::*;

            #[test]
            fn in_order() {
                live_through($row, $strike(), Disaster::follow_in_order, $check);
            }

            #[test]
            fn in_a_wrong_order() {
                live_through($row, $strike(), $wrong_order, $check);
            }
        })+
    };
}

const MOST_MACHINES: &str = "Most machines: a majority of the controllers, and some brokers";

rows! {
    one_machine: "One machine of three, or one disk",
        || after_losing(&["c1", "b1"]), |it| it.follow(&[2, 1]), has_every_node;
    power: "Power, but no disk",
        after_a_power_cut, |it| it.follow(&[2, 1]), has_every_node;
    most_machines: MOST_MACHINES,
        || after_losing(&["c1", "b1", "c2", "b2"]), found_an_empty_cluster_first, has_the_orders;
    every_machine: "Every machine",
        after_losing_everything, start_the_empty_brokers_first, has_the_orders;
    a_site: "A site, with an [observer](elections.md#observers) elsewhere",
        after_losing_a_site, elect_the_observer_first, has_the_orders;
    most_controllers: "A majority of the controllers, and no broker",
        || after_losing(&["c1", "c2"]), recover_beside_the_old_controller, has_the_orders;
    old_controllers: "The controllers' newest data, as when they were put back from a copy",
        after_putting_back_the_controllers, recover_on_the_old_copy, has_the_later_topic;
    most_brokers: "All of a replica group's brokers but one, and no controller",
        after_losing_the_sync_set, elect_before_the_others_start, has_the_orders;
    one_group: "Every broker of one replica group, and no controller",
        after_losing_one_group, start_the_group_empty_first, has_only_that_group_gone_back;
    a_topic: "A topic, deleted by mistake",
        after_deleting_a_topic, |it| it.follow(&[1, 3, 2, 4, 5]), has_the_orders_beside;
    a_secret: "A key's secret, which has leaked",
        after_a_leak, move_the_clients_first, takes_only_the_new_secret;
}

#[test]
fn the_table_has_no_other_row() {
    assert_eq!(Vec::from_iter(runbook::rows().into_iter().map(|(lost, _)| lost)), ROWS);
}

#[test]
fn empty_brokers_found_nothing_while_a_survivor_waits() {
    let order = |it: &mut Disaster| {
        it.follow(&[1, 2]);
        it.expect_refusal(4, "controller 3 has the lost cluster's directory");
        it.follow(&[3]);
        wait_until_told(&it.cluster, "b3", "this broker waits");
        it.follow(&[5]);
        wait_for("the group to wait", || {
            let text = it.cluster.cli_through(&["b1"], &["status"], "").stdout;
            let words = ["waits for `gimbal recover`", "Alert: broker b3", "\nb2 "];
            if words.iter().all(|it| text.contains(it)) { Ok(()) } else { Err(text) }
        });
        it.follow(&[4]);
    };
    live_through(MOST_MACHINES, after_losing(&["c1", "b1", "c2", "b2"]), order, has_the_orders);
}

#[test]
fn survivors_that_come_after_the_recovery_wait_and_lose_nothing() {
    let mut cluster = Cluster::start();
    cluster.run("topic create orders --queues 1");
    cluster.wait_for_identical_logs();
    cluster.terminate("b3");
    cluster.wait_until_out_of_sync("b3");
    cluster.run("topic create later --queues 1");
    ["orders", "later"].iter().for_each(|topic| send(&cluster, topic, ORDERS));
    cluster.kill_nodes(&["b1", "b2"]);
    let mut it = Disaster::new(cluster);
    it.lose(&CONTROLLERS);
    it.turn_to(MOST_MACHINES);
    it.follow(&[2]);
    it.cluster.start_node("b3");

    let controllers = CONTROLLERS.map(|node| it.cluster.address(node)).join(",");
    wait_for("b3 to name the others", || {
        let alone = ["recover", "--controllers", &controllers, "--brokers", "b3", "--yes"];
        let output = it.cluster.cli(&alone);
        assert!(!output.status.success(), "{output:?}");
        if output.stderr.contains("b1, b2 are absent") { Ok(()) } else { Err(output.stderr) }
    });
    it.follow(&[4]);
    wait_until_told(&it.cluster, "b3", "now master");

    it.cluster.start_nodes(&["b1", "b2"]);
    wait_for("status to name the survivors", || {
        let text = it.cluster.cli_through(&["b3"], &["status"], "").stdout;
        let named = text.matches("messages that the recovered one lacks").count();
        if named == 2 { Ok(()) } else { Err(text) }
    });
    it.expect_refusal(4, "add --set-aside");
    it.follow_with(4, "--set-aside");
    has_the_orders(&mut it);
    assert_eq!(read_all(&it.cluster, "later"), ORDERS);
}

/// b3 has left the sync set, and is now the only one that runs.
fn with_b3_behind(before_the_kill: fn(&Cluster)) -> Cluster {
    let mut cluster = Cluster::start();
    cluster.run("topic create orders --queues 1");
    send(&cluster, "orders", ORDERS);
    cluster.wait_for_identical_logs();
    cluster.terminate("b3");
    cluster.wait_until_out_of_sync("b3");
    before_the_kill(&cluster);
    cluster.kill_nodes(&["b1", "b2"]);
    cluster.start_node("b3");
    cluster
}

fn force(cluster: &Cluster, broker: &str) {
    wait_for("a forced election", || {
        let forced = ["force-election", "--to", broker, "--accept-loss"];
        let output = cluster.cli_through(&[broker], &forced, "");
        if output.status.success() { Ok(()) } else { Err(output.stderr) }
    });
}

#[test]
fn brokers_that_have_more_than_a_forced_master_are_named_and_can_be_elected_instead() {
    let mut cluster = with_b3_behind(|cluster| {
        send(cluster, "orders", "late\n");
        std::thread::sleep(std::time::Duration::from_secs(1));
    });
    force(&cluster, "b3");
    cluster.start_nodes(&["b1", "b2"]);
    wait_for("status to name them", || {
        let text = cluster.cli_through(&["b3"], &["status"], "").stdout;
        let advice = ["b1", "b2"].map(|id| format!("`gimbal force-election --to {id}`"));
        if advice.iter().all(|it| text.contains(it)) { Ok(()) } else { Err(text) }
    });
    force(&cluster, "b1");
    cluster.kill("b3");
    cluster.wipe("b3");
    cluster.start_node("b3");
    cluster.wait_for_full_sync_set();
    assert_eq!(read_all(&cluster, "orders"), format!("{ORDERS}late\n"));
    assert_eq!(cluster.json_of("status")["waiting_brokers"], json!([]));
}

#[test]
fn sends_of_the_last_moment_before_a_forced_election_are_saved() {
    let mut cluster = with_b3_behind(|_| {});
    // The commit point as a kill leaves it when it comes at once.
    let marks = ["b1", "b2"].map(|node| cluster.data_dir(node).join("checkpoint"));
    let earlier = marks.clone().map(|path| std::fs::read(path).unwrap());
    cluster.terminate("b3");
    cluster.start_nodes(&["b1", "b2"]);
    cluster.wait_for_master();
    send(&cluster, "orders", "late\n");
    cluster.kill_nodes(&["b1", "b2"]);
    marks.iter().zip(earlier).for_each(|(path, bytes)| std::fs::write(path, bytes).unwrap());
    cluster.start_node("b3");
    force(&cluster, "b3");
    cluster.start_node("b1");
    wait_until_told(&cluster, "b1", "saved in discarded/");
}

#[test]
fn an_empty_broker_is_not_forced_beside_one_that_has_a_log() {
    let mut it = after_losing_the_sync_set();
    it.cluster.start_node("b1");
    wait_for("the refusal", || {
        let status = it.cluster.cli_through(&["b1"], &["status"], "").stdout;
        if status.contains("empty") && status.matches("down").count() == 1 {
            Ok(())
        } else {
            Err(status)
        }
    });
    let forced = ["force-election", "--to", "b1", "--accept-loss", "--start-empty"];
    let output = it.cluster.cli_through(&["b1"], &forced, "");
    assert!(output.stderr.contains("elect that with --to b3"), "{output:?}");
}

#[test]
fn a_running_group_does_not_make_way_for_a_restored_broker_that_has_stopped() {
    let mut it = with_orders(Cluster::start());
    it.back_up("b2");
    it.lose(&["b2"]);
    it.turn_to("Every broker of one replica group, and no controller");
    it.follow(&[1, 2]);
    it.expect_refusal(4, "add --set-aside");
    it.cluster.terminate("b2");
    let controllers = CONTROLLERS.map(|node| it.cluster.address(node)).join(",");
    let late = format!("recover --controllers {controllers} --brokers b2 --yes --set-aside");
    let output = it.cluster.cli(&Vec::from_iter(late.split(' ')));
    assert!(!output.status.success(), "{output:?}");
    assert_eq!(read_all(&it.cluster, "orders"), ORDERS);
}

fn live_through(row: &str, mut it: Disaster, order: fn(&mut Disaster), check: fn(&mut Disaster)) {
    it.turn_to(row);
    order(&mut it);
    it.assert_every_step_was_taken();
    check(&mut it);
    it.cluster.assert_no_crash();
}

fn with_orders(cluster: Cluster) -> Disaster {
    cluster.run("topic create orders --queues 1");
    send(&cluster, "orders", ORDERS);
    Disaster::new(cluster)
}

fn send(cluster: &Cluster, topic: &str, lines: &str) {
    cluster.cli_with_input(&["send", topic], lines).success();
}

fn send_in_order(client: &Client, body: &'static str) {
    let message = Message::new(body).with_message_group("customer");
    block_on(async { client.producer("later").send(message).await }).unwrap();
}

/// All that the topic holds, which a last message shows.
fn read_all(cluster: &Cluster, topic: &str) -> String {
    let client = cluster.client();
    let consumer = client.simple_consumer(topic, "audit").with_start(Start::Earliest);
    block_on(async { client.producer(topic).send(Message::new("end")).await }).unwrap();
    let mut read = String::new();
    while !read.ends_with("end\n") {
        for delivery in block_on(consumer.receive(10, PATIENCE)).unwrap() {
            read += &format!("{}\n", String::from_utf8_lossy(delivery.message().body()));
        }
    }
    read.replace("end\n", "")
}

fn wait_until_told(cluster: &Cluster, node: &str, words: &str) {
    wait_for(words, || if cluster.log(node).contains(words) { Ok(()) } else { Err(node.into()) });
}

fn after_losing(nodes: &[&'static str]) -> Disaster {
    let mut it = with_orders(Cluster::start());
    it.lose(nodes);
    it
}

fn after_a_power_cut() -> Disaster {
    let mut it = with_orders(Cluster::start());
    it.lost = [CONTROLLERS, BROKERS].concat();
    it.cluster.kill_nodes(&it.lost);
    it
}

fn after_losing_everything() -> Disaster {
    let mut it = with_orders(Cluster::start());
    it.back_up("b2");
    it.lose(&[CONTROLLERS, BROKERS].concat());
    it
}

fn after_losing_a_site() -> Disaster {
    let mut it = with_orders(Cluster::start());
    it.cluster.add_broker("far", "g1", &["--observer"]);
    it.cluster.wait_for_identical_logs();
    it.lose(&[CONTROLLERS, BROKERS].concat());
    it.broker = "far";
    it
}

fn after_putting_back_the_controllers() -> Disaster {
    let mut it = with_orders(Cluster::start());
    let (cluster, files) = (&mut it.cluster, it.files.path());
    cluster.kill_nodes(&CONTROLLERS);
    CONTROLLERS.iter().for_each(|node| copy_folder(&cluster.data_dir(node), &files.join(node)));
    cluster.start_nodes(&CONTROLLERS);
    // The copy has b3 in the sync set, and b3 knows of nothing newer.
    cluster.wait_for_identical_logs();
    cluster.terminate("b3");
    cluster.wait_until_out_of_sync("b3");
    cluster.run("topic create later --queues 1");
    send(cluster, "later", ORDERS);
    ["b1", "b2"].iter().for_each(|node| _ = cluster.terminate(node));
    cluster.kill_nodes(&CONTROLLERS);
    for node in CONTROLLERS {
        cluster.wipe(node);
        copy_folder(&files.join(node), &cluster.data_dir(node));
    }
    cluster.start_nodes(&[&CONTROLLERS[..], &["b1", "b2"]].concat());
    ["b1", "b2"].iter().for_each(|node| wait_until_told(cluster, node, "an old copy"));
    cluster.start_node("b3");
    wait_for("the election to wait", || {
        let text = cluster.cli_through(&["b3"], &["status"], "").stdout;
        if text.contains("knows more than they do") { Ok(()) } else { Err(text) }
    });
    it
}

/// The one that is left had fallen out of it, so no election is safe.
fn after_losing_the_sync_set() -> Disaster {
    let mut it = with_orders(Cluster::start());
    it.cluster.kill("b3");
    it.cluster.wait_until_out_of_sync("b3");
    it.lose(&["b1", "b2"]);
    it.cluster.start_node("b3");
    it.broker = "b3";
    it
}

fn after_losing_one_group() -> Disaster {
    let mut cluster = Cluster::start();
    cluster.add_replica_group("g2", &["b4", "b5"], &[]);
    for topic in ["orders", "deleted", "replaced"] {
        cluster.run(&format!("topic create {topic} --queues 1 --replica-groups g2"));
        send(&cluster, topic, ORDERS);
    }
    cluster.run("topic create spread --queues 1 --spread");
    for group in ["retired", "remade"] {
        cluster.run(&format!("group create {group}"));
        cluster.run(&format!("consume orders --group {group} --count 2"));
    }
    let mut it = Disaster::new(cluster);
    it.back_up("b5");

    let cluster = &it.cluster;
    for command in [
        "topic delete deleted --yes",
        "topic delete replaced --yes",
        "group delete retired --yes",
        "group delete remade --yes",
        "group create remade",
        "topic create replaced --queues 1 --replica-groups g2",
        "topic create later --queues 1 --replica-groups g2",
        "topic create elsewhere --queues 1 --replica-groups g1",
    ] {
        cluster.run(command);
    }
    send(cluster, "orders", "after the backup\n");
    send(cluster, "elsewhere", ORDERS);
    let client = cluster.client();
    send_in_order(&client, "lost");
    let consumer = client.simple_consumer("later", "shop");
    let delivery = block_on(consumer.receive(1, PATIENCE)).unwrap().remove(0);
    it.application = Some((client, delivery));
    it.lose(&["b4", "b5"]);
    it
}

fn after_deleting_a_topic() -> Disaster {
    let mut it = with_orders(Cluster::start());
    it.back_up("b2");
    it.cluster.run("topic delete orders --yes");
    it.plan_second_cluster();
    it
}

fn after_a_leak() -> Disaster {
    let files = TempDir::new().unwrap();
    runbook::write_keys(&files, &[OLD_SECRET]);
    let mut variables = runbook::signing(OLD_SECRET);
    variables.push(("GIMBAL_ACCESS_KEYS", files.path().join("keys.toml").display().to_string()));
    let mut it = with_orders(Cluster::standalone_in(&variables));
    it.files = files;
    it
}

fn found_an_empty_cluster_first(it: &mut Disaster) {
    it.cluster.kill("b3");
    it.stopped.push("b3");
    it.follow(&[5, 2, 3]);
    it.cluster.wait_for_group("an empty cluster", |group| group.in_sync == ["b1", "b2"]);
    it.expect_refusal(4, "start the brokers that still have their data");
    it.cluster.run("topic create orders");
    send(&it.cluster, "orders", "meanwhile\n");

    it.follow(&[1]);
    it.expect_refusal(4, "may hold messages of orders");
    let status = it.cluster.cli_through(&["b1"], &["status", "--json"], "").success();
    let status: serde_json::Value = status.parse().unwrap();
    let waiting = json!({
        "id": "b3", "replica_group": "g1", "reason": "its log is of another cluster",
        "next_step": "see `gimbal recover`",
    });
    assert_eq!(status["waiting_brokers"], json!([waiting]));
    it.follow_with(4, "--set-aside");
    it.cluster.wait_for_full_sync_set();
    let kept = it.cluster.data_dir("b1").join("set-aside/1");
    let dump = it.cluster.run(&format!("inspect {} --dump", kept.display()));
    assert!(dump.contains("bWVhbndoaWxl"), "no \"meanwhile\" in Base64: {dump}");
}

fn start_the_empty_brokers_first(it: &mut Disaster) {
    it.follow(&[3, 5]);
    it.cluster.wait_for_group("an empty cluster", |group| group.in_sync == ["b1", "b3"]);
    it.follow(&[1, 2, 4]);
}

fn elect_the_observer_first(it: &mut Disaster) {
    it.follow(&[1]);
    wait_until_told(&it.cluster, "far", "this broker waits");
    it.follow(&[4]);
    it.expect_refusal(3, "\"far\"");
    it.follow(&[2, 3]);
}

fn recover_beside_the_old_controller(it: &mut Disaster) {
    it.follow(&[1]);
    it.expect_refusal(3, "stop it, and start it on an empty directory");
    it.follow(&[2, 3]);
}

fn recover_on_the_old_copy(it: &mut Disaster) {
    it.expect_refusal(3, "start every controller on an empty directory");
    it.follow(&[2, 1, 3]);
}

fn has_the_later_topic(it: &mut Disaster) {
    has_the_orders(it);
    assert_eq!(read_all(&it.cluster, "later"), ORDERS);
}

fn elect_before_the_others_start(it: &mut Disaster) {
    it.follow(&[2, 1]);
}

fn start_the_group_empty_first(it: &mut Disaster) {
    it.follow(&[3]);
    wait_for("the empty broker", || {
        let dry_run = it.cluster.cli(&["force-election", "--to", "b4"]).stderr;
        if dry_run.contains("b4 has no log") { Ok(()) } else { Err(dry_run) }
    });
    assert!(!it.cluster.cli(&["force-election", "--to", "b4", "--accept-loss"]).status.success());
    it.cluster.run("force-election --to b4 --accept-loss --start-empty");
    wait_until_told(&it.cluster, "b4", "now master");
    it.follow(&[1, 2]);
    it.expect_refusal(4, "add --set-aside");
    it.follow_with(4, "--set-aside");
}

fn move_the_clients_first(it: &mut Disaster) {
    it.follow(&[2]);
    assert!(!it.cluster.cli(&["status"]).status.success());
    it.follow(&[1, 3]);
}

fn has_the_orders(it: &mut Disaster) {
    it.cluster.wait_for_group("every broker to be in sync", |group| {
        BROKERS.iter().all(|broker| group.in_sync.iter().any(|member| member == broker))
    });
    assert_eq!(read_all(&it.cluster, "orders"), ORDERS);
    assert_eq!(it.cluster.json_of("status")["waiting_brokers"], json!([]));
}

fn has_every_node(it: &mut Disaster) {
    has_the_orders(it);
    wait_for("every controller to vote", || {
        let controllers = it.cluster.json_of("status")["controllers"].take();
        let is_back = |it: &&serde_json::Value| it["live"] == true && it["votes"] == true;
        let back = controllers.as_array().unwrap().iter().filter(is_back).count();
        if back == CONTROLLERS.len() { Ok(()) } else { Err(controllers.to_string()) }
    });
}

fn has_only_that_group_gone_back(it: &mut Disaster) {
    let restored = it.cluster.wait_for_full_sync_set_of("g2");
    assert_eq!(restored.master.as_deref(), Some("b5"));
    let cluster = &it.cluster;
    // The next message takes the place of the lost one, whose handle must not settle it.
    let (client, lost) = it.application.take().unwrap();
    send_in_order(&client, "new");
    let consumer = client.simple_consumer("later", "shop").with_invisible_time(PATIENCE);
    assert_eq!(block_on(consumer.receive(1, PATIENCE)).unwrap()[0].offset(), lost.offset());
    _ = block_on(consumer.ack(&[lost]));
    let found = cluster.json_of("find customer --topic later");
    assert_eq!(found["messages"][0]["groups"][0]["stage"], "in-flight", "{found}");

    for (topic, held) in [
        ("orders", ORDERS),
        ("elsewhere", ORDERS),
        ("replaced", ""),
        ("later", "new\n"),
        ("spread", ""),
    ] {
        assert_eq!(read_all(cluster, topic), held, "{topic}");
    }
    let sent = block_on(async { client.producer("deleted").send(Message::new("x")).await });
    assert_eq!(sent.unwrap_err().kind(), ErrorKind::NotFound);
    assert!(!cluster.run("group list").contains("retired"));
    let remade = cluster.run("consume orders --group remade --from earliest --count 1");
    assert_eq!(remade, "first\n");
    assert!(!cluster.log("b1").contains("set aside"));
}

fn has_the_orders_beside(it: &mut Disaster) {
    let server = &it.second_cluster.as_ref().unwrap().server;
    let read = format!("consume orders --group audit --from earliest --count 2 --server {server}");
    assert_eq!(it.cluster.run(&read), ORDERS);
    assert_eq!(it.cluster.json_of("status")["waiting_brokers"], json!([]));
    assert!(!it.cluster.run("topic list").contains("orders"));
}

fn takes_only_the_new_secret(it: &mut Disaster) {
    let is_admitted = |it: &Disaster| it.cluster.cli(&["status"]).status.success();
    wait_for("the new secret", || if is_admitted(it) { Ok(()) } else { Err("refused".into()) });
    assert_eq!(it.cluster.run("consume orders --group audit --count 2"), ORDERS);
    it.sign_with(OLD_SECRET);
    wait_for("the old secret", || if is_admitted(it) { Err("admitted".into()) } else { Ok(()) });
}
