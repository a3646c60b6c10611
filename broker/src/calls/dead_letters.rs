//! An operator's calls about dead letters. Each stays in the replica group where it failed.

use std::sync::Arc;

use futures_util::FutureExt;
use gimbal_delivery::{self as delivery, TopicRequest};
use gimbal_proto::limits::MAX_REMOVED_DEAD_LETTERS;
use gimbal_proto::v1::{
    ClusterView, Code, DEAD_LETTER_PREFIX, DeadLetter, DeadLetters, Failure, ListDeadLetters,
    RemoveDeadLetters, Removed, Reply,
};

use super::gathering::{Page, all_or_unknown};
use super::parts::Parts;
use super::stored::Published;
use super::{Answer, Calls, names, unexpected_reply};
use crate::Deadline;

impl Calls {
    pub(super) fn list_dead_letters(
        self: &Arc<Self>,
        list: ListDeadLetters,
        deadline: Deadline,
    ) -> Result<Answer, Failure> {
        let cluster = self.cluster.clone();
        self.with_parts(dead_letter_topic(&list.group)?, deadline, move |parts| {
            Ok(read_page(parts, list, cluster.view()).boxed())
        })
    }

    pub(super) fn remove_dead_letters(
        self: &Arc<Self>,
        remove: RemoveDeadLetters,
        deadline: Deadline,
    ) -> Result<Answer, Failure> {
        let RemoveDeadLetters { group, offsets, redrive } = remove;
        if offsets.len() > MAX_REMOVED_DEAD_LETTERS {
            let problem = format!(
                "one call removes at most {MAX_REMOVED_DEAD_LETTERS} dead letters; split it"
            );
            return Err(Failure::new(Code::RequestTooLarge, problem));
        }
        self.with_parts(dead_letter_topic(&group)?, deadline, move |parts| {
            let mut asked = Vec::new();
            for part in &parts.all {
                let own = offsets.iter().filter_map(|offset| part.numbering.own_offset(*offset));
                let offsets: Vec<_> = own.collect();
                if !offsets.is_empty() {
                    let request = TopicRequest::RemoveDeadLetters { offsets, redrive };
                    asked.push(parts.ask_topic(part, request));
                }
            }
            let count = |reply| match reply {
                delivery::Reply::Removed(count) => Ok(count),
                _ => Err(unexpected_reply()),
            };
            Ok(all_or_unknown(asked)
                .map(move |replies| {
                    let count = replies?.into_iter().map(count).sum::<Result<_, _>>()?;
                    Ok(Reply::Removed(Removed { count }))
                })
                .boxed())
        })
    }
}

/// Goes through the parts in turn. It reads each only as far as that reached when the listing first
/// came to it, so letters that are redriven and fail again cannot keep it going.
async fn read_page(
    parts: Parts,
    ListDeadLetters { from_offset, end_offset, .. }: ListDeadLetters,
    view: Arc<ClusterView>,
) -> Result<Reply, Failure> {
    let (mut page, mut listed) = (Page::new(), DeadLetters::default());
    for part in &parts.all {
        let numbering = part.numbering;
        let Some(from) = numbering.own_offset(from_offset.max(numbering.first_offset)) else {
            continue;
        };
        let reply = parts.ask_topic(part, TopicRequest::ListDeadLetters { from }).await?;
        let delivery::Reply::DeadLetters { letters, mut next, end } = reply else {
            return Err(unexpected_reply());
        };
        let end = numbering.own_offset(end_offset).filter(|_| end_offset != 0).unwrap_or(end);
        for letter in &letters {
            let Published { content, offset, origin, .. } =
                Published::read(letter, part.replica_group(), &view)?;
            if offset >= end || !page.take(&content) {
                next = Some(offset);
                break;
            }
            let offset = numbering.offset(offset);
            listed.letters.push(DeadLetter { offset, message: content, origin });
        }
        listed.end_offset = numbering.offset(end);
        listed.next_offset = next.filter(|next| *next < end).map(|next| numbering.offset(next));
        if listed.next_offset.is_some() {
            break;
        }
    }
    Ok(Reply::DeadLetters(listed))
}

fn dead_letter_topic(group: &str) -> Result<String, Failure> {
    names::check_group(group).map(|()| format!("{DEAD_LETTER_PREFIX}{group}"))
}
