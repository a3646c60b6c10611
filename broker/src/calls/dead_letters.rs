//! An operator's calls about dead letters. Each stays in the replica group where it failed.

use std::sync::Arc;

use futures_util::FutureExt;
use gimbal_delivery::{self as delivery, Refusal, TopicRequest};
use gimbal_proto::limits::MAX_REMOVED_DEAD_LETTERS;
use gimbal_proto::v1::{
    ClusterView, Code, DEAD_LETTER_PREFIX, DeadLetter, DeadLetters, Failure, ListDeadLetters,
    RemoveDeadLetters, Removed, Reply,
};
use gimbal_store::record::GroupDefinition;

use super::gathering::{Page, all_or_unknown};
use super::parts::{Missing, Parts};
use super::stored::Published;
use super::{Answer, Calls, failure_of, names, unexpected_reply};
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
        let RemoveDeadLetters { group, offsets, redrive, seen } = remove;
        if offsets.len() > MAX_REMOVED_DEAD_LETTERS {
            let problem = format!(
                "one call removes at most {MAX_REMOVED_DEAD_LETTERS} dead letters; split it"
            );
            return Err(Failure::new(Code::RequestTooLarge, problem));
        }
        if !seen.is_empty() && seen.len() != offsets.len() {
            let problem = "the versions do not match the offsets; give one for each, or none";
            return Err(Failure::new(Code::BadRequest, problem));
        }
        self.with_parts(dead_letter_topic(&group)?, deadline, move |parts| {
            let mut asked = Vec::new();
            for part in &parts.all {
                let (mut own, mut versions) = (Vec::new(), Vec::new());
                for (index, offset) in offsets.iter().enumerate() {
                    if let Some(offset) = part.numbering.own_offset(*offset) {
                        own.push(offset);
                        versions.extend(seen.get(index));
                    }
                }
                if !own.is_empty() {
                    let request =
                        TopicRequest::RemoveDeadLetters { offsets: own, seen: versions, redrive };
                    asked.push(parts.ask_topic(part, request));
                }
            }
            let named = offsets.len() as u32;
            Ok(all_or_unknown(asked).map(move |replies| add_up_removed(replies?, named)).boxed())
        })
    }

    /// A master makes a group's topic of dead letters only if it knows the group. One that was made
    /// on first use may be known only to other logs, so `read` gets a second try.
    pub(super) fn read_dead_letters(
        self: &Arc<Self>,
        topic: String,
        deadline: Deadline,
        read: impl Fn(&Arc<Self>) -> Result<Answer, Failure> + Send + 'static,
    ) -> Result<Answer, Failure> {
        let (calls, first) = (self.clone(), read(self)?);
        Ok(Box::pin(async move {
            match first.await {
                Err(failure) if failure.code() == Code::TopicNotFound => {
                    calls.cluster.refresh(deadline).await;
                    calls.introduce_owner(&topic, deadline).await?;
                    read(&calls)?.await
                }
                outcome => outcome,
            }
        }))
    }

    /// Has every log know the group whose dead letters the topic holds, if it is such a topic.
    pub(super) async fn introduce_owner(
        &self,
        topic: &str,
        deadline: Deadline,
    ) -> Result<(), Failure> {
        let owner = self.find_owner(topic, deadline).await?;
        let routers = self.every_router();
        if let Some(owner) = owner.filter(|_| routers.len() > 1) {
            for router in routers {
                // It is queued ahead of the requests that need it.
                drop(router.ask(delivery::Request::DefineGroup(owner.clone()), deadline));
            }
        }
        Ok(())
    }

    /// Fails for the dead letters of a group that does not exist. Gives the group's definition if
    /// only the logs have it.
    pub(super) async fn find_owner(
        &self,
        topic: &str,
        deadline: Deadline,
    ) -> Result<Option<GroupDefinition>, Failure> {
        let owner = topic.strip_prefix(DEAD_LETTER_PREFIX);
        let Some(owner) = owner.filter(|name| self.cluster.view().consumer_group(name).is_none())
        else {
            return Ok(None);
        };
        match self.group_reports(owner, deadline).await {
            Ok((mut reports, _)) => Ok(reports.pop().map(|(_, report)| report.definition)),
            Err(failure) if failure.code() == Code::GroupNotFound => {
                Err(failure_of(&Refusal::UnknownOwner(owner.into())))
            }
            Err(failure) => Err(failure),
        }
    }
}

fn add_up_removed(replies: Vec<delivery::Reply>, named: u32) -> Result<Reply, Failure> {
    let mut removed = Removed::default();
    for reply in replies {
        let delivery::Reply::Removed { count, without_topic } = reply else {
            return Err(unexpected_reply());
        };
        removed.count += count;
        removed.without_topic += without_topic;
    }
    removed.gone = named.saturating_sub(removed.count + removed.without_topic);
    Ok(Reply::Removed(removed))
}

/// Goes through the parts in turn. It reads each only as far as that reached when the listing first
/// came to it, so letters that are redriven and fail again cannot keep it going.
async fn read_page(
    parts: Parts,
    ListDeadLetters { from_offset, end_offset, partial, .. }: ListDeadLetters,
    view: Arc<ClusterView>,
) -> Result<Reply, Failure> {
    let (mut page, mut listed) = (Page::new(), DeadLetters::default());
    let mut missing = Missing::new(partial);
    for part in &parts.all {
        let numbering = part.numbering;
        let Some(from) = numbering.own_offset(from_offset.max(numbering.first_offset)) else {
            continue;
        };
        let asked = parts.ask_topic(part, TopicRequest::ListDeadLetters { from });
        let Some(reply) = missing.or_reply(&parts, part, asked).await? else { continue };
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
            listed.letters.push(DeadLetter {
                offset,
                message: content,
                origin,
                version: letter.version(),
            });
        }
        listed.end_offset = numbering.offset(end);
        listed.next_offset = next.filter(|next| *next < end).map(|next| numbering.offset(next));
        if listed.next_offset.is_some() {
            break;
        }
    }
    Ok(Reply::DeadLetters(DeadLetters { missing: missing.replica_groups, ..listed }))
}

fn dead_letter_topic(group: &str) -> Result<String, Failure> {
    names::check_group(group).map(|()| format!("{DEAD_LETTER_PREFIX}{group}"))
}
