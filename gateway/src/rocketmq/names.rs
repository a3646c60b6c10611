//! The names in a request, as the broker knows them. Those that RocketMQ keeps for itself are
//! refused here, and the broker checks everything else about a name.

use gimbal_proto::rocketmq::{Code, Resource, Status};

use super::namespace;

const SYSTEM_TOPIC_PREFIX: &str = "rmq_sys_";
const SYSTEM_GROUP_PREFIX: &str = "CID_RMQ_SYS_";

/// RocketMQ keeps these among a message's properties, and shows them to gRPC clients too.
pub const MESSAGE_GROUP: &str = "__SHARDINGKEY";
pub const TRACE_CONTEXT: &str = "TRACE_CONTEXT";
pub const TRANSACTION_ID: &str = "__transactionId__";
pub const CHECK_NUMBER: &str = "TRANSACTION_CHECK_TIMES";
/// Marks a message that was sent in a transaction.
pub const TRANSACTIONAL: &str = "TRAN_MSG";

/// The classic protocol carries its own fields among the properties, under these names.
#[rustfmt::skip]
const SYSTEM_PROPERTIES: [&str; 52] = [
    "1ST_POP_TIME", "ARRIVE_TIME", "BORN_TIMESTAMP", "BUYER_ID", "CLUSTER", "CONSUME_START_TIME",
    "CORRECTION_FLAG", "CORRELATION_ID", "DELAY", "DLQ_ORIGIN_MESSAGE_ID", "DLQ_ORIGIN_TOPIC",
    "DUP_INFO", "EXTEND_UNIQ_INFO", "INNER_MULTI_QUEUE_OFFSET", "INSTANCE_ID", "KEYS", "MAX_OFFSET",
    "MAX_RECONSUME_TIMES", "MIN_OFFSET", "MQ2_FLAG", "MSG_REGION", "MSG_TYPE", "ORIGIN_MESSAGE_ID",
    "PGROUP", "POP_CK", "POP_CK_OFFSET", "PUSH_REPLY_TIME", "REAL_QID", "REAL_TOPIC",
    "RECONSUME_TIME", "REPLY_TO_CLIENT", "RETRY_TOPIC", "TAGS", "TIMER_DELAY_LEVEL",
    "TIMER_DELAY_MS", "TIMER_DELAY_SEC", "TIMER_DELIVER_MS", "TIMER_DEL_UNIQKEY",
    "TIMER_DEQUEUE_MS", "TIMER_ENQUEUE_MS", "TIMER_OUT_MS", "TIMER_ROLL_TIMES", "TRACE_ON",
    "TRANSFER_FLAG", "TRAN_MSG", "TRAN_PREPARED_QUEUE_OFFSET", "TTL", "UNIQ_KEY", "WAIT",
    "__BORNHOST", "__CRC32#", "__OFFSET",
];

/// `header` is the call's `x-mq-namespace`.
pub fn topic(resource: Option<&Resource>, header: &str) -> Result<String, Status> {
    name(resource, header, "topic", SYSTEM_TOPIC_PREFIX, Code::IllegalTopic)
}

pub fn group(resource: Option<&Resource>, header: &str) -> Result<String, Status> {
    name(resource, header, "consumer group", SYSTEM_GROUP_PREFIX, Code::IllegalConsumerGroup)
}

pub fn is_reserved(property: &str) -> bool {
    SYSTEM_PROPERTIES.binary_search(&property).is_ok()
}

pub fn check_property(name: &str) -> Result<(), Status> {
    if !is_reserved(name) {
        return Ok(());
    }
    let cause = format!("RocketMQ reserves the property name {name}: choose another");
    Err(Status::new(Code::IllegalMessagePropertyKey, cause))
}

fn name(
    resource: Option<&Resource>,
    header: &str,
    kind: &str,
    reserved: &str,
    code: Code,
) -> Result<String, Status> {
    let cause = match resource {
        None => format!("the request names no {kind}: name one"),
        Some(resource) if resource.name.starts_with(reserved) => {
            format!("RocketMQ reserves {kind} names that start with {reserved}: choose another")
        }
        Some(resource) => {
            let namespace = namespace::of(resource, header);
            // Or `a` and `a%b` could name the same topic.
            if !namespace.contains(namespace::SEPARATOR) {
                return Ok(namespace::qualified(namespace, &resource.name));
            }
            "the namespace has a '%', which ends a namespace in a name: choose another".to_owned()
        }
    };
    Err(Status::new(code, cause))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_reserved_property_is_refused_in_its_own_case_only() {
        for name in SYSTEM_PROPERTIES {
            assert_eq!(check_property(name).unwrap_err().code, 40007, "{name}");
            assert_eq!(check_property(&name.to_lowercase()), Ok(()));
        }
    }
}
