//! Faults of the network, the disks and the power, and what a cluster needs for them.

use std::io::Write;
use std::time::Duration;
use std::{env, io};

use super::Cluster;
use crate::disk::Disk;
use crate::network::Network;
use crate::sync_delay::{self, SyncDelay};

/// What stands between the nodes and the machine.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rig {
    /// A proxy on each link between two nodes. Clients always reach the brokers directly.
    pub proxies: bool,
    /// A file system of its own for each node. Ask [`Rig::can_have_disks`] first.
    pub disks: bool,
    /// For [`Cluster::slow_disks`].
    pub slow_disks: bool,
}

impl Rig {
    /// Tries to mount one. If that fails it says that power cuts are skipped, or panics under CI.
    pub fn can_have_disks() -> bool {
        let root = tempfile::tempdir().expect("make a temporary directory");
        let Err(reason) = Disk::make(&root.path().join("disk")) else { return true };
        let need = format!("power cuts need root, loop devices and mkfs.ext4 ({reason})");
        assert!(env::var_os("CI").is_none(), "{need}");
        // Past the test runner's capture, so that it is seen.
        writeln!(io::stderr(), "SKIPPED: {need}").expect("write to standard error");
        false
    }
}

impl Cluster {
    pub fn rig(&self) -> Rig {
        let slow_disks = self.nodes.iter().any(|node| node.sync_delay.is_some());
        Rig { proxies: self.network.is_some(), disks: !self.disks.is_empty(), slow_disks }
    }

    /// Until the heal, what `from` sends to `to` waits, and no new connection forms either way.
    pub fn cut(&mut self, from: &str, to: &str) {
        let to = self.act_on(to, &format!("cut from {from} to")).name;
        self.network().cut(self.node(from).name, to);
    }

    /// Cuts these nodes off from all others, both ways. Until the heal, the cluster's own questions
    /// go to the brokers of the other side.
    pub fn partition(&mut self, side: &[&str]) {
        for inside in side {
            let inside = self.act_on(inside, "cut off");
            inside.is_cut_off = true;
            let inside = inside.name;
            for outside in self.nodes.iter().filter(|node| !side.contains(&node.name)) {
                self.network().cut(inside, outside.name);
                self.network().cut(outside.name, inside);
            }
        }
    }

    pub fn isolate(&mut self, node: &str) {
        self.partition(&[node]);
    }

    /// Breaks the node's connections to other nodes. What waited in them is lost.
    pub fn reset(&mut self, node: &str) {
        let node = self.act_on(node, "reset").name;
        self.network().reset(node);
    }

    pub fn heal(&mut self) {
        self.announce("heal");
        self.nodes.iter_mut().for_each(|node| node.is_cut_off = false);
        self.network().heal();
    }

    /// Kills those of these nodes that run, and takes from all of them what they had not synced.
    pub fn cut_power(&mut self, nodes: &[&str]) {
        assert!(self.rig().disks, "a power cut needs a Rig with disks");
        let running: Vec<_> =
            nodes.iter().copied().filter(|it| self.node(it).is_started()).collect();
        self.kill_nodes(&running);
        self.announce(&format!("cut the power of {}", nodes.join(", ")));
        let disks = || nodes.iter().map(|node| &self.disks[self.index(node)]);
        disks().for_each(Disk::lose_power);
        disks().for_each(Disk::regain_power);
    }

    /// From now on each sync of these nodes takes this much longer, also after a restart.
    pub fn slow_disks(&mut self, nodes: &[&str], delay: Duration) {
        for node in nodes {
            let node = self.act_on(node, &format!("delay by {delay:?} the syncs of"));
            node.sync_delay.as_ref().expect("a Rig with slow disks").set(delay);
        }
    }

    /// Another file takes all the free space of the node's disk, except for `spared_bytes`.
    pub fn fill_disk(&mut self, node: &str, spared_bytes: u64) {
        assert!(self.rig().disks, "a full disk needs a Rig with disks");
        self.act_on(node, "fill the disk of");
        self.disks[self.index(node)].fill(spared_bytes);
    }

    /// Undoes [`Cluster::fill_disk`].
    pub fn make_room(&mut self, node: &str) {
        self.act_on(node, "make room on the disk of");
        self.disks[self.index(node)].make_room();
    }

    fn network(&self) -> &Network {
        self.network.as_ref().expect("a network fault needs a Rig with proxies")
    }

    /// The address that `from` is given for `to`.
    pub(super) fn link(&mut self, from: &'static str, to: &'static str, address: &str) -> String {
        match &mut self.network {
            Some(network) if from != to => network.link(from, to, address),
            _ => address.to_owned(),
        }
    }

    pub(super) fn give_each_node_a_sync_delay(&mut self) {
        let library = sync_delay::build_library(self.root.path());
        for node in &mut self.nodes {
            let file = self.root.path().join(format!("{}.delay", node.name));
            node.sync_delay = Some(SyncDelay::new(library.clone(), file));
        }
    }

    pub(super) fn give_each_node_a_disk(&mut self) {
        for node in &mut self.nodes {
            self.disks.push(Disk::make(&node.data_dir).expect("make a disk"));
            node.data_dir.push("data");
        }
    }
}
