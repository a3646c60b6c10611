use std::cell::RefCell;
use std::collections::BTreeSet;

use gimbal_delivery::{Attributes, Journal, Signature};
use gimbal_proto::v1::Message;
use gimbal_store::record::{Location, QueueId, Record};
use gimbal_store::{
    Cold, Entries, Logged, Position, Room, Seek, Space, Spot, Store, StoredRecord, Times,
};
use prost::Message as _;

use super::full_disks::sync_set_space;
use super::quarantine;

/// A filter reads one message after another.
const FILTER_READ_AHEAD_BYTES: u64 = 1 << 20;

/// The store, as delivery sees it.
pub(super) struct StoreJournal<'a> {
    pub store: &'a mut Store,
    pub slaves_space: Space,
    /// A damaged record looks cold to delivery until it is mended or given up, and is noted here.
    pub damaged_records: &'a RefCell<BTreeSet<Position>>,
    pub lasting_damages: &'a BTreeSet<Position>,
    pub new_damage: RefCell<Vec<Position>>,
}

impl StoreJournal<'_> {
    fn is_damaged(&self, at: Location) -> bool {
        self.damaged_records.borrow().contains(&at.position)
    }

    fn damaged(&self, at: Location) -> Cold {
        self.damaged_records.borrow_mut().insert(at.position);
        self.new_damage.borrow_mut().push(at.position);
        Cold
    }
}

impl Journal for StoreJournal<'_> {
    fn append(&mut self, record: &Record, content: &[u8], now: Times) -> Logged {
        self.store.stage(record, content, now)
    }

    fn committed(&self) -> Position {
        self.store.committed()
    }

    fn entries(&self, queue: QueueId, offset: u64) -> Result<Entries<'_>, Cold> {
        self.store.entries(queue, offset)
    }

    fn seek(&self, queue: QueueId, target: Seek) -> Result<u64, Cold> {
        self.store.seek(queue, target)
    }

    fn read(&self, at: Location) -> Result<StoredRecord, Cold> {
        if self.is_damaged(at) {
            return Err(Cold);
        }
        self.store.warm(at.range())?;
        StoredRecord::parse(&self.store.record(at)).ok_or_else(|| self.damaged(at))
    }

    fn stays_damaged(&self, at: Location) -> bool {
        let damage = || self.store.damage_before(at.position);
        self.is_damaged(at) && damage().is_some_and(|it| self.lasting_damages.contains(&it))
    }

    fn attributes(&self, at: Location) -> Result<Attributes, Cold> {
        let ahead = at.position..self.store.committed().min(at.position + FILTER_READ_AHEAD_BYTES);
        let stored = self.read(at).inspect_err(|_| _ = self.store.warm(ahead))?;
        let Message { id, tag, keys, message_group, properties, .. } =
            Message::decode(stored.content).map_err(|_| self.damaged(at))?;
        // Filters know these fields by the names of RocketMQ's properties.
        let fields = [("UNIQ_KEY", id), ("KEYS", keys.join(" ")), ("__SHARDINGKEY", message_group)];
        let fields = fields.into_iter().filter(|(_, value)| !value.is_empty());
        let fields = fields.map(|(name, value)| (name.to_owned(), value));
        let own = properties.into_iter().map(|it| (it.name, it.value));
        Ok(Attributes::new(tag, own.chain(fields).collect()))
    }

    fn room(&self) -> Room {
        self.store.room().min(self.slaves_space.room)
    }

    fn spare_bytes(&self) -> u64 {
        sync_set_space(self.store, self.slaves_space).spare_bytes
    }

    fn prefetch(&self, at: Location) {
        _ = self.store.warm(at.range());
    }

    fn blame(&self, request: Option<Signature>) {
        quarantine::blame(request);
    }

    fn spot(&self, at: Location) -> Spot {
        self.store.spot(at.position)
    }

    fn find(&self, spot: Spot) -> Result<Option<Location>, Cold> {
        self.store.find(spot)
    }
}
