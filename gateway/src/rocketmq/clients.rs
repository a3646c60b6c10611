//! The clients that have a Telemetry stream open on this node, and the topics that they publish to.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard};

use gimbal_proto::limits::{MAX_TOPIC_NAME_BYTES, MAX_TOPICS};
use gimbal_proto::rocketmq::TelemetryCommand;
use gimbal_security::Need;
use tokio::sync::{Notify, Semaphore, mpsc, watch};
use tokio::task::JoinSet;

use super::caller::Caller;
use super::checks::Checker;
use super::standby::Invitations;

/// A producer is not asked about topics past these limits.
const MAX_CHECK_POLLS: usize = 32_768;
/// For one that is not known to use transactions. It must not crowd out those that are.
const MAX_TOPICS_PER_PRODUCER: usize = 1024;
const RESERVED_CHECK_POLLS: usize = MAX_CHECK_POLLS / 2;

#[derive(Clone)]
pub struct Clients {
    by_id: Arc<Mutex<HashMap<String, Client>>>,
    /// One permit is one pair of producer and topic.
    polls: Arc<Semaphore>,
}

#[derive(Default)]
pub struct Client {
    /// The best one for check-backs is the last.
    pub outlets: watch::Sender<Vec<(Outlet, Role)>>,
    pub topics: HashSet<String>,
    pub invitations: Invitations,
    /// A push consumer keeps the mode of its first settings.
    pub started_in_fifo: Option<bool>,
    /// It has sent a half message, decided one or answered a check, so it has a checker.
    is_transactional: bool,
    has_warned: bool,
    /// They end when this is dropped.
    polls: JoinSet<()>,
}

/// What a stream has shown itself to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Consumer,
    Unknown,
    /// See [`super::standby`].
    Standby,
    Producer,
}

/// The way to write to one stream.
#[derive(Clone)]
pub struct Outlet {
    /// Has room for one.
    pub commands: mpsc::Sender<TelemetryCommand>,
    pub namespace: String,
    /// Told when the client answers a probe.
    pub echoes: Arc<Notify>,
}

impl Clients {
    pub fn new() -> Self {
        Self { by_id: Arc::default(), polls: Arc::new(Semaphore::new(MAX_CHECK_POLLS)) }
    }

    /// Adds the stream, or gives it its role.
    pub fn attach(&self, client_id: &str, outlet: &Outlet, role: Role) {
        let mut clients = self.lock();
        let client = clients.entry(client_id.to_owned()).or_default();
        client.outlets.send_modify(|outlets| {
            outlets.retain(|(other, _)| other != outlet);
            outlets.push((outlet.clone(), role));
            outlets.sort_by_key(|(_, role)| *role);
        });
        if role == Role::Producer {
            client.invitations = Invitations::default();
        }
    }

    pub fn detach(&self, client_id: &str, outlet: &Outlet) {
        let mut clients = self.lock();
        let Some(client) = clients.get(client_id) else { return };
        client.outlets.send_modify(|outlets| outlets.retain(|(other, _)| other != outlet));
        if client.outlets.borrow().is_empty() {
            clients.remove(client_id);
        }
    }

    pub fn remove(&self, client_id: &str) {
        self.lock().remove(client_id);
    }

    pub fn is_attached(&self, client_id: &str) -> bool {
        self.lock().contains_key(client_id)
    }

    pub fn has_role(&self, client_id: &str, role: Role) -> bool {
        self.with(client_id, |client| client.outlet(role).is_some()) == Some(true)
    }

    pub fn note_transactional(&self, client_id: &str) {
        self.with(client_id, |client| client.is_transactional = true);
    }

    pub fn is_transactional(&self, client_id: &str) -> bool {
        self.with(client_id, |client| client.is_transactional) == Some(true)
    }

    /// Starts check-backs to the caller for these topics, if it has a stream here and may send.
    pub fn learn<'a>(&self, caller: &Caller, topics: impl IntoIterator<Item = &'a str>) {
        self.with(&caller.client_id, |client| {
            for topic in topics {
                if topic.len() > MAX_TOPIC_NAME_BYTES
                    || client.topics.contains(topic)
                    || caller.gate.identity.check(Need::Send(topic)).is_err()
                {
                    continue;
                }
                let may_poll = client.may_poll(self.polls.available_permits());
                let permit = self.polls.clone().try_acquire_owned().ok();
                let Some(permit) = permit.filter(|_| may_poll) else {
                    if !std::mem::replace(&mut client.has_warned, true) {
                        tracing::warn!(
                            topic,
                            "a producer gets no check-backs for this topic: a broker checks \
                             {MAX_CHECK_POLLS} pairs of producer and topic, and \
                             {MAX_TOPICS_PER_PRODUCER} topics of a producer that has used no \
                             transaction"
                        );
                    }
                    return;
                };
                client.topics.insert(topic.to_owned());
                let checker = Checker {
                    broker: caller.gateway.broker.clone(),
                    gate: caller.gate.clone(),
                    clients: self.clone(),
                    client_id: caller.client_id.clone(),
                    topic: topic.to_owned(),
                    outlets: client.outlets.subscribe(),
                };
                client.polls.spawn(async move {
                    checker.run().await;
                    drop(permit);
                });
            }
        });
    }

    pub fn with<T>(&self, client_id: &str, act: impl FnOnce(&mut Client) -> T) -> Option<T> {
        self.lock().get_mut(client_id).map(act)
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, Client>> {
        self.by_id.lock().expect("no holder of this lock panics")
    }
}

impl Client {
    fn may_poll(&self, free_polls: usize) -> bool {
        if self.is_transactional {
            return self.topics.len() < MAX_TOPICS;
        }
        self.topics.len() < MAX_TOPICS_PER_PRODUCER && free_polls > RESERVED_CHECK_POLLS
    }

    pub fn outlet(&self, role: Role) -> Option<Outlet> {
        let outlets = self.outlets.borrow();
        outlets.iter().rfind(|(_, other)| *other == role).map(|(outlet, _)| outlet.clone())
    }
}

impl Outlet {
    pub fn new(commands: mpsc::Sender<TelemetryCommand>, namespace: String) -> Self {
        Self { commands, namespace, echoes: Arc::default() }
    }

    pub async fn write(&self, command: TelemetryCommand) {
        // A stream that has ended shows in `is_open`.
        _ = self.commands.send(command).await;
    }

    /// Waits until the stream has taken what was written.
    pub async fn flush(&self) {
        _ = self.commands.reserve().await;
    }

    pub fn is_open(&self) -> bool {
        !self.commands.is_closed()
    }
}

impl PartialEq for Outlet {
    fn eq(&self, other: &Self) -> bool {
        self.commands.same_channel(&other.commands)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_topics_and_producers_leave_room_for_transactional_ones() {
        let mut client = Client::default();
        assert!(client.may_poll(MAX_CHECK_POLLS) && !client.may_poll(RESERVED_CHECK_POLLS));
        client.topics.extend((0..MAX_TOPICS_PER_PRODUCER).map(|number| number.to_string()));
        assert!(!client.may_poll(MAX_CHECK_POLLS));
        client.is_transactional = true;
        assert!(client.may_poll(1));
    }

    #[test]
    fn a_client_lasts_as_long_as_any_of_its_streams_and_its_own_is_preferred() {
        let [own, standby] = [(); 2].map(|()| Outlet::new(mpsc::channel(1).0, String::new()));
        let clients = Clients::new();
        let best = || clients.with("p", |it| it.outlets.borrow().last().unwrap().1);
        clients.attach("p", &own, Role::Unknown);
        clients.attach("p", &own, Role::Producer);
        clients.attach("p", &standby, Role::Standby);
        assert_eq!(best(), Some(Role::Producer));
        clients.detach("p", &own);
        assert_eq!(best(), Some(Role::Standby));
        clients.detach("p", &standby);
        assert_eq!(best(), None);
    }
}
