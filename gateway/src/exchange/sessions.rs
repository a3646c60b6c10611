//! Keeps the producer sessions of different access keys apart.

use std::cell::Cell;

use gimbal_proto::v1::{Publish, Request};
use openssl::sha::Sha256;

/// A stream has one session as a rule, so the last one is remembered: as given, and as qualified.
#[derive(Default)]
pub struct Sessions(Cell<(u64, u64)>);

impl Sessions {
    /// Replaces a send's session with one that no other key can name, even if it knows the number.
    pub fn qualify(&self, key: &str, request: &mut Request) {
        let Request::Send(Publish { sequence: Some(sequence), .. }) = request else { return };
        // It is illegal, and the broker says so.
        if sequence.session == 0 {
            return;
        }
        if self.0.get().0 != sequence.session {
            let mut hash = Sha256::new();
            hash.update(&sequence.session.to_le_bytes());
            hash.update(key.as_bytes());
            let start = *hash.finish().first_chunk().expect("it has 32 bytes");
            self.0.set((sequence.session, u64::from_le_bytes(start).max(1)));
        }
        sequence.session = self.0.get().1;
    }
}

#[cfg(test)]
mod tests {
    use gimbal_proto::v1::Sequence;

    use super::*;

    fn qualified(sessions: &Sessions, key: &str, session: u64) -> u64 {
        let sequence = Some(Sequence { session, ..Sequence::default() });
        let mut request = Request::Send(Publish { sequence, ..Publish::default() });
        sessions.qualify(key, &mut request);
        let Request::Send(publish) = request else { panic!("another request") };
        publish.sequence.unwrap().session
    }

    #[test]
    fn a_session_is_the_same_on_every_stream_of_its_key_and_on_no_other() {
        let shop = Sessions::default();
        let [first, other, again, illegal] = [7, 8, 7, 0].map(|it| qualified(&shop, "shop", it));
        assert!(first == again && first != other && illegal == 0);
        assert_eq!(qualified(&Sessions::default(), "shop", 7), first);
        for guess in [7, first] {
            assert_ne!(qualified(&Sessions::default(), "stranger", guess), first);
        }
    }
}
