//! What a subscription keeps only for speed, worked out again from what it stands for.

use gimbal_store::Entries;
use gimbal_store::record::Slot;

use super::{Phase, Subscription, own_key};

impl Subscription {
    pub fn rebuild_indexes(&mut self) {
        (self.due, self.last_chances, self.tally) = Default::default();
        self.keys.rebuild_indexes();
        self.leases.by_holder.clear();
        for (ticket, lease) in self.leases.by_ticket.iter_mut() {
            lease.held = 0;
            self.leases.by_holder.extend(lease.holder.map(|holder| (holder, *ticket)));
        }
        for (&slot, &open) in &self.open.clone() {
            self.tally.count(slot.queue, &open, true);
            if self.is_first(slot, &open) {
                self.index(slot, open, true);
            }
            if let Phase::Leased { .. } = open.phase
                && let Some(lease) = self.leases.by_ticket.get_mut(&open.ticket)
            {
                lease.held += 1;
            }
        }
    }

    /// Names the first count that differs from what it counts.
    pub fn check_counts<'a>(&self, entries: impl Fn(Slot) -> Entries<'a>) -> Result<(), String> {
        let mut rebuilt = self.clone();
        rebuilt.rebuild_indexes();
        let held = |it: &Self| Vec::from_iter(it.leases.by_ticket.values().map(|it| it.held));
        let is_leased = |phase: &Phase| matches!(phase, Phase::Leased { .. });
        let leased = self.open.values().filter(|open| is_leased(&open.phase)).count();
        let keyed = self.open.values().filter(|open| open.marks.key != 0).count();
        let members = self.members.filters.iter().all(|(key, filter)| {
            self.members.clients.values().filter(|(_, own)| own == key).count() == filter.clients
        });
        let checks = [
            ("the due messages", self.due == rebuilt.due),
            ("the last attempts", self.last_chances == rebuilt.last_chances),
            ("the open messages", self.tally == rebuilt.tally),
            ("the keys", self.keys == rebuilt.keys),
            ("the clients' leases", self.leases.by_holder == rebuilt.leases.by_holder),
            ("a lease's messages", held(self) == held(&rebuilt)),
            ("the leased messages", held(self).iter().sum::<usize>() == leased),
            (
                "the keys' open messages",
                self.keys.by_id.values().map(|it| it.open.len()).sum::<usize>() == keyed,
            ),
            ("a filter's members", members),
        ];
        if let Some((what, _)) = checks.iter().find(|(_, holds)| !holds) {
            return Err(format!("{what} are miscounted"));
        }
        for (&(key, queue), waiting) in self.keys.by_id.iter().filter(|(_, it)| it.backlog > 0) {
            let found = self.count_followers(key, Slot { queue, offset: waiting.next }, &entries);
            if found != waiting.backlog {
                return Err(format!(
                    "key {key} has {found} followers, and counts {}",
                    waiting.backlog
                ));
            }
        }
        Ok(())
    }

    fn count_followers<'a>(
        &self,
        key: u64,
        mut from: Slot,
        entries: impl Fn(Slot) -> Entries<'a>,
    ) -> u64 {
        let (cursor, mut found) = (self.cursors[usize::from(from.queue)], 0);
        loop {
            let stretch = self.unskipped(from);
            from.offset = stretch.start;
            let wanted = stretch.end.min(cursor).saturating_sub(stretch.start);
            for entry in entries(from).iter().take(wanted as usize) {
                found += u64::from(entry.marks.key == own_key(key));
                from.offset += 1;
            }
            if from.offset == stretch.start {
                return found;
            }
        }
    }
}
