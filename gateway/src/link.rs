//! What a node knows of one client connection, and what follows when it ends.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};

use gimbal_proto::limits::{MAX_CLIENT_ID_BYTES, MAX_TOPIC_NAME_BYTES};
use tokio::sync::oneshot;

/// A client past this limit is noticed by its silence instead.
const MAX_CLIENTS: usize = 1024;
/// Pairs of client and topic. Past this limit a reply is confirmed by other input alone.
const MAX_POLLED: usize = 4096;

/// A connection, or an Exchange stream.
#[derive(Clone, Default)]
pub struct Link(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    id: u64,
    ended: bool,
    input_bytes: u64,
    /// The consumers, each with the topics that it has polled.
    clients: HashMap<String, HashMap<String, Option<LastReply>>>,
    polled: usize,
    has_unreachable_producer: bool,
    /// Pairs of producer and topic with half messages that were sent before it had a stream here.
    early_halves: BTreeSet<(String, String)>,
}

struct LastReply {
    attempt_id: String,
    sequel: oneshot::Sender<Sequel>,
}

/// What a client's next poll says about the reply before it.
#[derive(Debug, PartialEq, Eq)]
pub enum Sequel {
    MovedOn,
    AskedAgain,
}

/// Ends its link when it is dropped, and reports each consumer that the link carried.
pub struct LinkGuard<F: Fn(String)> {
    link: Link,
    on_lost: F,
}

impl Link {
    pub fn open<F: Fn(String)>(on_lost: F) -> LinkGuard<F> {
        let state = State { id: fastrand::u64(1..), ..State::default() };
        LinkGuard { link: Self(Arc::new(state.into())), on_lost }
    }

    /// Unlike any other link's, on any node. 0 once it has ended.
    pub fn id(&self) -> u64 {
        self.state().id
    }

    pub fn note_input(&self, bytes: usize) {
        self.state().input_bytes += bytes as u64;
    }

    /// How much the client has sent. `None` once the link has ended.
    pub fn input_bytes(&self) -> Option<u64> {
        let state = self.state();
        (!state.ended).then_some(state.input_bytes)
    }

    pub fn note_consumer(&self, client_id: &str) {
        let clients = &mut self.state().clients;
        let fits = (1..=MAX_CLIENT_ID_BYTES).contains(&client_id.len());
        if fits && clients.len() < MAX_CLIENTS && !clients.contains_key(client_id) {
            clients.insert(client_id.to_owned(), HashMap::new());
        }
    }

    pub fn note_poll(&self, client_id: &str, topic: &str, attempt_id: &str) {
        self.note_consumer(client_id);
        let State { clients, polled, .. } = &mut *self.state();
        let Some(topics) = clients.get_mut(client_id) else { return };
        match topics.get_mut(topic).map(Option::take) {
            Some(Some(last)) => {
                let repeats = !attempt_id.is_empty() && attempt_id == last.attempt_id;
                _ = last.sequel.send(if repeats { Sequel::AskedAgain } else { Sequel::MovedOn });
            }
            None if *polled < MAX_POLLED && topic.len() <= MAX_TOPIC_NAME_BYTES => {
                topics.insert(topic.to_owned(), None);
                *polled += 1;
            }
            _ => {}
        }
    }

    pub fn has_polled(&self, client_id: &str, topic: &str) -> bool {
        self.state().clients.get(client_id).is_some_and(|topics| topics.contains_key(topic))
    }

    pub fn has_polled_any(&self, client_id: &str) -> bool {
        self.state().clients.contains_key(client_id)
    }

    /// Resolves with the client's next poll of the topic, or fails if that will not be told.
    pub fn sequel(
        &self,
        client_id: &str,
        topic: &str,
        attempt_id: String,
    ) -> oneshot::Receiver<Sequel> {
        let (sequel, told) = oneshot::channel();
        let clients = &mut self.state().clients;
        if let Some(last) = clients.get_mut(client_id).and_then(|topics| topics.get_mut(topic)) {
            *last = Some(LastReply { attempt_id, sequel });
        }
        told
    }

    /// A producer on this connection has no telemetry stream for check-backs.
    pub fn note_unreachable_producer(&self) {
        self.state().has_unreachable_producer = true;
    }

    pub fn take_unreachable_producer(&self) -> bool {
        std::mem::take(&mut self.state().has_unreachable_producer)
    }

    pub fn note_early_half(&self, client_id: &str, topic: &str) {
        let early = &mut self.state().early_halves;
        if early.len() < MAX_CLIENTS {
            early.insert((client_id.to_owned(), topic.to_owned()));
        }
    }

    /// Their topics.
    pub fn take_early_halves(&self, client_id: &str) -> Vec<String> {
        let early = &mut self.state().early_halves;
        early.extract_if(.., |(client, _)| client == client_id).map(|(_, topic)| topic).collect()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("no holder of this lock panics")
    }
}

impl<F: Fn(String)> LinkGuard<F> {
    pub fn link(&self) -> &Link {
        &self.link
    }
}

impl<F: Fn(String)> Drop for LinkGuard<F> {
    fn drop(&mut self) {
        let ended = State { ended: true, ..State::default() };
        let last = std::mem::replace(&mut *self.link.state(), ended);
        last.clients.into_keys().for_each(&self.on_lost);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    #[test]
    fn each_consumer_is_lost_once_and_their_number_is_bounded() {
        let lost = RefCell::new(Vec::new());
        let guard = Link::open(|client_id| lost.borrow_mut().push(client_id));
        let link = guard.link().clone();
        link.note_consumer("");
        for index in 0..2 * MAX_CLIENTS {
            link.note_poll(&(index / 2).to_string(), "orders", "");
        }
        link.note_consumer("one too many");
        assert!(link.input_bytes().is_some() && lost.borrow().is_empty());
        drop(guard);
        assert_eq!(link.input_bytes(), None);
        let mut lost: Vec<usize> = lost.take().iter().map(|id| id.parse().unwrap()).collect();
        lost.sort_unstable();
        assert_eq!(lost, Vec::from_iter(0..MAX_CLIENTS));
    }

    #[test]
    fn only_that_clients_next_poll_of_the_topic_is_a_sequel() {
        let link = Link::default();
        let sequel_of = |first: &str, next: &str| {
            link.note_poll("c", "orders", first);
            let mut told = link.sequel("c", "orders", first.into());
            link.note_poll("other", "orders", next);
            link.note_poll("c", "refunds", next);
            assert!(told.try_recv().is_err());
            link.note_poll("c", "orders", next);
            told.try_recv().unwrap()
        };
        assert_eq!(sequel_of("1", "2"), Sequel::MovedOn);
        assert_eq!(sequel_of("3", "3"), Sequel::AskedAgain);
        assert_eq!(sequel_of("", ""), Sequel::MovedOn);
    }
}
