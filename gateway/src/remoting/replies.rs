//! Request and reply. A reply is a message in one topic, tagged with its requester. The requester's
//! connection reads that topic, so it does not matter which node the responder uses.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use gimbal_broker::Deadline;
use gimbal_broker::classic::{FilterText, Located, Pull, Queue};
use gimbal_proto::body;
use gimbal_proto::limits::MAX_MESSAGE_ID_BYTES;
use gimbal_proto::v1::{Failure, Message};
use tokio::time::{Instant, sleep};

use super::call::{Call, Refusal, frame};
use super::codes::{notice, result};
use super::properties::{self, Properties, property};
use super::quirks::{HOLD, MAX_PULL_WAIT_MS};
use super::route::{self, REPLY_TOPIC};
use super::session::{Session, Task};
use super::wire::Frame;
use super::{REGION, record};
use crate::metrics::unix_ms;

const OWN_TOPIC: &str = "REAL_TOPIC";
const MAX_AWAITED: usize = 10_000;
const MAX_TIME_TO_LIVE_MS: u64 = 10 * 60 * 1000;
/// The first reply may be stored before its reader has begun, so that starts this far back.
const LOOK_BACK_MESSAGES: u64 = 10_000;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(200);

/// The reply as it is stored. Its own tag and topic, which may be in a namespace, go with it.
pub fn address(mut reply: Message, topic: &str, requester: &str) -> Message {
    reply.properties.extend([property("TAGS", &reply.tag), property(OWN_TOPIC, topic)]);
    Message { tag: tag_of(requester), deliver_at_ms: 0, delay_ms: 0, ..reply }
}

fn tag_of(client_id: &str) -> String {
    format!("{:08x}", crc32fast::hash(client_id.as_bytes()))
}

/// If these are the properties of a request, its reply will be passed to this connection.
pub fn expect(call: &Call, properties: &Properties<'_>) -> Result<(), Refusal> {
    let (Some(id), Some(requester)) =
        (properties.get("CORRELATION_ID"), properties.get("REPLY_TO_CLIENT"))
    else {
        return Ok(());
    };
    let mut known = call.session.known();
    // A consumer that sends a request on is not its requester.
    if properties.contains_key(properties::OFFSET) || id.len() > MAX_MESSAGE_ID_BYTES {
        return Ok(());
    }
    if known.awaited_replies.len() >= MAX_AWAITED {
        known.awaited_replies.retain(|_, until| *until > Instant::now());
    }
    if known.awaited_replies.len() >= MAX_AWAITED {
        return Err(Refusal::new(result::BUSY, "10,000 requests await their replies; send less"));
    }
    let time_to_live_ms = properties.get("TTL").and_then(|ms| ms.parse().ok()).unwrap_or(u64::MAX);
    let until = Instant::now() + Duration::from_millis(time_to_live_ms.min(MAX_TIME_TO_LIVE_MS));
    known.awaited_replies.insert((*id).to_owned(), until);
    let (session, tag) = (call.session.clone(), tag_of(requester));
    known.reply_reader.get_or_insert_with(|| Task::spawn(read(session, tag)));
    Ok(())
}

async fn read(session: Arc<Session>, tag: String) {
    let mut offset = None;
    loop {
        _ = follow(&session, &tag, &mut offset).await;
        sleep(PAUSE_AFTER_FAILURE).await;
    }
}

async fn follow(
    session: &Session,
    tag: &str,
    offset: &mut Option<u64>,
) -> Result<Infallible, Failure> {
    route::create(session, REPLY_TOPIC, 1, Deadline::after(HOLD)).await?;
    let (classic, queue) =
        (session.door.broker.classic(), Queue { topic: REPLY_TOPIC.into(), number: 0 });
    let offset = match offset {
        Some(offset) => offset,
        None => {
            let bounds = classic.bounds(queue.clone(), 0, Deadline::after(HOLD)).await?;
            offset.insert(bounds.end.saturating_sub(LOOK_BACK_MESSAGES).max(bounds.start))
        }
    };
    loop {
        let pull = Pull {
            queue: queue.clone(),
            group: String::new(),
            offset: *offset,
            max_messages: 256,
            filter: Some(FilterText::Tags(tag.to_owned())),
            client_id: None,
            read_under: None,
            takes_retries: false,
            wait_ms: MAX_PULL_WAIT_MS,
        };
        let pulled = classic
            .pull(pull, Deadline::after(Duration::from_millis(MAX_PULL_WAIT_MS.into()) + HOLD))
            .await?;
        *offset = pulled.next;
        for located in &pulled.messages {
            let message = record::decode(located)?;
            let id = properties::find(&message, "CORRELATION_ID");
            if id.is_some_and(|id| session.known().awaited_replies.remove(id).is_some()) {
                session.tell(notice_of(message, located, session)?).await;
            }
        }
    }
}

fn notice_of(mut message: Message, located: &Located, session: &Session) -> Result<Frame, Failure> {
    message.tag = properties::find(&message, "TAGS").unwrap_or_default().to_owned();
    let topic = properties::find(&message, OWN_TOPIC).unwrap_or(REPLY_TOPIC).to_owned();
    message.properties.retain(|property| property.name != OWN_TOPIC);
    let added = vec![
        ("PUSH_REPLY_TIME", unix_ms().to_string()),
        ("MSG_REGION", REGION.into()),
        ("TRACE_ON", "true".into()),
    ];
    let notice = frame(notice::REPLY)
        .with("producerGroup", "")
        .with("topic", topic)
        .with("defaultTopic", "")
        .with("defaultTopicQueueNums", 1)
        .with("queueId", 0)
        .with("sysFlag", 0)
        .with("flag", message.flag)
        .with("reconsumeTimes", 0)
        .with("unitMode", false)
        .with("properties", properties::to_text(&message, located, &added))
        .with("bornTimestamp", message.born_at_ms)
        .with("bornHost", record::born_host(&message))
        .with("storeTimestamp", located.stored_at_ms)
        .with("storeHost", session.store_host);
    Ok(Frame { body: body::expand(&message.body, message.codec())?, ..notice })
}
