//! Official RocketMQ clients, unmodified and with default settings, against real clusters.
//!
//! A scenario is written once, and runs in every language through that language's driver.

mod bad_input;
mod driver;
mod failover;
mod flows;
mod language;
mod port;
mod raw;
mod refusals;
mod schema;

use gimbal_chaos_tests::Cluster;

const TOPIC: &str = "orders";

/// Three controllers and three brokers, with [`TOPIC`].
fn cluster() -> Cluster {
    let cluster = Cluster::start();
    cluster.cli(&["topic", "create", TOPIC]).success();
    cluster
}

/// Every broker, as an application would configure them.
fn access_point(cluster: &Cluster) -> String {
    cluster.addresses().join(";")
}

/// Makes a test of each function for each language, named like `flows::shared_work::java`.
macro_rules! in_every_language {
    ($($scenario:ident),* $(,)?) => {$(
        mod $scenario {
            use $crate::language::Language;

            #[test]
            fn java() {
                Language::Java.run(super::$scenario);
            }

            #[test]
            fn python() {
                Language::Python.run(super::$scenario);
            }
        }
    )*};
}
use in_every_language;
