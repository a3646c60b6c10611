//! Classic consumers that keep their own place, as the official clients do.

mod deploys;
mod moving;
mod redelivery;
mod stalls;
mod subgroups;

use gimbal_store::Spot;
use gimbal_store::record::*;

use super::classic::{ask, crew};
use super::rig::*;
use crate::*;

/// Of queue 0 of one topic, in the group "g".
struct Reader {
    id: &'static str,
    topic: &'static str,
    next: u64,
    read_under: Option<ReadUnder>,
    is_lite: bool,
    spots: Vec<Spot>,
}

impl Reader {
    fn join(rig: &mut Rig, id: &'static str, style: Style, filters: &[(&str, &str)]) -> Self {
        heartbeat(rig, id, style, filters).unwrap();
        Self::of(rig, id, "t", style == Style::Pull)
    }

    fn push(rig: &mut Rig, id: &'static str, tags: &str) -> Self {
        Self::join(rig, id, Style::Push, &[("t", tags)])
    }

    fn of(rig: &mut Rig, id: &'static str, topic: &'static str, is_lite: bool) -> Self {
        let mut reader = Self { id, topic, next: 0, read_under: None, is_lite, spots: Vec::new() };
        reader.take_queue(rig);
        reader
    }

    fn take_queue(&mut self, rig: &mut Rig) {
        let query = QueueRequest::Offset { queue: 0, subscribe: true, client: Some(mark(self.id)) };
        let Some(ClassicReply::Offset(offset)) = ask(rig, self.topic, query) else { panic!() };
        (self.next, self.read_under) = (offset.unwrap_or(0), None);
    }

    fn pull(&mut self, rig: &mut Rig) -> Pulled {
        let pull = Pull {
            from: Slot { queue: 0, offset: self.next },
            max_messages: 99,
            client: Some(mark(self.id)),
            read_under: self.read_under,
            takes_retries: self.is_lite,
            ..Pull::default()
        };
        let Some(ClassicReply::Pulled(pulled)) = ask(rig, self.topic, QueueRequest::Pull(pull))
        else {
            panic!()
        };
        (self.next, self.read_under) = (pulled.next, Some(pulled.read_under));
        self.spots.extend(pulled.messages.iter().map(|it| it.0));
        pulled
    }

    fn bodies(&mut self, rig: &mut Rig) -> Vec<String> {
        self.pull(rig).messages.iter().map(|(_, stored)| rig.body(stored)).collect()
    }

    fn read(&mut self, rig: &mut Rig) -> Vec<String> {
        let bodies = self.bodies(rig);
        self.commit(rig, self.next);
        bodies
    }

    /// Says whether it is told to take its queues anew.
    fn commit(&self, rig: &mut Rig, offset: u64) -> bool {
        let (slot, client) = (Slot { queue: 0, offset }, Some(mark(self.id)));
        let commit = Commit { slot, client, read_under: self.read_under, is_by_tool: false };
        ask(rig, self.topic, QueueRequest::Commit(commit)) == Some(ClassicReply::Misplaced)
    }
}

fn heartbeat(
    rig: &mut Rig,
    id: &str,
    style: Style,
    filters: &[(&str, &str)],
) -> Result<Reply, Refusal> {
    let filter = |text| if text == "*" { FilterText::All } else { tags(text) };
    let member = CrewMember {
        client_id: id.into(),
        style,
        beginning: Beginning::Earliest,
        filters: filters.iter().map(|&(topic, text)| (topic.to_owned(), filter(text))).collect(),
    };
    crew(rig, CrewRequest::Heartbeat { member, line: Line { connection: mark(id), door: 0 } })
}

fn group_offset(rig: &mut Rig) -> u64 {
    let query = QueueRequest::Offset { queue: 0, subscribe: false, client: None };
    let Some(ClassicReply::Offset(offset)) = ask(rig, "t", query) else { panic!() };
    offset.unwrap()
}

fn reset(rig: &mut Rig, start: Start) -> Result<Reply, Refusal> {
    let request = Some(1 << 63 | rig.log_bytes());
    rig.call(to_group("g", GroupRequest::Reset { to: Target::Every(start), request }))
}

const NOTHING: [&str; 0] = [];
