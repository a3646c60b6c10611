use std::io;

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{EntryPayload, RaftSnapshotBuilder};
use tokio::sync::watch;

use super::{Storage, Write};
use crate::format::{decode, encode};
use crate::metadata::Metadata;
use crate::raft::{LogId, Membership, Snapshot, SnapshotMeta, Types};

/// Lives in memory, and is rebuilt at each start from the snapshot and the log.
pub struct StateMachine {
    storage: Storage,
    applied: SnapshotMeta,
    metadata: watch::Sender<Metadata>,
}

/// The state at one log position, on its way to the disk.
pub struct SnapshotBuilder {
    storage: Storage,
    snapshot: Snapshot,
}

impl StateMachine {
    pub fn new(storage: Storage) -> io::Result<Self> {
        let (applied, metadata) = match &storage.contents().snapshot {
            Some((meta, data)) => (meta.clone(), decode(data)?),
            None => Default::default(),
        };
        Ok(Self { storage, applied, metadata: watch::Sender::new(metadata) })
    }

    pub fn metadata(&self) -> watch::Receiver<Metadata> {
        self.metadata.subscribe()
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = Vec<u8>;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, Membership)> {
        Ok((self.applied.last_log_id, self.applied.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let mut outcome = Ok(());
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Normal(command) => {
                    self.metadata.send_modify(|metadata| outcome = metadata.apply(&command));
                }
                EntryPayload::Membership(membership) => {
                    self.applied.last_membership = Membership::new(Some(entry.log_id), membership);
                }
            }
            self.applied.last_log_id = Some(entry.log_id);
            if let Some(responder) = responder {
                responder.send(outcome);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        let data = encode(&*self.metadata.borrow());
        let snapshot = Snapshot { meta: self.applied.clone(), snapshot: data };
        SnapshotBuilder { storage: self.storage.clone(), snapshot }
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, data: Vec<u8>) -> io::Result<()> {
        let metadata = decode(&data)?;
        self.storage.save_snapshot(meta.clone(), data).await?;
        self.applied = meta.clone();
        self.metadata.send_replace(metadata);
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        let stored = self.storage.contents().snapshot.clone();
        Ok(stored.map(|(meta, snapshot)| Snapshot { meta, snapshot }))
    }
}

impl RaftSnapshotBuilder<Types> for SnapshotBuilder {
    type SnapshotData = Vec<u8>;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let Snapshot { meta, snapshot } = self.snapshot.clone();
        self.storage.save_snapshot(meta, snapshot).await?;
        Ok(self.snapshot.clone())
    }
}

impl Storage {
    async fn save_snapshot(&self, meta: SnapshotMeta, data: Vec<u8>) -> io::Result<()> {
        let durable = {
            let mut contents = self.contents();
            // A snapshot from the leader can overtake one that is being built here.
            if contents.snapshot.as_ref().is_some_and(|(it, _)| it.last_log_id > meta.last_log_id) {
                return Ok(());
            }
            contents.snapshot = Some((meta.clone(), data.clone()));
            self.writer.persist(Write::Snapshot(Snapshot { meta, snapshot: data }))
        };
        durable.await
    }
}
