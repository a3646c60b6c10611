//! A client still reaches a broker that has lost the rest of the cluster.

use gimbal_chaos_tests::{Cluster, PATIENCE, Rig, block_on};
use gimbal_client::{Client, Message, TopicOptions};

#[test]
fn the_sdk_leaves_a_partitioned_master_before_that_refuses_all_clients() {
    let mut cluster = Cluster::start_on(Rig { proxies: true, ..Rig::default() }, &[]);
    let master = cluster.wait_for_master();
    let builder = Client::builder([cluster.address(master)]).with_timeout(PATIENCE);
    let client = block_on(builder.connect()).unwrap();
    block_on(client.create_topic("t", TopicOptions::default())).unwrap();
    block_on(client.status()).unwrap();
    let known = cluster.log(master).len();

    cluster.isolate(master);
    block_on(client.producer("t").send(Message::new("moved"))).unwrap();
    assert!(!cluster.log(master)[known..].contains("refusing clients"), "the client stayed");
}
