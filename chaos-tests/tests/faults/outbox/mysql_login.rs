use super::servers::{PASSWORD, Process};
use super::*;

/// MySQL checks a password against a cache, which a restart empties. Without TLS, the login that
/// fills it again needs RSA. The relay has a user of its own, so that nobody does that for it.
pub fn the_relay_logs_in_again_after_a_restart(server: &mut Server, cluster: &Cluster) {
    let stage = Stage::<sqlx::MySql>::new("restarted", server, cluster);
    block_on(stage.database.create_tables()).unwrap();
    stage.sql(&format!("CREATE USER relay IDENTIFIED BY '{PASSWORD}'"));
    stage.sql("GRANT SELECT, UPDATE, DELETE ON gimbal_outbox TO relay");
    let url = stage.url.replace("//app:", "//relay:");
    block_on(sqlx::MySqlConnection::connect(&url)).unwrap();

    let mut command = cluster.gimbal();
    command.args(["outbox", "relay", "--database", &url, "--server", &cluster.addresses()[0]]);
    let _relay = Process::start(command, cluster, server.file("restarted.log"));
    stage.sql(&stage.insertion("k", "before"));
    assert_eq!(stage.bodies(1), ["before"]);
    stage.wait_for_backlog(0, 0, 0);

    server.kill();
    server.wait_until_up();
    stage.sql(&stage.insertion("k", "after"));
    assert_eq!(stage.bodies(1), ["after"]);
}
