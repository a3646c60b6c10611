//! Compares this replica's state with the master's, checkpoint by checkpoint.

use gimbal_store::record::Digest;

/// Either digest of a checkpoint may come first.
#[derive(Default)]
pub(super) struct Digests {
    own: Option<Digest>,
    logged: Option<Digest>,
    pub mismatches: u32,
    /// The master's records fit the master's state, so that is the one to keep.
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
        self.own.take()
    }

    fn compare(&mut self) {
        let Some(logged) = self.logged else { return };
        if self.own.take_if(|own| own.position == logged.position).is_some_and(|own| own != logged)
        {
            tracing::error!(
                position = logged.position,
                "this replica's state differs from the master's, which will replace it; \
                 test this machine's memory, and report a bug if that is sound"
            );
            self.mismatches += 1;
            self.wants_seed = true;
        }
    }
}
