use std::time::Duration;

use gimbal_client::{HandlerError, Message};
use redis::aio::ConnectionLike;

use crate::inbox::{DEFAULT_KEEP, id_of};
use crate::{Error, millis, random_id};

const DONE: &str = "done";
/// In an id's own key: each topic of this id has a key of its own. A consumer that knows no topics
/// takes it for a claim, and so leaves the message to one that does.
const BY_TOPIC: &str = "by-topic";
/// Sets or renews that mark, unless such a consumer was first. Gives what was there.
const MARK: &str = "local found = redis.call('GET', KEYS[1]) \
    if not found or found == ARGV[1] then redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2]) end \
    return found";
/// Gives what was there, or nil if the claim is the caller's.
const CLAIM: &str = "local found = redis.call('GET', KEYS[1]) \
    if not found then redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2]) end return found";
/// A claim that has run out may be another's by now.
const RELEASE: &str =
    "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end return 0";

/// Drops repeats of messages whose effect lies outside any database, such as an email. A message is
/// known by its id and its [topic](Message::topic).
///
/// It promises less than an [`Inbox`](crate::Inbox). No message is lost, but an effect happens
/// again if the process dies just after it, if it outlasts its claim, or if Redis forgets.
#[derive(Clone, Debug)]
pub struct RedisInbox<C> {
    connection: C,
    consumer: String,
    claim: Duration,
    keep: Duration,
}

impl<C: ConnectionLike + Clone + Send + Sync> RedisInbox<C> {
    /// All members of a consumer group give the same `consumer`, such as the group's name. Give a
    /// connection that mends itself, such as a `ConnectionManager`.
    pub fn new(connection: C, consumer: impl Into<String>) -> Self {
        Self {
            connection,
            consumer: consumer.into(),
            claim: Duration::from_secs(60),
            keep: DEFAULT_KEEP,
        }
    }

    /// Sets how long an effect may take before another consumer may begin it: a minute by default.
    #[must_use]
    pub fn with_claim(self, claim: Duration) -> Self {
        Self { claim, ..self }
    }

    /// Sets how long an id is remembered: 14 days by default.
    #[must_use]
    pub fn with_keep(self, keep: Duration) -> Self {
        Self { keep, ..self }
    }

    /// Awaits `effect`, unless that has succeeded for this message before. Acknowledge the message
    /// only if this succeeds. It fails as [`Error::Busy`] while another consumer is at it.
    pub async fn once(
        &self,
        message: &Message,
        effect: impl Future<Output = Result<(), HandlerError>>,
    ) -> Result<(), HandlerError> {
        // The length keeps a colon in a name from making two keys one.
        let consumer = format!("{}:{}", self.consumer.len(), self.consumer);
        let (id, topic) = (id_of(message)?, message.topic().unwrap_or_default());
        let (token, mut connection) = (random_id(), self.connection.clone());

        let mut mark = redis::cmd("EVAL");
        mark.arg(MARK).arg(1).arg(format!("gimbal:{consumer}:{id}")).arg(BY_TOPIC);
        mark.arg((millis(self.claim) + millis(self.keep)).max(1));
        let found = mark.query_async::<Option<String>>(&mut connection);
        match found.await.map_err(Error::Redis)?.as_deref() {
            None | Some(BY_TOPIC) => {}
            Some(DONE) => return Ok(()),
            Some(_) => return Err(Error::Busy.into()),
        }

        let key = format!("gimbal:topic:{consumer}:{}:{topic}:{id}", topic.len());
        let script =
            |source: &str| redis::cmd("EVAL").arg(source).arg(1).arg(&key).arg(&token).clone();
        let mut claim = script(CLAIM);
        let found =
            claim.arg(millis(self.claim).max(1)).query_async::<Option<String>>(&mut connection);
        match found.await.map_err(Error::Redis)?.as_deref() {
            None => {}
            Some(DONE) => return Ok(()),
            Some(_) => return Err(Error::Busy.into()),
        }
        let outcome = effect.await;
        let ending = match outcome {
            Ok(()) => redis::cmd("SET")
                .arg(&key)
                .arg(DONE)
                .arg("PX")
                .arg(millis(self.keep).max(1))
                .clone(),
            Err(_) => script(RELEASE),
        };
        // Failing a message whose effect has happened would only repeat that effect.
        if let Err(error) = ending.exec_async(&mut connection).await {
            tracing::warn!("cannot end the claim {key:?} in Redis, so it runs out: {error}");
        }
        outcome
    }
}
