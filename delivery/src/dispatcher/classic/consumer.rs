//! What is known of the consumer behind a request.

use gimbal_store::record::{ClientKey, FilterKey, Style, SubscriptionId, TopicId};

use crate::State;
use crate::dispatcher::definitions;
use crate::subscription::filter_key;

/// A client that has moved to another node says who it is only with its next heartbeat.
#[derive(Clone, Copy)]
pub(super) struct Consumer {
    /// If it is a member.
    pub client: Option<ClientKey>,
    /// Its own, or else that of its fellows.
    pub style: Option<Style>,
    /// What its heartbeat says of the topic.
    pub filter: Option<FilterKey>,
    /// Unless it keeps its own offsets.
    pub subscription: Option<SubscriptionId>,
}

impl Consumer {
    pub fn of(topic: TopicId, group: &str, client: Option<ClientKey>, state: &State) -> Self {
        let crew = state.groups.find(group).and_then(|(id, _)| state.crews.get(&id));
        let member = crew.zip(client).and_then(|(crew, client)| crew.members.get(&client));
        let style = crew.and_then(|crew| crew.speaker(client)).map(|it| it.style);
        let name = &state.topics[topic].definition.name;
        Self {
            client: member.and(client),
            style,
            filter: member.and_then(|it| it.filters.get(name)).map(filter_key),
            subscription: definitions::subscription(topic, group, state)
                .filter(|_| style != Some(Style::Broadcast)),
        }
    }

    /// It asks for the offset whenever it takes a queue or is moved, and otherwise only goes forward.
    pub fn is_push(self) -> bool {
        self.style == Some(Style::Push)
    }
}
