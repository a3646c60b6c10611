use std::time::SystemTime;

use bytes::Bytes;
use gimbal_proto::limits::{MAX_BODY_BYTES, MAX_SEND_BYTES};
use gimbal_proto::v1::{self, Publish, Reply, Request};
use prost::Message as _;

use crate::client::unix_ms;
use crate::{Client, Error, ErrorKind, Message, Result};

/// Sends to one topic. Made by [`Client::producer`].
///
/// A send is queued when its method is called, not when its future is first polled. Sends therefore
/// take effect in the order of their calls, and many can be in flight at once. Dropping the future
/// does not withdraw the message.
#[derive(Clone, Debug)]
pub struct Producer {
    client: Client,
    topic: String,
}

/// Where a message was stored.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SendReceipt {
    /// The id that consumers see.
    pub message_id: String,
    /// The queue of the topic.
    pub queue: u32,
    /// The place in that queue.
    pub offset: u64,
}

impl Client {
    /// A producer for `topic` that shares this client's connection.
    pub fn producer(&self, topic: impl Into<String>) -> Producer {
        Producer { client: self.clone(), topic: topic.into() }
    }
}

impl Producer {
    /// Sends one message.
    pub fn send(
        &self,
        message: Message,
    ) -> impl Future<Output = Result<SendReceipt>> + Send + use<> {
        let receipts = self.send_batch(vec![message]);
        async { Ok(receipts.await?.swap_remove(0)) }
    }

    /// Sends up to 10,000 messages and 16 MiB in one call, and gives a receipt for each, in order.
    /// One illegal message refuses them all.
    pub fn send_batch(
        &self,
        messages: Vec<Message>,
    ) -> impl Future<Output = Result<Vec<SendReceipt>>> + Send + use<> {
        let born_at_ms = unix_ms(SystemTime::now());
        let mut messages: Vec<_> = messages.into_iter().map(|message| message.0).collect();
        for message in &mut messages {
            message.born_at_ms = born_at_ms;
            if message.id.is_empty() {
                message.id = self.client.new_id();
            }
        }
        let reply = encode(&messages).map(|messages| {
            self.client.call(Request::Send(Publish { topic: self.topic.clone(), messages }))
        });
        let ids: Vec<_> = messages.into_iter().map(|message| message.id).collect();
        async move {
            match reply?.await? {
                Reply::Sent(sent) if sent.receipts.len() == ids.len() => {
                    let receipt = |(message_id, v1::SendReceipt { queue, offset })| SendReceipt {
                        message_id,
                        queue,
                        offset,
                    };
                    Ok(ids.into_iter().zip(sent.receipts).map(receipt).collect())
                }
                _ => Err(Error::unreadable_answer()),
            }
        }
    }
}

/// Encodes into one allocation. What is too large is refused before it costs a copy.
fn encode(messages: &[v1::Message]) -> Result<Vec<Bytes>> {
    if let Some(size) = messages.iter().map(|it| it.body.len()).find(|&it| it > MAX_BODY_BYTES) {
        let cause = format!("a body has {size} bytes, and the limit is {MAX_BODY_BYTES}");
        return Err(Error::new(ErrorKind::InvalidInput, cause));
    }
    let size = messages.iter().map(v1::Message::encoded_len).sum();
    if size > MAX_SEND_BYTES {
        let cause =
            format!("the batch has {size} bytes, and the limit is {MAX_SEND_BYTES}; split it");
        return Err(Error::new(ErrorKind::InvalidInput, cause));
    }
    let mut buffer = bytes::BytesMut::with_capacity(size);
    let encoded = messages.iter().map(|message| {
        message.encode(&mut buffer).expect("the buffer grows as needed");
        buffer.split().freeze()
    });
    Ok(encoded.collect())
}
