//! Every kind of state that lasts, as the release writes it and as its successor must find it.
//!
//! Each kind is made by `create`. Its `assert_usable` uses it up, with the handles from before.

mod backlogs;
pub mod classic;
mod dead_letters;
mod expired;
mod keys;
mod leases;
mod listings;
mod timers;
mod transactions;

use std::path::Path;
use std::time::Duration;

use gimbal_chaos_tests::Cluster;
use gimbal_client::Client;

use self::backlogs::Backlogs;
use self::classic::Classic;
use self::expired::Expired;
use self::keys::Keys;
use self::leases::Leases;
use self::listings::Listings;
use self::timers::Timers;
use self::transactions::Transactions;
use super::{release, replicas};

pub struct State {
    release: &'static Path,
    client: Client,
    expired: Expired,
    backlogs: Backlogs,
    keys: Keys,
    leases: Leases,
    timers: Timers,
    transactions: Transactions,
    classic: Classic,
    listings: Listings,
}

/// What the cluster must be started with. Its log expires soon, and so do a transaction's checks.
pub fn first_settings() -> Vec<(&'static str, String)> {
    vec![
        ("GIMBAL_SEGMENT_SIZE", "64KiB".into()),
        ("GIMBAL_RETENTION_SIZE", "4MiB".into()),
        ("GIMBAL_TRANSACTION_FIRST_CHECK", "100ms".into()),
        ("GIMBAL_TRANSACTION_CHECK_INTERVAL", "100ms".into()),
        ("GIMBAL_TRANSACTION_MAX_CHECKS", "1".into()),
    ]
}

/// Under these nothing more expires.
fn later_settings(check_interval: Duration) -> Vec<(&'static str, String)> {
    vec![
        ("GIMBAL_SEGMENT_SIZE", "64KiB".into()),
        ("GIMBAL_TRANSACTION_FIRST_CHECK", "100ms".into()),
        ("GIMBAL_TRANSACTION_CHECK_INTERVAL", format!("{}s", check_interval.as_secs())),
    ]
}

impl State {
    pub fn create(cluster: &mut Cluster, release: &'static Path, check_interval: Duration) -> Self {
        cluster.run(&format!("topic create {} --spread", replicas::FILLER));
        let client = cluster.client();
        let expired = Expired::create(cluster, &client);

        let brokers = cluster.brokers();
        cluster.terminate_nodes(&brokers);
        cluster.set_variables(&later_settings(check_interval));
        cluster.start_nodes(&brokers);
        replicas::wait_until_in_sync(cluster);

        // Some kinds end up in a snapshot, and the others are spread over the log after it.
        let backlogs = Backlogs::create(cluster, &client);
        let keys = Keys::create(cluster, &client);
        dead_letters::create(cluster, &client);
        let timers = Timers::create(cluster, &client);
        if brokers.len() > 1 {
            cluster.run("handover --replica-group g1");
            replicas::wait_until_in_sync(cluster);
        }
        replicas::take_snapshots(cluster, 1);
        let leases = Leases::create(cluster, &client);
        let transactions = Transactions::create(cluster, &client);
        let classic = Classic::create(cluster);

        let listings = Listings::take(cluster);
        Self {
            release,
            client,
            expired,
            backlogs,
            keys,
            leases,
            timers,
            transactions,
            classic,
            listings,
        }
    }

    /// The release's command line shows what it showed before, except that a lease or a retry may
    /// end up to `delay` later.
    #[track_caller]
    pub fn assert_unchanged(&self, cluster: &mut Cluster, delay: Duration) {
        release::with(self.release, cluster, |cluster| self.listings.assert_same(cluster, delay));
    }

    pub fn assert_usable(self, cluster: &Cluster) {
        let client = &self.client;
        self.expired.assert_usable(client);
        self.backlogs.assert_usable(cluster, client);
        self.keys.assert_usable(cluster);
        dead_letters::assert_usable(cluster, client);
        self.timers.assert_usable(client);
        self.leases.assert_usable(client);
        self.transactions.assert_usable(client);
        self.classic.assert_usable(cluster);
    }
}
