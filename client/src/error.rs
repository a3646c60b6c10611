use std::fmt;

use gimbal_proto::v1::{Code, Failure};

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Its text gives the cause and the next step.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// What an application can do about an [`Error`].
///
/// The call had no effect, unless the kind is `OutcomeUnknown` or `Internal`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// No broker could serve the call in time, or an earlier send of its message group failed. A
    /// message was not stored.
    Unavailable,
    /// The call may have taken effect. A message may have been stored.
    OutcomeUnknown,
    /// Too much work is waiting, in this client or in the broker. Slow down and try again.
    Overloaded,
    /// A name, size or setting is illegal.
    InvalidInput,
    /// There is no such topic, consumer group, transaction or parked key.
    NotFound,
    /// The topic or consumer group exists with other settings.
    AlreadyExists,
    /// The receipt handle names no current lease.
    InvalidReceiptHandle,
    /// The transaction was decided the other way, or the delayed message is out already.
    AlreadyDecided,
    /// The consumer group has live members, or the node is still needed.
    InUse,
    /// The access key is missing, wrong or withdrawn, or the broker requires TLS.
    Unauthenticated,
    /// The access key lacks the right.
    Forbidden,
    /// The client was closed.
    Closed,
    /// The broker does not have this feature.
    Unsupported,
    /// A fault in the broker, or an answer that this SDK cannot read.
    Internal,
    /// The state that the call was based on has changed. Look again, and decide anew.
    Changed,
}

impl Error {
    /// The class of the failure.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub(crate) fn from_failure(failure: Failure) -> Self {
        let kind = match failure.code() {
            Code::Internal | Code::Corrupt => ErrorKind::Internal,
            Code::Unavailable | Code::OutOfOrder => ErrorKind::Unavailable,
            Code::OutcomeUnknown | Code::SessionForgotten => ErrorKind::OutcomeUnknown,
            Code::Overloaded => ErrorKind::Overloaded,
            Code::NotImplemented => ErrorKind::Unsupported,
            Code::AlreadyExists => ErrorKind::AlreadyExists,
            Code::TopicNotFound
            | Code::GroupNotFound
            | Code::UnknownTransaction
            | Code::KeyNotParked => ErrorKind::NotFound,
            Code::Changed => ErrorKind::Changed,
            Code::InUse => ErrorKind::InUse,
            Code::Unauthenticated => ErrorKind::Unauthenticated,
            Code::Forbidden => ErrorKind::Forbidden,
            Code::AlreadyDecided => ErrorKind::AlreadyDecided,
            Code::InvalidReceiptHandle => ErrorKind::InvalidReceiptHandle,
            _ => ErrorKind::InvalidInput,
        };
        Self::new(kind, failure.message)
    }

    pub(crate) fn closed() -> Self {
        Self::new(ErrorKind::Closed, "this client was closed; connect a new one")
    }

    pub(crate) fn unreadable_answer() -> Self {
        Self::new(
            ErrorKind::Internal,
            "the broker's answer does not fit the call; check that SDK and broker versions match",
        )
    }

    /// What the later sends of a message group fail with, after a send that failed with this.
    pub(crate) fn for_followers(&self) -> Self {
        let kind = match self.kind {
            ErrorKind::Overloaded | ErrorKind::Closed => self.kind,
            _ => ErrorKind::Unavailable,
        };
        let cause = format!(
            "held back, since an earlier send of its message group failed ({self}); send them again \
             in order"
        );
        Self::new(kind, cause)
    }

    /// Corrects a promise of "no effect" that holds only for the last of several attempts.
    pub(crate) fn after_unknown_attempt(self) -> Self {
        match self.kind {
            ErrorKind::Unavailable
            | ErrorKind::Overloaded
            | ErrorKind::Unauthenticated
            | ErrorKind::Forbidden => Self::new(
                ErrorKind::OutcomeUnknown,
                format!("an earlier attempt may have taken effect; since then: {self}"),
            ),
            _ => self,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
