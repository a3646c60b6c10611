//! RocketMQ's classic protocol. One port is both name server and broker; `docs/classic.md` has the
//! rules. No request depends on an earlier one, so any node serves a client that has just moved to it.

mod admin;
mod assignment;
mod call;
mod codes;
mod connection;
mod delays;
mod groups;
mod lookup;
mod offsets;
mod orderly;
mod properties;
mod proxy;
mod pull;
mod quirks;
mod record;
mod repeats;
mod replies;
mod route;
mod send;
mod session;
mod settings;
mod transactions;
mod unheard;
mod wire;
#[cfg(test)]
mod wire_tests;

use std::sync::Arc;

use tokio::net::TcpListener;

use self::call::{Call, Refusal, Started};
use self::codes::{request, result};
pub use self::connection::serve;
use self::session::Session;
use self::wire::Frame;
use crate::arrival::Arrival;

/// The name that RocketMQ's own samples and scripts assume.
const CLUSTER: &str = "DefaultCluster";
const REGION: &str = "DefaultRegion";
/// All queues go by this one name, since older clients do not say which broker they mean.
const BROKER: &str = "gimbal";

pub struct RemotingConfig {
    pub listener: TcpListener,
    /// As host:port. Without it, routes name the address that the client dialled.
    pub advertised: Option<String>,
}

/// Whatever the request sets in motion is queued when this returns, so requests keep their order.
fn start(session: &Arc<Session>, frame: Frame, arrival: Arrival) -> Started {
    let call = Call::new(session.clone(), frame, arrival)?;
    match call.frame.code {
        request::ROUTE => route::route(call),
        request::SEND | request::SEND_COMPACT | request::SEND_BATCH => send::send(call),
        request::SEND_REPLY | request::SEND_REPLY_COMPACT => send::reply(call),
        request::END_TRANSACTION => transactions::end(call),
        request::RECALL => delays::recall(call),

        request::PULL | request::LITE_PULL => pull::pull(call),
        request::SEND_BACK => pull::send_back(call),
        request::QUERY_OFFSET => offsets::query(call),
        request::COMMIT => offsets::commit(call),
        request::MAX_OFFSET | request::MIN_OFFSET | request::OFFSET_AT | request::EARLIEST_TIME => {
            offsets::bounds(call)
        }
        request::HEARTBEAT => groups::heartbeat(call),
        request::UNREGISTER => groups::unregister(call),
        request::CONSUMER_LIST => groups::consumer_list(call),
        request::ASSIGNMENT => assignment::assign(call),
        request::CHECK_FILTER => groups::check_filter(call),
        request::LOCK | request::UNLOCK => groups::lock_or_unlock(call),

        request::VIEW => lookup::view(call),
        request::QUERY => lookup::query(call),
        request::CLUSTER_INFO => route::cluster(call),
        request::TOPIC_LIST => admin::topics(call),
        request::UPDATE_TOPIC => settings::update_topic(call),
        request::PUT_VALUE | request::DELETE_VALUE => settings::change_value(call),
        request::DELETE_TOPIC | request::DELETE_ROUTE => settings::delete_topic(call),
        request::UPDATE_GROUP => settings::update_group(call),
        request::DELETE_GROUP => settings::delete_group(call),
        request::TOPIC_STATUS => admin::topic_status(call),
        request::TOPIC_READERS => admin::topic_readers(call),
        request::RUNTIME_INFO => admin::runtime_info(call),
        request::CONNECTIONS => admin::connections(call),
        request::PROGRESS => admin::progress(call),
        request::RESET => admin::reset(call),
        // It asks whether a topic is a static one, and any other answer ends the command.
        request::TOPIC_CONFIG => Err(Refusal::new(result::NO_TOPIC, "Gimbal has no static topics")),
        code => {
            session.warn_unsupported(code);
            let cause =
                format!("request code {code} is not supported by Gimbal; see docs/classic.md");
            Err(Refusal::new(result::NOT_SUPPORTED, cause))
        }
    }
}
