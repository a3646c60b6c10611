use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;

use gimbal_client::{ErrorKind, GroupOptions, Search};

use super::*;

#[test]
fn a_topic_that_is_deleted_under_traffic_comes_back_empty() {
    let (mut cluster, client) = two_groups();
    let (stopped, acked) = (AtomicBool::new(false), AtomicUsize::new(0));
    let traffic = |client: Client| {
        let (producer, billing) = (client.producer(TOPIC), consumer(&client, TOPIC, GROUP));
        while !stopped.load(Ordering::Relaxed) {
            let turn = block_on(async {
                producer.send_batch(vec![Message::new("busy"); 4]).await?;
                let deliveries = billing.receive(32, WAIT).await?;
                let refused = billing.ack(&deliveries).await?;
                acked.fetch_add(deliveries.len() - refused.len(), Ordering::Relaxed);
                Ok::<_, gimbal_client::Error>(())
            });
            // A call may find one part gone, and the other not yet.
            if let Err(error) = turn {
                use ErrorKind::{NotFound, OutcomeUnknown};
                assert!(matches!(error.kind(), NotFound | OutcomeUnknown), "{error}");
            }
            thread::sleep(Duration::from_millis(5));
        }
        block_on(client.close()).unwrap();
    };
    let wait_for_traffic = || {
        let before = acked.load(Ordering::Relaxed);
        let flows = || acked.load(Ordering::Relaxed) > before + 40;
        wait_for("traffic", || flows().then_some(()).ok_or("none".into()));
    };
    let old = batch("old", 10);
    thread::scope(|scope| {
        let _stop = Stop(&stopped);
        for broker in ["b2", "b4"] {
            let client = cluster.client_of(broker, LEASE);
            scope.spawn(|| traffic(client));
        }
        for placement in [&["g2"][..], &["g2", "g1"], &["g1", "g2"]] {
            wait_for_traffic();
            // The same ids each time: the topic before must not make them seem repeats.
            block_on(client.producer(TOPIC).send_batch(old.clone())).unwrap();
            assert_eq!(block_on(client.find(Search::term("old-3"))).unwrap().messages.len(), 1);

            block_on(client.delete_topic(TOPIC)).unwrap();
            block_on(client.delete_topic(TOPIC)).unwrap();
            let gone = block_on(client.describe_topic(TOPIC)).unwrap_err();
            assert_eq!(gone.kind(), ErrorKind::NotFound);
            let options = TopicOptions::default().with_replica_groups(placement.iter().copied());
            block_on(client.create_topic(TOPIC, options)).unwrap();
            assert!(block_on(client.find(Search::term("old-3"))).unwrap().messages.is_empty());
        }
        wait_for_traffic();
        assert_eq!(block_on(client.delete_group(GROUP)).unwrap_err().kind(), ErrorKind::InUse);
    });

    // Only the logs know this group, and the controllers too know the other.
    block_on(client.update_group("stock", GroupOptions::default().with_max_attempts(2))).unwrap();
    assert_eq!(block_on(client.describe_group("stock")).unwrap().group.max_attempts, 2);
    for group in [GROUP, "stock", GROUP] {
        block_on(client.delete_group(group)).unwrap();
    }
    assert!(block_on(client.groups()).unwrap().is_empty());
    assert!(block_on(client.lag()).unwrap().subscriptions.is_empty());

    // An empty replica group goes with its last broker, and another may take its name.
    block_on(client.delete_topic(TOPIC)).unwrap();
    cluster.kill("b4");
    wait_for("b4's removal", || block_on(client.remove_broker("b4")).map_err(|it| it.to_string()));
    cluster.retire("b4");
    assert!(block_on(client.lag()).unwrap().missing.is_empty());
    cluster.add_replica_group("g2", &["b5"], &["--min-in-sync=1"]);
    block_on(client.create_topic(TOPIC, over_both())).unwrap();
    block_on(client.producer(TOPIC).send_batch(old)).unwrap();
    assert_eq!(block_on(client.describe_topic(TOPIC)).unwrap().published, 10);
}

/// Also when the test fails, which would otherwise wait for the traffic.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
