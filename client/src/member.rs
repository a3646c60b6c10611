//! A client's consumers, as members of their groups.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use gimbal_proto::v1::{Presence, Request, Sign};

use crate::{Client, Result};

/// One consumer. It has an id of its own, since the broker keeps one filter for each id.
#[derive(Debug)]
pub(crate) struct Member {
    client: Client,
    id: String,
}

impl Member {
    pub fn new(client: &Client) -> Arc<Self> {
        let number = client.members().0.made.fetch_add(1, Ordering::Relaxed) + 1;
        Arc::new(Self { client: client.clone(), id: format!("{}-{number}", client.id()) })
    }

    /// Starts its heartbeats, and gives the id for a receive.
    pub fn join(&self) -> String {
        let mut joined = self.client.members().joined();
        if !joined.contains(&self.id) {
            joined.insert(self.id.clone());
        }
        self.id.clone()
    }

    /// The call is queued at once.
    pub fn leave(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        let id = self.client.members().joined().take(&self.id);
        let left = id.map(|id| self.client.call_for_done(farewell(id)));
        async {
            match left {
                Some(left) => left.await,
                None => Ok(()),
            }
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        drop(self.leave());
    }
}

/// The members that have joined, shared with the connection that sends their heartbeats.
#[derive(Clone, Debug, Default)]
pub(crate) struct Members(Arc<Roll>);

#[derive(Debug, Default)]
struct Roll {
    made: AtomicU64,
    joined: Mutex<BTreeSet<String>>,
}

impl Members {
    pub fn heartbeats(&self) -> Vec<Request> {
        self.joined().iter().map(|id| presence(id.clone(), Sign::Alive)).collect()
    }

    pub fn take_all(&self) -> BTreeSet<String> {
        std::mem::take(&mut self.joined())
    }

    fn joined(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.0.joined.lock().expect("no holder of this lock panics")
    }
}

pub(crate) fn farewell(id: String) -> Request {
    presence(id, Sign::Closed)
}

fn presence(client_id: String, sign: Sign) -> Request {
    Request::Presence(Presence { client_id, sign: sign.into(), subscribed: None })
}
