//! Outcomes, in the protocol's codes.

use gimbal_proto::rocketmq::{Code, Status};
use gimbal_proto::v1::{self, Failure};

/// What the protocol offers and Gimbal refuses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unbuilt {
    Lite,
    Priority,
    Pull,
}

impl From<Unbuilt> for Status {
    fn from(feature: Unbuilt) -> Self {
        let (feature, next_step) = match feature {
            Unbuilt::Lite => ("lite topics", "use a plain topic"),
            Unbuilt::Priority => ("message priorities", "send without a priority"),
            Unbuilt::Pull => ("pull consumers", "use a PushConsumer or a SimpleConsumer"),
        };
        let cause = format!("this version of Gimbal does not support {feature}: {next_step}");
        Status::new(Code::NotImplemented, cause)
    }
}

pub fn ok() -> Status {
    Status::new(Code::Ok, "OK")
}

pub fn of_failure(failure: Failure) -> Status {
    let code = match failure.code() {
        v1::Code::Internal => Code::InternalServerError,
        v1::Code::Unavailable | v1::Code::OutOfOrder => Code::HaNotAvailable,
        v1::Code::OutcomeUnknown | v1::Code::SessionForgotten => Code::ProxyTimeout,
        v1::Code::Overloaded => Code::TooManyRequests,
        v1::Code::NotImplemented => Code::NotImplemented,
        v1::Code::BadRequest | v1::Code::InvalidRecallHandle => Code::BadRequest,
        v1::Code::AlreadyExists
        | v1::Code::AlreadyDecided
        | v1::Code::KeyNotParked
        | v1::Code::Changed
        | v1::Code::InUse => Code::PreconditionFailed,
        v1::Code::Unauthenticated => Code::Unauthorized,
        v1::Code::Forbidden => Code::Forbidden,
        v1::Code::TopicNotFound => Code::TopicNotFound,
        v1::Code::GroupNotFound => Code::ConsumerGroupNotFound,
        v1::Code::IllegalTopic => Code::IllegalTopic,
        v1::Code::IllegalGroup => Code::IllegalConsumerGroup,
        v1::Code::IllegalMessageId => Code::IllegalMessageId,
        v1::Code::IllegalTag => Code::IllegalMessageTag,
        v1::Code::IllegalKey => Code::IllegalMessageKey,
        v1::Code::IllegalMessageGroup => Code::IllegalMessageGroup,
        v1::Code::IllegalProperty => Code::IllegalMessagePropertyKey,
        v1::Code::PropertiesTooLarge => Code::MessagePropertiesTooLarge,
        v1::Code::BodyEmpty => Code::MessageBodyEmpty,
        v1::Code::BodyTooLarge => Code::MessageBodyTooLarge,
        v1::Code::RequestTooLarge => Code::PayloadTooLarge,
        v1::Code::IllegalInvisibleTime => Code::IllegalInvisibleTime,
        v1::Code::InvalidReceiptHandle => Code::InvalidReceiptHandle,
        v1::Code::Corrupt => Code::MessageCorrupted,
        v1::Code::IllegalFilter => Code::IllegalFilterExpression,
        v1::Code::IllegalDeliveryTime => Code::IllegalDeliveryTime,
        v1::Code::UnknownTransaction => Code::InvalidTransactionId,
    };
    Status::new(code, failure.message)
}

pub fn unexpected_reply() -> Status {
    let cause = "the master's reply does not fit the request: run one version on every broker";
    Status::new(Code::InternalServerError, cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn not_stored_and_unknown_are_told_apart_and_keep_their_reason() {
        let status = of_failure(Failure::new(v1::Code::Unavailable, "too few replicas"));
        assert_eq!((status.code, status.message.as_str()), (50002, "too few replicas"));
        assert_eq!(of_failure(Failure::new(v1::Code::OutcomeUnknown, "")).code, 50400);
        assert_eq!(of_failure(Failure { code: 9999, message: String::new() }).code, 50001);
    }
}
