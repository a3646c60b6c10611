use gimbal_client::{Client, ErrorKind, Message};

/// Where a [`Relay`](crate::Relay) sends. Implement it to use the outbox with another broker.
pub trait Publisher: Send + Sync + 'static {
    /// Stores up to 1,000 messages in their order, and succeeds only once the broker has confirmed
    /// them all.
    ///
    /// After an error some may be stored, but none without those before it in its message group.
    /// They come again with the same ids. A call that takes over a minute is dropped.
    fn publish(
        &self,
        topic: &str,
        messages: Vec<Message>,
    ) -> impl Future<Output = Result<(), PublishError>> + Send;
}

/// Why messages were not confirmed. The text is saved with their rows.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PublishError {
    /// The broker cannot be reached, or does not serve. The rows are retried.
    #[error("{0}")]
    Unavailable(String),
    /// The topic does not exist yet, or is forbidden. The rows are retried.
    #[error("{0}")]
    NotYet(String),
    /// At least one message can never be sent. The relay finds it, and sets it aside.
    #[error("{0}")]
    Never(String),
}

impl Publisher for Client {
    async fn publish(&self, topic: &str, messages: Vec<Message>) -> Result<(), PublishError> {
        let Err(error) = self.producer(topic).send_batch(messages).await else { return Ok(()) };
        Err(match error.kind() {
            ErrorKind::InvalidInput => PublishError::Never(error.to_string()),
            ErrorKind::NotFound | ErrorKind::Forbidden => PublishError::NotYet(error.to_string()),
            _ => PublishError::Unavailable(error.to_string()),
        })
    }
}
