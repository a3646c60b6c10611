//! The SDK, for tests that block.

use std::sync::LazyLock;
use std::time::Duration;

use gimbal_client::{Client, ClientBuilder};
use tokio::runtime::{Builder, Runtime};

use crate::{BROKERS, Cluster, wait_for};

/// Long enough for any failover on a busy machine, and within the broker's duplicate window.
const TIMEOUT: Duration = Duration::from_secs(50);
/// Shorter than many a failover.
pub(crate) const SHORT_TIMEOUT: Duration = Duration::from_millis(1500);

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
        connect(self.builder_starting_at(0).with_timeout(TIMEOUT))
    }

    /// One such client for each broker, so that some calls are forwarded and some lose their node.
    pub fn client_per_broker(&self) -> Vec<Client> {
        self.builder_per_broker().map(|builder| connect(builder.with_timeout(TIMEOUT))).collect()
    }

    /// The same with the SDK's default timeout, so that a slow failover fails calls.
    pub(crate) fn default_client_per_broker(&self) -> Vec<Client> {
        self.builder_per_broker().map(connect).collect()
    }

    /// A client that talks to this broker alone.
    pub fn client_of(&self, broker: &str, timeout: Duration) -> Client {
        connect(Client::builder([self.address(broker)]).with_discovery(false).with_timeout(timeout))
    }

    fn builder_per_broker(&self) -> impl Iterator<Item = ClientBuilder> {
        (0..self.brokers().len()).map(|first| self.builder_starting_at(first))
    }

    fn builder_starting_at(&self, first: usize) -> ClientBuilder {
        let mut addresses = self.addresses();
        addresses.rotate_left(first);
        Client::builder(addresses)
    }
}

/// Three clients that ride through failovers on these addresses alone, and start at each in turn.
pub(crate) fn patient_clients(
    addresses: &[String],
    sign: impl Fn(ClientBuilder) -> ClientBuilder,
) -> Vec<Client> {
    let starting_at = |first| {
        let addresses = addresses.iter().cycle().skip(first).take(addresses.len());
        connect(sign(Client::builder(addresses)).with_discovery(false).with_timeout(TIMEOUT))
    };
    (0..BROKERS.len()).map(starting_at).collect()
}

pub(crate) struct ImpatientClients {
    /// One for each address, which tries no other.
    pub of_one_broker: Vec<Client>,
    /// One that starts at each address, and moves on by itself.
    pub of_all_brokers: Vec<Client>,
}

pub(crate) fn impatient_clients(
    addresses: &[String],
    sign: impl Fn(ClientBuilder) -> ClientBuilder,
) -> ImpatientClients {
    let knowing = |count| {
        let starting_at = |first| {
            let builder = Client::builder(addresses.iter().cycle().skip(first).take(count));
            connect(sign(builder).with_discovery(false).with_timeout(SHORT_TIMEOUT))
        };
        (0..addresses.len()).map(starting_at).collect()
    };
    ImpatientClients { of_one_broker: knowing(1), of_all_brokers: knowing(addresses.len()) }
}

fn connect(builder: ClientBuilder) -> Client {
    wait_for("a connection", || block_on(builder.clone().connect()).map_err(|e| e.to_string()))
}
