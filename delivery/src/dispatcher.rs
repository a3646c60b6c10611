mod catalog;
mod leases;
mod polls;
mod selection;
mod sending;

use gimbal_store::record::Record;

use self::polls::Polls;
use crate::{CallerId, Reply, Request, Turn};

/// Makes one epoch's decisions. It holds nothing that must outlive its master.
pub struct Dispatcher {
    polls: Polls,
}

impl Dispatcher {
    /// Writes the epoch's opening record. The state must cover the whole log.
    pub fn open(master: String, turn: &mut Turn<'_>) -> Self {
        turn.log(Record::EpochOpened { master }, &[]);
        Self { polls: Polls::default() }
    }

    /// Every request is answered once, in this turn or a later one, unless it is cancelled.
    pub fn handle(&mut self, caller: CallerId, request: Request, turn: &mut Turn<'_>) {
        let result = match request {
            Request::Send { topic, messages } => {
                match sending::send(caller, &topic, messages, turn) {
                    Ok(topic) => return self.polls.topic_changed(topic),
                    Err(refusal) => Err(refusal),
                }
            }
            Request::Receive(receive) => match self.polls.add(caller, receive, turn) {
                Ok(()) => return,
                Err(refusal) => Err(refusal),
            },
            Request::Ack { topic, group, handles } => {
                leases::acknowledge(&topic, &group, &handles, turn, &mut self.polls)
            }
            Request::ChangeInvisible { topic, group, handle, invisible_ms } => {
                leases::change(&topic, &group, handle, invisible_ms, turn, &mut self.polls)
            }
            Request::DefineTopic(definition) => {
                catalog::define_topic(definition, turn);
                Ok(Reply::Done)
            }
            Request::DefineGroup(definition) => {
                catalog::define_group(definition, turn).map(|_| Reply::Done)
            }
            Request::ListGroups => Ok(catalog::list_groups(turn.state)),
        };
        turn.answer(caller, result);
    }

    /// Forgets a waiting receive, and says whether there was one.
    pub fn cancel(&mut self, caller: CallerId) -> bool {
        self.polls.remove(caller)
    }

    /// Hands out what has become available. Call it after each round of requests, so that a
    /// hand-out rides in the batch that enables it.
    pub fn serve(&mut self, turn: &mut Turn<'_>) {
        self.polls.serve(turn);
    }

    /// Answers the receives that have waited long enough. It writes nothing.
    pub fn expire(&mut self, turn: &mut Turn<'_>) {
        self.polls.expire(turn);
    }

    /// Something that was cold may be readable now.
    pub fn warmed(&mut self) {
        self.polls.warmed();
    }

    /// When `serve` or `expire` next has something to do, if no request comes before.
    pub fn next_wake_ms(&self) -> Option<u64> {
        self.polls.next_wake_ms()
    }
}
