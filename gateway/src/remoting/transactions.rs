//! The end of a transaction, and check-backs. Any producer of a half message's group may be asked.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use gimbal_broker::Deadline;
use gimbal_broker::classic::{Check, Located};
use gimbal_proto::limits::MAX_CLIENT_ID_BYTES;
use gimbal_proto::v1::{EndTransaction, Failure, Request};
use gimbal_security::{Identity, Need};
use tokio::time::sleep;

use super::call::{Call, Refusal, Started, at_once, frame, later, success};
use super::codes::{notice, result};
use super::properties;
use super::quirks::{HOLD, LONG_HOLD};
use super::record::{self, Reader};
use super::session::{MAX_GROUPS, Session, Task};
use super::wire::Frame;

const COMMIT: u32 = 8;
const ROLL_BACK: u32 = 12;
/// Every Java client has it, for its own use.
const INNER_GROUP: &str = "CLIENT_INNER_PRODUCER";
const POLL: Duration = Duration::from_secs(30);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

struct Checker {
    session: Arc<Session>,
    identity: Identity,
    reader: Reader,
    group: String,
    replica_group: String,
}

pub fn end(call: Call) -> Started {
    let commit = match call.number("commitOrRollback")? {
        COMMIT => true,
        ROLL_BACK => false,
        _ => return at_once(success()),
    };
    let (offset, ticket) = (call.number("commitLogOffset")?, call.number("tranStateTableOffset")?);
    let (topic, transaction_id) = call.classic.transaction(offset, ticket).ok_or_else(|| {
        Refusal::new(result::ERROR, "the transaction's topic is not known here; wait for its check")
    })?;
    let end = EndTransaction { topic, transaction_id, commit, by_operator: false };
    let ended = call.gate.call(Request::EndTransaction(end), call.deadline(LONG_HOLD));
    later(async { Ok(ended.await.map(|_| success())?) })
}

/// Has this connection asked about the group's transactions. Gives the name by which the log knows
/// the group, which no other access key can pass for.
pub fn answer_for(call: &Call, group: &str) -> Result<String, Refusal> {
    let checkers = &mut call.session.known().checkers;
    for replica_group in call.classic.replica_groups() {
        let key = (group.to_owned(), replica_group.clone());
        if checkers.contains_key(&key) {
            continue;
        }
        if checkers.len() >= MAX_GROUPS || group.is_empty() || group.len() > MAX_CLIENT_ID_BYTES / 2
        {
            let cause = "a client has at most 1,000 producer groups, with names of 1 to 256 bytes";
            return Err(Refusal::new(result::ERROR, format!("{cause}; change that")));
        }
        let checker = Checker {
            session: call.session.clone(),
            identity: call.gate.identity.clone(),
            reader: Reader { dialect: call.dialect, store_host: call.session.store_host },
            group: group.to_owned(),
            replica_group,
        };
        checkers.insert(key, Task::spawn(checker.run()));
    }
    Ok(qualified(group, &call.gate.identity))
}

pub fn answer_for_only<'a>(
    call: &Call,
    groups: impl Iterator<Item = &'a str>,
) -> Result<(), Refusal> {
    let groups = BTreeSet::from_iter(groups.filter(|group| !["", INNER_GROUP].contains(group)));
    let logs = call.classic.replica_groups();
    call.session
        .known()
        .checkers
        .retain(|(group, log), _| groups.contains(group.as_str()) && logs.contains(log));
    groups.into_iter().try_for_each(|group| answer_for(call, group).map(drop))
}

pub fn stop_answering(call: &Call, group: &str) {
    call.session.known().checkers.retain(|(known, _), _| known != group);
}

fn qualified(group: &str, identity: &Identity) -> String {
    let mut name = group.to_owned();
    identity.qualify(&mut name);
    name
}

impl Checker {
    async fn run(self) {
        let (classic, name) =
            (self.session.door.broker.classic(), qualified(&self.group, &self.identity));
        let mut reached = Vec::new();
        loop {
            let (log, wait_ms) = (self.replica_group.clone(), POLL.as_millis() as u64);
            let Ok(due) = classic
                .poll_checks(log, &name, &reached, wait_ms, Deadline::after(POLL + HOLD))
                .await
            else {
                sleep(PAUSE_AFTER_FAILURE).await;
                continue;
            };
            reached.clear();
            for check in
                due.into_iter().filter(|it| self.identity.check(Need::Send(&it.topic)).is_ok())
            {
                let report = (check.ticket, check.checks);
                if let Ok(question) = self.question(check) {
                    self.session.tell(question).await;
                    reached.push(report);
                }
            }
        }
    }

    fn question(&self, check: Check) -> Result<Frame, Failure> {
        let Check { topic, message, classic_offset, ticket, record_offset, stored_at_ms, checks } =
            check;
        let half =
            Located { message, classic_offset: record_offset, stored_at_ms, ..Located::default() };
        let id = properties::id_of(&record::decode(&half)?).to_owned();
        let (count, mut body) = ((checks + 1).to_string(), BytesMut::new());
        let extra = [
            (properties::PRODUCER_GROUP, &*self.group),
            (properties::TRANSACTIONAL, "true"),
            ("TRANSACTION_CHECK_TIMES", &count),
            ("REAL_TOPIC", &topic),
            ("REAL_QID", "0"),
            ("WAIT", "false"),
        ];
        self.reader.write(&topic, &half, &extra, &mut body)?;
        let question = frame(notice::CHECK_TRANSACTION)
            .with("commitLogOffset", classic_offset)
            .with("tranStateTableOffset", ticket)
            .with("offsetMsgId", record::offset_id(self.reader.store_host, record_offset))
            .with("msgId", &id)
            .with("transactionId", id)
            .with("topic", topic);
        Ok(Frame { body: body.freeze(), ..question })
    }
}
