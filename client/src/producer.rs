use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use gimbal_proto::limits::{MAX_BODY_BYTES, MAX_SEND_BYTES};
use gimbal_proto::v1::{self, Half, Publish, Recall, Reply, Request};
use prost::Message as _;

use crate::checker::Checker;
use crate::client::unix_ms;
use crate::session::Batch;
use crate::{
    Client, Error, ErrorKind, Message, PendingTransaction, Resolution, Result, Transaction,
};

/// Sends to one topic. Made by [`Client::producer`].
///
/// A send is queued when its method is called, not when its future is first polled. Sends therefore
/// take effect in the order of their calls, and many can be in flight at once, also of one message
/// group. Dropping the future does not withdraw the message.
///
/// When a send fails, so do the later ones of its message group, until its future has returned the
/// error or has been dropped. So none is stored ahead of its retry, if you await the futures
/// yourself and in order. `buffered` and `tokio::spawn` take an error before your code sees it.
#[derive(Clone, Debug)]
pub struct Producer {
    client: Client,
    topic: String,
    checker: Option<Arc<Checker>>,
}

/// Where a message was stored.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SendReceipt {
    /// The id that consumers see.
    pub message_id: String,
    /// The queue of the topic; 0 for a message that is not due yet.
    pub queue: u32,
    /// The place in that queue; 0 for a message that is not due yet.
    pub offset: u64,
    /// For [`Producer::recall`]. Only a message that is not due yet has one.
    pub recall_handle: Option<String>,
}

impl Client {
    /// A producer for `topic` that shares this client's connection.
    pub fn producer(&self, topic: impl Into<String>) -> Producer {
        Producer { client: self.clone(), topic: topic.into(), checker: None }
    }
}

impl Producer {
    /// Answers the broker's questions about this topic's undecided transactions, whichever
    /// producer began them, until this producer and its clones are dropped.
    ///
    /// Up to 32 checks run at once, each in a task of its own. One that panics or takes over 30 s
    /// counts as [`Resolution::Unknown`]. Call this within a Tokio runtime.
    #[must_use]
    pub fn with_checker<C, F>(mut self, checker: C) -> Self
    where
        C: Fn(PendingTransaction) -> F + Send + Sync + 'static,
        F: Future<Output = Resolution> + Send + 'static,
    {
        let checker = Checker::start(self.client.clone(), self.topic.clone(), checker);
        self.checker = Some(Arc::new(checker));
        self
    }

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
        let receipts = self.publish(messages, None);
        async {
            let receipts = receipts.await?.map(|(message_id, receipt)| SendReceipt {
                message_id,
                queue: receipt.queue,
                offset: receipt.offset,
                recall_handle: Some(receipt.recall_handle).filter(|handle| !handle.is_empty()),
            });
            Ok(receipts.collect())
        }
    }

    /// Stores a message that no consumer sees until its transaction is committed. It cannot be
    /// delayed, and takes its place in its message group at the commit.
    ///
    /// ```no_run
    /// use gimbal_client::{Client, Message, Resolution};
    ///
    /// # async fn is_paid(_: &Message) -> Option<bool> { None }
    /// # async fn pay() -> bool { true }
    /// # async fn example(client: Client) -> gimbal_client::Result<()> {
    /// let producer = client.producer("orders").with_checker(|pending| async move {
    ///     match is_paid(&pending.message).await {
    ///         Some(true) => Resolution::Commit,
    ///         Some(false) => Resolution::Rollback,
    ///         None => Resolution::Unknown,
    ///     }
    /// });
    /// let transaction = producer.send_half(Message::new("order 1 is paid")).await?;
    /// if pay().await { transaction.commit().await } else { transaction.rollback().await }
    /// # }
    /// ```
    pub fn send_half(
        &self,
        message: Message,
    ) -> impl Future<Output = Result<Transaction>> + Send + use<> {
        let half = Half { client_id: self.client.id().to_owned(), ..Half::default() };
        let receipts = self.publish(vec![message], Some(half));
        let (client, topic) = (self.client.clone(), self.topic.clone());
        async {
            let (message_id, receipt) = receipts.await?.next().expect("each message has a receipt");
            Ok(Transaction { client, topic, id: receipt.transaction_id, message_id })
        }
    }

    /// Cancels a delayed message, and gives its id. A repeat succeeds. Once the message is out, it
    /// fails as [`AlreadyDecided`](ErrorKind::AlreadyDecided).
    pub fn recall(
        &self,
        recall_handle: &str,
    ) -> impl Future<Output = Result<String>> + Send + use<> {
        let recall = Recall { topic: self.topic.clone(), recall_handle: recall_handle.to_owned() };
        let reply = self.client.call(Request::Recall(recall));
        async {
            match reply.await? {
                Reply::Recalled(recalled) => {
                    // A new send of it is told from a stray copy by its later born time.
                    tokio::time::sleep(std::time::Duration::from_millis(1)).await;
                    Ok(recalled.message_id)
                }
                _ => Err(Error::unreadable_answer()),
            }
        }
    }

    fn publish(
        &self,
        messages: Vec<Message>,
        half: Option<Half>,
    ) -> impl Future<Output = Result<Receipts>> + Send + use<> {
        let born_at_ms = unix_ms(SystemTime::now());
        let mut messages: Vec<_> = messages.into_iter().map(|message| message.0).collect();
        let batch = Batch::new(&self.topic, &messages);
        for message in &mut messages {
            message.born_at_ms = born_at_ms;
            if message.id.is_empty() {
                message.id = self.client.new_id();
            }
        }
        let request = encode(&messages).map(|messages| {
            Request::Send(Publish {
                topic: self.topic.clone(),
                messages,
                half,
                ..Publish::default()
            })
        });
        let reply = self.client.call_in_order(request, batch);
        let ids: Vec<_> = messages.into_iter().map(|message| message.id).collect();
        async move {
            match reply.await? {
                Reply::Sent(sent) if sent.receipts.len() == ids.len() => {
                    Ok(ids.into_iter().zip(sent.receipts))
                }
                _ => Err(Error::unreadable_answer()),
            }
        }
    }
}

/// Each message's id, with its receipt.
type Receipts = std::iter::Zip<std::vec::IntoIter<String>, std::vec::IntoIter<v1::SendReceipt>>;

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
