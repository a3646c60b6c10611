//! Tells the masters which consumers are alive.

use std::time::Duration;

use gimbal_broker::{Broker, Deadline};
use gimbal_proto::v1::{Failure, Presence, Reply, Request, Sign};

/// Outlasts an election, and ends before the next heartbeat is due.
const HOLD: Duration = Duration::from_secs(9);

/// The sign is on its way when this returns, whether or not the future is awaited.
pub fn tell(
    broker: &Broker,
    client_id: String,
    sign: Sign,
) -> impl Future<Output = Result<Reply, Failure>> + use<> {
    let presence = Presence { client_id, sign: sign.into() };
    broker.call(Request::Presence(presence), Deadline::after(HOLD))
}

pub fn on_lost(broker: Broker) -> impl Fn(String) + Unpin {
    move |client_id| drop(tell(&broker, client_id, Sign::Lost))
}
