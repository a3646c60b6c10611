use gimbal_delivery::Loss;
use gimbal_proto::v1::{MasterLoss, Member, Report, SyncSetChange};
use gimbal_replication::{HITCH_MS, Node, Proposal};
use gimbal_store::{Epoch, Position};

/// What a replica tells the controllers and the rest of its broker.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Status {
    pub cluster_id: u64,
    pub epoch: Epoch,
    pub log_epoch: Epoch,
    pub log_end: Position,
    pub is_full: bool,
    /// Its log has damage that is not mended yet.
    pub is_damaged: bool,
    pub last_loss: Option<Loss>,
    /// As a master has it, or has told this slave; otherwise 0.
    pub master_committed: Position,
    pub sync_ms: u64,
    /// Only a master has these four.
    pub resigns_for: Option<String>,
    pub stalled_ms: Option<u64>,
    pub blocker: Option<String>,
    pub proposal: Option<Proposal>,
    /// It is elected, and does not serve yet.
    pub is_taking_over: bool,
    pub is_slave: bool,
    /// Only a slave with a link to its master has it.
    pub master_progress_age_ms: Option<u64>,
    pub master_stalled_ms: u64,
    pub master_loss: Option<MasterLoss>,
    pub keeps_its_log: bool,
}

impl Status {
    pub fn mastered_epoch(&self) -> Option<Epoch> {
        self.stalled_ms.map(|_| self.epoch)
    }

    /// Whether others should hear of the change at once.
    pub fn is_news_after(&self, earlier: &Self) -> bool {
        let part = |it: &Self| {
            (it.epoch, it.mastered_epoch(), it.is_slave, it.master_progress_age_ms.is_some())
        };
        part(self) != part(earlier)
            || self.master_loss != earlier.master_loss
            || self.is_taking_over != earlier.is_taking_over
            || self.blocker != earlier.blocker
            || self.proposal != earlier.proposal
            || self.resigns_for != earlier.resigns_for
    }

    /// A writer that is stuck says nothing, so the status's own age counts as time without progress.
    pub fn report(&self, age_ms: u64) -> Report {
        Report {
            heard: None,
            registration: None,
            security_files: Vec::new(),
            resigns_for: self.resigns_for.clone(),
            // A takeover that hangs is noticed by the epoch that it does not reach.
            epoch: self.epoch - Epoch::from(self.is_taking_over),
            log_epoch: self.log_epoch,
            log_end: self.log_end,
            stalled_ms: self.stalled_ms.map(|stalled_ms| stalled_ms + age_ms),
            master_progress_age_ms: self.master_progress_age_ms.map(|it| it.saturating_add(age_ms)),
            master_stalled_ms: self.master_stalled_ms,
            master_loss: self.master_loss.map(Into::into),
            keeps_its_log: self.keeps_its_log,
            sync_ms: self.sync_ms + if age_ms >= HITCH_MS { age_ms } else { 0 },
        }
    }

    pub fn sync_set_change(&self, replica_group: &str) -> Option<SyncSetChange> {
        let Proposal { epoch, version, ref members } = *self.proposal.as_ref()?;
        let members = members.iter().map(member_of).collect();
        Some(SyncSetChange { replica_group: replica_group.into(), epoch, version, members })
    }
}

pub(super) fn member_of(node: &Node) -> Member {
    Member { broker: node.broker.clone(), directory: node.directory, incarnation: node.incarnation }
}
