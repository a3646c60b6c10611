//! The console's logouts, as the controllers keep them.

use crate::v1::{ConsoleSession, EndedSessions};

/// Every broker is sent them with each change of the cluster.
const KEPT: usize = 256;

impl EndedSessions {
    pub fn contains(&self, session: &ConsoleSession) -> bool {
        session.expires_at_s <= self.all_until_s || self.place_of(session).is_ok()
    }

    /// Says whether it is new.
    pub fn insert(&mut self, session: ConsoleSession) -> bool {
        if self.contains(&session) {
            return false;
        }
        let (Ok(place) | Err(place)) = self.place_of(&session);
        self.sessions.insert(place, session);
        if self.sessions.len() > KEPT {
            self.all_until_s = self.sessions.remove(0).expires_at_s;
        }
        true
    }

    fn place_of(&self, session: &ConsoleSession) -> Result<usize, usize> {
        let order = |session: &ConsoleSession| (session.expires_at_s, session.nonce);
        self.sessions.binary_search_by_key(&order(session), order)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_revives_no_session() {
        let session = |expires_at_s, nonce| ConsoleSession { expires_at_s, nonce };
        let mut ended = EndedSessions::default();
        for expires_at_s in (1..=200).rev().chain(201..=400) {
            assert!(ended.insert(session(expires_at_s, 7)));
        }
        assert_eq!(ended.sessions.len(), KEPT);
        assert!((1..=400).all(|expires_at_s| !ended.insert(session(expires_at_s, 7))));
        assert!(!ended.contains(&session(300, 8)));
    }
}
