//! Topics from format version 1, which ignored the namespaces of RocketMQ's gRPC clients.

use gimbal_proto::v1::{Reply, Request, SettleNamespace, SettledNamespace};

use crate::{Client, Error, Result};

impl Client {
    /// Moves topics from version 1 into a namespace, with the consumer groups that read them. With no
    /// namespace it leaves them where they are. Until then, a gRPC client that has a namespace is
    /// refused those topics. It is safe to repeat.
    pub async fn settle_namespace(
        &self,
        topics: &[String],
        namespace: Option<&str>,
    ) -> Result<SettledTopics> {
        self.ask_to_settle(topics, namespace, false).await
    }

    /// What [`settle_namespace`](Self::settle_namespace) would do, or why it would fail. With no
    /// names it takes every topic that has been neither moved nor left.
    pub async fn preview_namespace(
        &self,
        topics: &[String],
        namespace: Option<&str>,
    ) -> Result<SettledTopics> {
        self.ask_to_settle(topics, namespace, true).await
    }

    async fn ask_to_settle(
        &self,
        topics: &[String],
        namespace: Option<&str>,
        preview: bool,
    ) -> Result<SettledTopics> {
        let (topics, namespace) = (topics.to_vec(), namespace.unwrap_or_default().to_owned());
        match self
            .call(Request::SettleNamespace(SettleNamespace { topics, namespace, preview }))
            .await?
        {
            Reply::SettledNamespace(SettledNamespace { topics, groups }) => {
                Ok(SettledTopics { topics, groups })
            }
            _ => Err(Error::unreadable_answer()),
        }
    }
}

/// What [`Client::settle_namespace`] deals with, by the names without the namespace.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SettledTopics {
    /// The topics.
    pub topics: Vec<String>,
    /// The consumer groups that move with them.
    pub groups: Vec<String>,
}
