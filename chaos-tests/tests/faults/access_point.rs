//! Behind a load balancer the brokers' own addresses lead nowhere, so the SDK must not learn them.

use std::time::Duration;

use gimbal_chaos_tests::{Cluster, block_on, wait_for};
use gimbal_client::Client;

#[test]
fn the_sdk_keeps_to_an_echoed_access_point() {
    for (flag, finds_the_others) in
        [("--echo-access-point=false", true), ("--echo-access-point", false)]
    {
        let mut cluster = Cluster::start_with(&[flag]);
        let builder = Client::builder([cluster.address("b1")]).with_timeout(Duration::from_secs(2));
        let client = block_on(builder.connect()).unwrap();
        let ask = || block_on(client.status()).map_err(|error| error.to_string());
        wait_for("an answer", ask);

        cluster.kill("b1");
        cluster.wait_until_out_of_sync("b1");
        if !finds_the_others {
            assert!(ask().is_err(), "it has left its access point");
            cluster.start_node("b1");
        }
        wait_for("an answer", ask);
    }
}
