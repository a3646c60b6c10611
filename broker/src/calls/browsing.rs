//! Pages through a topic's messages by the time at which they were stored, in either direction.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;

use gimbal_delivery::{self as delivery, Browse, Found, Place, TopicRequest};
use gimbal_proto::v1::{Code, Failure, FoundMessages, TimeRange};
use gimbal_store::Position;

use super::Calls;
use super::finding::{gather_found, message_of};
use super::gathering::Page;
use crate::Deadline;

/// A place between two pages. Many messages can share a time, so it is a position in each log.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Cursor {
    is_forwards: bool,
    /// By the replica group's number. Only the first page of a listing goes without them.
    positions: BTreeMap<u32, Position>,
}

/// What one part has given, in the order of the browsing.
struct Column {
    number: u32,
    replica_group: String,
    waiting: VecDeque<Found>,
    /// It has more, for which its reply had no room.
    is_cut: bool,
}

impl Calls {
    pub(super) async fn browse(
        &self,
        topic: String,
        TimeRange { from_ms, until_ms }: TimeRange,
        newest: bool,
        cursor: &str,
        limit: u32,
        deadline: Deadline,
    ) -> Result<FoundMessages, Failure> {
        if (1..=from_ms).contains(&until_ms) {
            let problem = "the time range ends before it begins; give a later end";
            return Err(Failure::new(Code::BadRequest, problem));
        }
        let until_ms = if until_ms == 0 { u64::MAX } else { until_ms };
        let start = match cursor {
            "" => Cursor { is_forwards: !newest, positions: BTreeMap::new() },
            text => Cursor::parse(text).ok_or_else(|| {
                Failure::new(Code::BadRequest, "that is no cursor; pass a page's cursor unchanged")
            })?,
        };
        let parts = self.parts_of(&self.fresh_topic(&topic, deadline).await?, deadline);
        let requests = parts.all.iter().map(|part| {
            // One more tells whether there is another page.
            let (browse, limit) = (start.browse(part.number), limit + 1);
            let request = TopicRequest::ListMessages { from_ms, until_ms, browse, limit };
            (part.router.clone(), delivery::Request::Topic { topic: topic.clone(), request })
        });
        let gathered = gather_found(requests.collect(), deadline).await?;
        let mut columns = Vec::new();
        for (router, found) in gathered.answers {
            let replica_group = router.replica_group().to_owned();
            let part = parts.all.iter().find(|part| part.replica_group() == replica_group);
            let number = part.expect("it was asked").number;
            let is_cut = found.last().is_some_and(|last| last.is_cut);
            columns.push(Column { number, replica_group, waiting: found.into(), is_cut });
        }

        let mut onwards = start.clone();
        for part in &parts.all {
            let (Browse::From(position) | Browse::Before(position)) = start.browse(part.number);
            onwards.positions.insert(part.number, position);
        }
        if !start.is_forwards {
            // So that the older pages leave out what is stored from now on.
            for Column { number, waiting, .. } in &columns {
                let end = waiting.front().map_or(0, |newest| newest.stored.at.position + 1);
                onwards.positions.insert(*number, end);
            }
        }
        let (view, mut page) = (self.cluster.view(), Page::large(limit as usize));
        let mut listed = FoundMessages { missing: gathered.missing, ..FoundMessages::default() };
        while let Some(column) = next_column(&mut columns, start.is_forwards)
            && let Some(found) = column.waiting.pop_front_if(|next| page.take(&next.stored.record))
        {
            let position = found.stored.at.position + u64::from(start.is_forwards);
            onwards.positions.insert(column.number, position);
            listed.messages.push(message_of(found, &column.replica_group, &view)?);
        }

        let has_more = columns.iter().any(|column| column.is_cut || !column.waiting.is_empty());
        listed.cut = has_more && listed.messages.len() < limit as usize;
        let onwards = if has_more { onwards.to_string() } else { String::new() };
        let back = match cursor {
            "" => String::new(),
            _ => Cursor { is_forwards: !start.is_forwards, ..start.clone() }.to_string(),
        };
        if start.is_forwards {
            (listed.older, listed.newer) = (back, onwards);
        } else {
            (listed.older, listed.newer) = (onwards, back);
            listed.messages.reverse();
        }
        Ok(listed)
    }
}

/// The one whose message comes next, unless that may be a message that its part has not given.
fn next_column(columns: &mut [Column], is_forwards: bool) -> Option<&mut Column> {
    if columns.iter().any(|column| column.is_cut && column.waiting.is_empty()) {
        return None;
    }
    let filled = columns.iter_mut().filter(|column| !column.waiting.is_empty());
    let order = |column: &&mut Column| match column.waiting[0].place {
        Place::Queued { stored_ms, .. } => (stored_ms, column.number),
        _ => (0, column.number),
    };
    if is_forwards { filled.min_by_key(order) } else { filled.max_by_key(order) }
}

impl Cursor {
    fn browse(&self, number: u32) -> Browse {
        match (self.is_forwards, self.positions.get(&number).copied()) {
            (true, position) => Browse::From(position.unwrap_or(0)),
            (false, position) => Browse::Before(position.unwrap_or(Position::MAX)),
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let mut words = text.split('.');
        let is_forwards = match words.next()? {
            "newer" => true,
            "older" => false,
            _ => return None,
        };
        let positions = words.map(|word| {
            let (number, position) = word.split_once('-')?;
            Some((number.parse().ok()?, position.parse().ok()?))
        });
        Some(Self { is_forwards, positions: positions.collect::<Option<_>>()? })
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(if self.is_forwards { "newer" } else { "older" })?;
        self.positions
            .iter()
            .try_for_each(|(number, position)| write!(formatter, ".{number}-{position}"))
    }
}
