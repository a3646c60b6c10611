//! Refusals that a classic client keeps from its application. The operators are shown them instead.

use bytes::Bytes;
use compact_str::CompactString;

use super::call::Refusal;
use super::codes::{request, result};
use super::groups;
use super::session::Session;
use super::wire::{Frame, ONE_WAY};

/// What a request is about.
pub struct Subject {
    code: i32,
    group: CompactString,
    topic: CompactString,
    /// Of a heartbeat, which names its groups there.
    body: Bytes,
}

impl Subject {
    /// `None` if the application is told of a refusal.
    pub fn of(frame: &Frame) -> Option<Self> {
        use request::{HEARTBEAT, LITE_PULL, LOCK, PULL, QUERY_OFFSET, SEND_BACK};
        let (code, is_one_way) = (frame.code, frame.flag & ONE_WAY != 0);
        let field =
            |names: [&str; 2]| names.iter().find_map(|name| frame.fields.get(*name)).cloned();
        let is_unheard =
            matches!(code, HEARTBEAT | PULL | LITE_PULL | QUERY_OFFSET | SEND_BACK | LOCK);
        (is_unheard || is_one_way).then(|| Self {
            code,
            group: field(["consumerGroup", "group"]).unwrap_or_default(),
            topic: field(["topic", "b"]).unwrap_or_default(),
            body: if code == HEARTBEAT { frame.body.clone() } else { Bytes::new() },
        })
    }

    /// `has_begun` unless the request was refused as a whole, and at once.
    pub fn report(self, session: &Session, refusal: &Refusal, has_begun: bool) {
        let Self { code, group, topic, body } = self;
        // Nobody repeats a one-way send.
        let is_send = matches!(code, request::SEND | request::SEND_COMPACT | request::SEND_BATCH);
        // A consumer may pull before its first heartbeat has arrived.
        if refusal.is_passing() && !is_send || refusal.code == result::NO_SUBSCRIPTION {
            return;
        }
        if code != request::HEARTBEAT {
            let client_id = session.known().client_id.clone().unwrap_or_default();
            session.door.report_refusal(&client_id, &group, &topic, &refusal.cause);
        } else if !has_begun {
            let (client_id, groups) = groups::names_in(&body);
            for group in groups.iter().map(String::as_str).chain(groups.is_empty().then_some("")) {
                session.door.report_refusal(&client_id, group, "", &refusal.cause);
            }
        }
    }
}
