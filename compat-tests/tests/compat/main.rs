//! Official RocketMQ clients, unmodified and with default settings, against real clusters.
//!
//! A scenario is written once, and runs in every language through that language's driver.

mod abilities;
mod access;
mod bad_input;
mod browser;
mod classic;
mod compose;
mod differential;
mod driver;
mod extremes;
mod flow;
mod flows;
mod half_messages;
mod inspect;
mod install;
mod language;
mod late;
mod limits;
mod listener;
mod lost_replies;
mod maintenance;
mod namespaces;
mod port;
mod raw;
mod refusals;
mod relay;
mod released;
mod reports;
mod schema;
mod stage;
mod standby;
mod trace;
mod upgrade;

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

/// Makes a test of a function for each language, named like `flows::undisturbed::java`. Those after
/// the `;` are long.
macro_rules! in_languages {
    ($scenario:ident: $($test:ident = $language:ident),* $(; $($long:ident = $other:ident),*)?) => {
        mod $scenario {
            $(#[test]
            fn $test() {
                $crate::language::Language::$language.run(super::$scenario);
            })*
            $($(#[test]
            #[ignore = "long: scripts/soak runs it"]
            fn $long() {
                $crate::language::Language::$other.run(super::$scenario);
            })*)?
        }
    };
}
use in_languages;
