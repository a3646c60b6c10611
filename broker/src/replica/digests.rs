//! Compares this replica's state with the master's, checkpoint by checkpoint.

use gimbal_store::Position;
use gimbal_store::record::Digest;

/// Either digest of a checkpoint may come first.
#[derive(Default)]
pub(super) struct Digests {
    own: Option<Digest>,
    logged: Option<Digest>,
    pub mismatches: u32,
    has_replayed: bool,
    /// The state and its snapshot here are wrong, and are to be made anew from the log.
    pub wrong_at: Option<Position>,
    /// The master's records fit the master's state, so in the end that is the one to keep.
    pub wants_seed: bool,
}

impl Digests {
    pub fn on_own(&mut self, digest: Digest) {
        self.own = Some(digest);
        self.compare();
    }

    pub fn on_logged(&mut self, digest: Digest) {
        self.logged = Some(digest);
        self.compare();
    }

    /// For a master: the digest that no record tells of yet.
    pub fn take_unlogged(&mut self) -> Option<Digest> {
        self.wrong_at = None;
        self.own.take()
    }

    fn compare(&mut self) {
        let Some(logged @ Digest { position, .. }) = self.logged else { return };
        let Some(own) = self.own.take_if(|own| own.position == position) else { return };
        if own == logged {
            self.has_replayed = false;
            return;
        }
        self.mismatches += 1;
        if std::mem::replace(&mut self.has_replayed, true) {
            tracing::error!(
                position,
                "the master's state does not follow from its log, and replaces this replica's; \
                 test the memory of the master's machine, and report a bug if that is sound"
            );
            self.wants_seed = true;
        } else {
            tracing::error!(
                position,
                "this replica's state differs from the master's; replaying the log. \
                 If that mends it, test this machine's memory"
            );
            self.wrong_at = Some(position);
        }
    }
}
