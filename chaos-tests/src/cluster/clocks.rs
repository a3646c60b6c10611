//! Faults of the nodes' wall clocks. Clients and commands keep the true time.

use super::{Cluster, Rig};
use crate::Faketime;
use crate::clock::Clock;

impl Cluster {
    /// Like [`Cluster::start_on`], for [`Cluster::set_clock`] if there is a `faketime`.
    pub fn start_with_clocks(faketime: Option<Faketime>, rig: Rig, broker_flags: &[&str]) -> Self {
        let mut cluster = Self::empty();
        cluster.faketime = faketime;
        Self::replicate(cluster, rig, broker_flags)
    }

    /// Like [`Cluster::standalone`], for [`Cluster::set_clock`].
    pub fn standalone_with_clock(faketime: Faketime, flags: &[&str]) -> Self {
        let mut cluster = Self::empty();
        cluster.faketime = Some(faketime);
        Self::stand_alone(cluster, flags)
    }

    pub fn has_clocks(&self) -> bool {
        self.faketime.is_some()
    }

    /// Steps a node's wall clock to this many seconds ahead of the true time. 0 corrects it.
    pub fn set_clock(&mut self, node: &str, seconds: i64) {
        let node = self.act_on(node, &format!("set to {seconds:+} s the clock of"));
        node.clock.as_ref().expect("a cluster with clocks").set(seconds);
    }

    pub(super) fn give_a_clock(&mut self, node: &str) {
        let (index, file) = (self.index(node), self.root.path().join(format!("{node}.clock")));
        if let Some(faketime) = &self.faketime {
            self.nodes[index].clock.get_or_insert_with(|| Clock::new(faketime, file));
        }
    }
}
