//! The SDK, for tests that block.

use std::sync::LazyLock;
use std::time::Duration;

use gimbal_client::{Client, ClientBuilder};
use tokio::runtime::{Builder, Runtime};

use crate::{Cluster, wait_for};

/// Long enough for any failover on a busy machine, and within the broker's duplicate window.
const TIMEOUT: Duration = Duration::from_secs(50);

pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread().worker_threads(2).enable_all().build().expect("start a runtime")
});

/// Waits for a call of the SDK.
pub fn block_on<T>(call: impl Future<Output = T>) -> T {
    RUNTIME.block_on(call)
}

impl Cluster {
    /// A client that rides through failovers.
    pub fn client(&self) -> Client {
        self.client_starting_at(0)
    }

    /// One such client for each broker, so that some calls are forwarded and some lose their node.
    pub(crate) fn client_per_broker(&self) -> Vec<Client> {
        (0..self.brokers().len()).map(|first| self.client_starting_at(first)).collect()
    }

    /// A client that talks to this broker alone.
    pub fn client_of(&self, broker: &str, timeout: Duration) -> Client {
        connect(Client::builder([self.address(broker)]).with_discovery(false).with_timeout(timeout))
    }

    fn client_starting_at(&self, first: usize) -> Client {
        let mut addresses = self.addresses();
        addresses.rotate_left(first);
        connect(Client::builder(addresses).with_timeout(TIMEOUT))
    }
}

fn connect(builder: ClientBuilder) -> Client {
    wait_for("a connection", || block_on(builder.clone().connect()).map_err(|e| e.to_string()))
}
