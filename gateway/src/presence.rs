//! Tells the masters which consumers are alive.

use std::sync::Arc;
use std::time::Duration;

use gimbal_broker::Broker;
use gimbal_proto::v1::{Failure, Presence, Reply, Request, Sign};

use crate::arrival::{Arrival, Intake};

/// Outlasts an election, and ends before the next heartbeat is due.
const HOLD: Duration = Duration::from_secs(9);

/// The sign is on its way when this returns, whether or not the future is awaited.
pub fn tell(
    broker: &Broker,
    client_id: String,
    sign: Sign,
    arrival: Arrival,
) -> impl Future<Output = Result<Reply, Failure>> + use<> {
    let presence = Presence { client_id, sign: sign.into(), subscribed: None };
    broker.call(Request::Presence(presence), arrival.deadline(HOLD))
}

/// A connection that ended during a freeze says nothing of its clients by now.
pub fn on_lost(broker: Broker, intake: Arc<Intake>) -> impl Fn(String) + Unpin {
    move |client_id| drop(tell(&broker, client_id, Sign::Lost, intake.latest()))
}
