//! A push consumer never extends a lease, so its messages are held for as long as it lives. That is
//! safe only once they have reached it: a reply can be lost with this node or its connection.

use std::time::Duration;

use gimbal_broker::{Broker, Deadline};
use gimbal_proto::v1::{Code, Confirm, Request};
use http_body_util::BodyExt;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};
use tonic::body::Body;

use crate::grpc::HttpResponse;
use crate::link::{Link, Sequel};

/// Messages return after this long unless they are confirmed.
pub const UNCONFIRMED_MS: u64 = 10_000;
/// A client that is heard from this long after a reply has it. An open connection shows nothing: its
/// path may be dropping everything.
const ARRIVES_WITHIN: Duration = Duration::from_millis(500);
const LISTEN_EVERY: Duration = Duration::from_millis(100);
/// A late confirmation still counts while nobody else has been given the messages.
const CONFIRM_WITHIN: Duration = Duration::from_secs(30);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

pub struct Held {
    pub broker: Broker,
    pub link: Link,
    pub sequel: oneshot::Receiver<Sequel>,
    pub confirm: Confirm,
    /// When the client stops waiting for the reply, if it has said.
    pub gives_up_at: Option<Instant>,
}

impl Held {
    pub fn confirm_on_arrival(self, response: HttpResponse) -> HttpResponse {
        let (complete, completed) = oneshot::channel();
        let gives_up_at = self.gives_up_at;
        tokio::spawn(async move {
            if has_arrived(completed, self.sequel, &self.link).await {
                confirm(&self.broker, self.confirm).await;
            }
        });
        // A cancelled reply is dropped before its trailers. After a freeze, the news of that may
        // still be unread when they are written.
        let mut complete = Some(complete);
        response.map(|body| {
            Body::new(body.map_frame(move |frame| {
                if let Some(complete) = complete.take_if(|_| frame.is_trailers())
                    && gives_up_at.is_none_or(|at| Instant::now() < at)
                {
                    _ = complete.send(());
                }
                frame
            }))
        })
    }
}

async fn has_arrived(
    completed: oneshot::Receiver<()>,
    sequel: oneshot::Receiver<Sequel>,
    link: &Link,
) -> bool {
    if completed.await.is_err() {
        return false;
    }
    tokio::select! {
        biased;
        Ok(sequel) = sequel => sequel == Sequel::MovedOn,
        heard = is_heard_from(link) => heard,
    }
}

/// Pings make a live client speak, and end the link of a dead one.
async fn is_heard_from(link: &Link) -> bool {
    sleep(ARRIVES_WITHIN).await;
    let before = link.input_bytes();
    while before.is_some() && link.input_bytes() == before {
        sleep(LISTEN_EVERY).await;
    }
    link.input_bytes().is_some()
}

async fn confirm(broker: &Broker, confirm: Confirm) {
    let deadline = Deadline::after(CONFIRM_WITHIN);
    while let Err(failure) = broker.call(Request::Confirm(confirm.clone()), deadline).await {
        let passes =
            matches!(failure.code(), Code::Unavailable | Code::OutcomeUnknown | Code::Overloaded);
        if !passes || Instant::now() >= deadline.at {
            let Confirm { topic, group, .. } = confirm;
            tracing::warn!(topic, group, %failure, "a push consumer's messages will come again");
            return;
        }
        sleep(PAUSE_AFTER_FAILURE).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn arrival_takes_a_whole_reply_and_then_a_new_poll_or_later_input() {
        let arrived = async |whole: bool, next_poll: Option<&str>, speaks: bool| {
            let guard = Link::open(drop);
            let link = guard.link().clone();
            link.note_poll("c", "orders", "first");
            let sequel = link.sequel("c", "orders", "first".into());
            let (complete, completed) = oneshot::channel();
            whole.then(|| complete.send(()));
            next_poll.inspect(|attempt_id| link.note_poll("c", "orders", attempt_id));
            let client = async {
                // This crossed the reply on its way.
                link.note_input(1);
                sleep(Duration::from_secs(3)).await;
                link.note_input(speaks.into());
                sleep(Duration::from_secs(55)).await;
                drop(guard);
            };
            tokio::join!(has_arrived(completed, sequel, &link), client).0
        };
        assert!(arrived(true, None, true).await);
        assert!(arrived(true, Some("second"), false).await);
        assert!(!arrived(true, None, false).await);
        assert!(!arrived(true, Some("first"), true).await);
        assert!(!arrived(false, Some("second"), true).await);
    }
}
