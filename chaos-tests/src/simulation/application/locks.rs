//! Two orderly classic consumers, which take, renew, release and abandon the queues' locks.

use gimbal_delivery::{ClassicReply, GroupRequest, QueueRequest, Reply};
use gimbal_store::record::ClientKey;

use super::{BUSINESS, QUEUES, of_group};
use crate::simulation::World;
use crate::simulation::audit::Deed;
use crate::simulation::calls::{Call, Heard};

const GROUP: &str = "orderly";

#[derive(Default)]
pub struct Lockers {
    pub answers: Vec<LockAnswer>,
    /// This one has died with its locks, and comes back after the lull.
    absent: Option<ClientKey>,
}

#[derive(Clone, Copy, Debug)]
pub struct LockAnswer {
    pub client: ClientKey,
    pub queue: u16,
    pub is_granted: bool,
    pub asked_ms: u64,
    pub answered_ms: u64,
}

impl World {
    pub(super) fn compete_for_locks(&mut self) {
        if !self.workload.has_locks || self.application.is_ending {
            return;
        }
        let (client, queue) = (self.random.u64(1..=2), self.random.u16(..QUEUES));
        let absent = &mut self.application.lockers.absent;
        if self.now_ms < self.application.lull_until_ms {
            if *absent.get_or_insert(client) == client {
                return;
            }
        } else if self.random.u8(..8) > 0 {
            return;
        }
        let queues = vec![queue];
        let (request, deed) = match self.random.u8(..6) {
            0 => (QueueRequest::Unlock { client, queues }, Deed::Unlock(client, queue)),
            _ => (QueueRequest::Lock { client, queues }, Deed::Lock(client, queue)),
        };
        let call = Call::new(of_group(BUSINESS, GROUP, GroupRequest::Queue(request)), Some(deed));
        let asked_ms = self.now_ms;
        self.call(call, move |world, heard| match heard {
            Heard::Reply(Reply::Classic(ClassicReply::Locked(granted)), (_, answered_ms)) => {
                let is_granted = granted.contains(&queue);
                let answer = LockAnswer { client, queue, is_granted, asked_ms, answered_ms };
                world.application.lockers.answers.push(answer);
            }
            Heard::Refused(refusal) => panic!("a lock was answered {refusal:?}"),
            _ => {}
        });
    }
}
