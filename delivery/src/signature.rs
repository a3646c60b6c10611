//! Names a request together with its repeats, so that one that a master aborted over can be refused.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::{GroupRequest, QueueRequest, Request, TopicRequest};

pub type Signature = u64;

impl Request {
    pub fn signature(&self) -> Signature {
        let encoded = match self {
            Self::Topic { request: TopicRequest::Send { messages, .. }, .. } => {
                return messages.iter().fold(0, |sum, it| xxh3_64_with_seed(&it.fingerprint, sum));
            }
            // A consumer's next poll is another request, but would meet the same message.
            Self::Group { topic, group, request: GroupRequest::Receive(receive) } => {
                postcard::to_stdvec(&(topic, group, &receive.member.filter))
            }
            Self::Group {
                topic,
                group,
                request: GroupRequest::Queue(QueueRequest::Pull(pull)),
            } => postcard::to_stdvec(&(topic, group, pull.from.queue, &pull.filter)),
            _ => postcard::to_stdvec(self),
        };
        // Only what a master asks of itself cannot be encoded.
        xxh3_64(&encoded.unwrap_or_default())
    }
}
