//! PostgreSQL behind PgBouncer in transaction mode, where each transaction may get another session.

use std::fs;
use std::process::Command;

use gimbal_outbox::Inbox;
use rustix::process::Signal;

use super::servers::{Process, find};
use super::*;

const PAYMENTS: i64 = 2000;
const PAY: &str = "WITH paid AS (INSERT INTO payments DEFAULT VALUES RETURNING id) \
    INSERT INTO gimbal_outbox (topic, body) SELECT 'payments', id::text::bytea FROM paid";

#[test]
fn the_suite_passes() {
    suite::<sqlx::Postgres>(|cluster| Server::start_pooled(cluster, ""));
}

#[test]
fn the_relay_runs_no_statement_of_the_application() {
    let Some(pgbench) = find("pgbench", "PostgreSQL") else { return };
    let mut cluster = Cluster::standalone(&[]);
    let settings = "default_pool_size = 3\nignore_startup_parameters = extra_float_digits";
    let Some(server) = Server::start_pooled(&mut cluster, settings) else { return };
    let stage = Stage::<sqlx::Postgres>::new("payments", &server, &cluster);
    stage.sql(Dialect::Postgres.schema());
    stage.sql("CREATE TABLE payments (id bigint GENERATED ALWAYS AS IDENTITY)");

    // PgBouncer sends a SET to a session whose settings differ, which drops its unnamed statement.
    let url = format!("{}?application_name=shop", stage.url);
    let mut relays = [0, 1].map(|number| {
        let mut relay = cluster.gimbal();
        relay.args(["outbox", "relay", "--interval=1ms", "--keep=50ms", "--database", &url]);
        relay.args(["--server", &cluster.addresses()[0]]);
        Process::start(relay, &cluster, server.file(&format!("relay{number}.log")))
    });
    fs::write(server.file("pay.sql"), PAY).unwrap();
    let mut command = Command::new(pgbench);
    command.args(["--no-vacuum", "--protocol=extended", "--client=4", "--rate=1000"]);
    command.arg(format!("--transactions={}", PAYMENTS / 4));
    command.arg("--file").arg(server.file("pay.sql")).arg(&url);
    command.envs([("PGTZ", "UTC"), ("PGCLIENTENCODING", "UTF8"), ("PGDATESTYLE", "ISO, MDY")]);
    let mut application = Process::start(command, &cluster, server.file("pgbench.log"));

    let mut commands = Vec::new();
    let status = wait_for("the payments", || {
        for word in ["init", "status", "retry"] {
            commands.push(cluster.cli(&["outbox", word, "--database", &url]));
        }
        application.exit().ok_or("they go on".into())
    });
    assert!(status.success(), "{}", application.log());
    assert_eq!(stage.sql("SELECT COUNT(*) FROM payments"), [PAYMENTS]);
    commands.into_iter().for_each(|output| drop(output.success()));

    wait_for("every row to be sent and pruned", || {
        match stage.sql("SELECT COUNT(*) FROM gimbal_outbox")[0] {
            0 => Ok(()),
            left => Err(format!("{left} are left")),
        }
    });
    assert_eq!(stage.published(), PAYMENTS as u64);
    for relay in &mut relays {
        assert!(relay.signal(Signal::TERM).success());
        let log = relay.log();
        assert!(!log.contains("ERROR") && !log.contains("WARN"), "{log}");
    }
}

/// The pool has one session, so the application gets whatever the outbox has left in it.
#[test]
fn no_setting_is_left_in_a_session() {
    let mut cluster = Cluster::standalone(&[]);
    let settings = "default_pool_size = 1\nignore_startup_parameters = extra_float_digits, options";
    let Some(server) = Server::start_pooled(&mut cluster, settings) else { return };
    let stage = Stage::<sqlx::Postgres>::new("settings", &server, &cluster);
    let changed_settings = "SELECT COUNT(*) FROM pg_settings WHERE source = 'session' \
        AND name NOT IN ('DateStyle', 'TimeZone', 'client_encoding', 'application_name')";
    stage.sql(include_str!("version-0.1/postgres.sql"));
    cluster.cli(&["outbox", "init", "--database", &stage.url]).success();
    assert_eq!(stage.sql(changed_settings), [0]);

    // This PgBouncer drops the startup parameter `options`.
    stage.sql("CREATE SCHEMA pay");
    let url = format!("{}?options=-csearch_path%3Dpay", stage.url);
    cluster.cli(&["outbox", "init", "--database", &url]).success();
    assert_eq!(stage.sql("SELECT COUNT(*) FROM pay.gimbal_outbox"), [0]);
    assert_eq!(stage.sql(changed_settings), [0]);

    // The column can be added only once the handler has given the session back.
    stage.sql("ALTER TABLE gimbal_inbox DROP COLUMN topics");
    let (inbox, mut transaction) = (Inbox::new(stage.pool.clone(), "stock"), stage.begin());
    assert!(block_on(inbox.is_new(&mut transaction, &Message::new("x").with_id("a"))).unwrap());
    block_on(transaction.commit()).unwrap();
    wait_for("the column", || {
        stage.try_sql("SELECT COUNT(topics) FROM gimbal_inbox").map_err(|error| error.to_string())
    });
}
