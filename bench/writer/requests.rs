//! The requests that the cases share.

use gimbal_delivery::{
    GroupRequest, Half, Handle, Hold, Member, Outgoing, Receive, Reply, Request, Sequence, Target,
    TopicRequest, mark,
};
use gimbal_proto::v1::{Message, Property};
use gimbal_store::record::{
    FilterText, GroupDefinition, Marks, OnExhausted, Policy, Start, TopicDefinition,
};
use prost::Message as _;

use crate::pair::Pair;

pub const MAX_SEND: u64 = 10_000;

pub fn topic(name: &str, queues: u16) -> Request {
    Request::DefineTopic(TopicDefinition {
        name: name.into(),
        revision: 1,
        created: 1,
        queues,
        sync_acks: true,
        sync_flush: true,
        replica_groups: vec!["g".into()],
        ..Default::default()
    })
}

pub fn group(name: &str, revision: u64, max_attempts: u32) -> Request {
    let (retry_delays_ms, on_exhausted) = (vec![10_000; 64], OnExhausted::Park);
    let policy =
        Policy { max_attempts, retry_delays_ms, on_exhausted, batch_per_key: 1, order: None };
    let start = Some(Start::Earliest);
    Request::DefineGroup(GroupDefinition { name: name.into(), revision, start, policy })
}

pub fn to_topic(topic: &str, request: TopicRequest) -> Request {
    Request::Topic { topic: topic.into(), request }
}

pub fn to_group(topic: &str, group: &str, request: GroupRequest) -> Request {
    Request::Group { topic: topic.into(), group: group.into(), request }
}

/// A small one, which a search for "found" finds.
pub fn message() -> Outgoing {
    with_content(20, 0)
}

pub fn with_content(body_bytes: usize, properties: usize) -> Outgoing {
    let property = |number| Property { name: format!("p{number:03}"), value: "1".into() };
    let message = Message {
        keys: vec!["found".into()],
        body: vec![0; body_bytes].into(),
        properties: (0..properties).map(property).collect(),
        ..Message::default()
    };
    Outgoing {
        fingerprint: fastrand::u128(..).to_le_bytes(),
        spread: fastrand::u16(..),
        content: message.encode_to_vec().into(),
        ..Outgoing::default()
    }
}

pub fn key(number: u64) -> u64 {
    mark(&number.to_string())
}

pub fn keyed(number: u64) -> Outgoing {
    let key = key(number);
    Outgoing { marks: Marks { key, tag: 0 }, spread: key as u16, ..message() }
}

pub fn send_as(
    topic: &str,
    messages: Vec<Outgoing>,
    half: Option<Half>,
    sequence: Option<Sequence>,
) -> Request {
    to_topic(topic, TopicRequest::Send { messages, half, sequence, created: 1, spot: false })
}

pub fn send(topic: &str, messages: Vec<Outgoing>) -> Request {
    send_as(topic, messages, None, None)
}

pub fn member(client_id: &str, filter: FilterText) -> Member {
    Member { client_id: client_id.into(), filter, start: Some(Start::Earliest) }
}

pub fn receive(member: Member, hold: Hold, wait_ms: u64) -> GroupRequest {
    let request = fastrand::u64(..);
    GroupRequest::Receive(Receive {
        member,
        max_messages: 1024,
        hold,
        wait_ms,
        request,
        instance: 0,
    })
}

pub fn handles(reply: Reply) -> Vec<Handle> {
    let Reply::Received(deliveries) = reply else { panic!("{reply:?}") };
    deliveries.into_iter().map(|delivery| delivery.handle).collect()
}

impl Pair {
    /// In sends of the most messages.
    pub fn send_many(&mut self, topic: &str, count: u64, message: impl Fn(u64) -> Outgoing) {
        for first in (0..count).step_by(MAX_SEND as usize) {
            self.ask(send(topic, (first..count.min(first + MAX_SEND)).map(&message).collect()));
        }
    }

    /// One receive of the client "c" in the group "g" of the topic "t".
    pub fn receive(&mut self, hold: Hold) -> Vec<Handle> {
        handles(self.ask(to_group("t", "g", receive(member("c", FilterText::All), hold, 0))))
    }

    pub fn receive_all(&mut self, hold: Hold) -> Vec<Handle> {
        let pages = std::iter::repeat_with(|| self.receive(hold));
        pages.take_while(|page| !page.is_empty()).flatten().collect()
    }

    pub fn reset(&mut self, topic: &str, group: &str, to: Target) {
        let request = Some(self.new_id() | 1 << 63);
        self.ask(to_group(topic, group, GroupRequest::Reset { to, request }));
    }

    /// What `status`, a scrape and the console ask.
    pub fn look(&mut self, topic: &str, group: &str) {
        self.ask(Request::Survey);
        let mut from = 0;
        while let Reply::Groups { next: Some(next), .. } = self.ask(Request::ListGroups { from }) {
            from = next;
        }
        self.ask(Request::DescribeGroup { group: group.into() });
        self.ask(to_topic(topic, TopicRequest::Describe));
        self.ask(to_topic(topic, TopicRequest::ListHotKeys));
        let (from_ms, until_ms) = (self.unix_ms() - 1, u64::MAX);
        self.ask(to_topic(
            topic,
            TopicRequest::ListMessages {
                from_ms,
                until_ms,
                browse: gimbal_delivery::Browse::From(0),
                limit: 1000,
            },
        ));
        self.ask(Request::Search { topic: Some(topic.into()), term: "found".into(), limit: 100 });
        let mut after = None;
        while let Reply::Measured { next: Some(next), .. } = self.ask(Request::Measure { after }) {
            after = Some(next);
        }
        self.row("status, scrape, describe, list and find");
    }

    pub fn delete_topic(&mut self, topic: &str) {
        self.ask(to_topic(topic, TopicRequest::Delete { created: 1 }));
    }

    /// Every way in which a node comes to its state, or loses its part.
    pub fn change_roles(&mut self) {
        self.fail_over();
        self.row("a handover");
        self.depose(|pair| _ = pair.start(topic("lost", 1), 1000));
        self.take_answers();
        self.row("a master is deposed, and reloads its state");
        self.replace_slave();
        self.row("an empty slave is seeded");
    }
}
