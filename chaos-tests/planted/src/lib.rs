//! Bugs that the simulator switches on, one at a time, to show that its audit can fail.
//!
//! Without debug assertions none can be planted, so a release holds no trace of them.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    AnswerBeforeFsync,
    DeliverBeforeCommit,
    KeepStateAfterTruncation,
    SkipTruncation,
    ElectNonMember,
    ShrinkWithoutController,
    ForgetAcknowledgements,
    ForgetRepeats,
    CommitTwice,
    FireEarly,
    IgnoreKeyOrder,
    ExpireWithoutDeadLetters,
    CountExpiredFollowers,
    ActOnLateRequests,
    WindowOnWallClock,
    TrustClockLeaps,
    LeasesOnWallClock,
    ForgetLateRollback,
    ForgetSequences,
}

#[cfg(debug_assertions)]
thread_local! {
    static PLANTED: std::cell::Cell<Option<Bug>> = const { std::cell::Cell::new(None) };
}

impl Bug {
    pub const ALL: [Self; 19] = [
        Self::AnswerBeforeFsync,
        Self::DeliverBeforeCommit,
        Self::KeepStateAfterTruncation,
        Self::SkipTruncation,
        Self::ElectNonMember,
        Self::ShrinkWithoutController,
        Self::ForgetAcknowledgements,
        Self::ForgetRepeats,
        Self::CommitTwice,
        Self::FireEarly,
        Self::IgnoreKeyOrder,
        Self::ExpireWithoutDeadLetters,
        Self::CountExpiredFollowers,
        Self::ActOnLateRequests,
        Self::WindowOnWallClock,
        Self::TrustClockLeaps,
        Self::LeasesOnWallClock,
        Self::ForgetLateRollback,
        Self::ForgetSequences,
    ];

    /// For the rest of this thread's life.
    #[cfg(debug_assertions)]
    pub fn plant(self) {
        PLANTED.set(Some(self));
    }

    #[inline]
    pub fn is_planted(self) -> bool {
        #[cfg(debug_assertions)]
        return PLANTED.get() == Some(self);
        #[cfg(not(debug_assertions))]
        false
    }
}
