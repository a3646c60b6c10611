//! What the nemesis needs of a cluster.

use std::path::PathBuf;
use std::time::Duration;

use gimbal_client::ClientBuilder;

use crate::Cluster;

/// What only some targets can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ability {
    /// [`Target::cut`] and [`Target::reset`].
    CutLinks,
    /// [`Target::cut_power`] and [`Target::set_disk_full`].
    OwnDisks,
    /// [`Target::slow_disks`].
    SlowDisks,
    /// [`Target::set_clock`].
    StepClocks,
}

/// A running cluster whose nodes are named as in [`CONTROLLERS`](crate::CONTROLLERS) and
/// [`BROKERS`](crate::BROKERS). Each method returns when its work is done, and panics if it fails.
/// A target that is dropped in a panic keeps its nodes' logs, and says where.
pub trait Target {
    /// Where clients connect. They try no other address.
    fn addresses(&self) -> Vec<String>;

    /// The brokers' classic ports, if they take sends without a key.
    fn classic_addresses(&self) -> Vec<String> {
        Vec::new()
    }

    /// Gives a client an admin's key, if one is needed.
    fn sign(&self, builder: ClientBuilder) -> ClientBuilder {
        builder
    }

    fn data_dir(&self, node: &str) -> PathBuf;

    fn can(&self, _: Ability) -> bool {
        false
    }

    /// SIGKILL. The nodes stay down until they are started.
    fn kill(&mut self, nodes: &[&str]);

    /// SIGTERM, and the wait for their exits.
    fn terminate(&mut self, nodes: &[&str]);

    /// It need not wait until they are ready.
    fn start(&mut self, nodes: &[&str]);

    fn pause(&mut self, node: &str);

    fn resume(&mut self, node: &str);

    /// Cuts a running node off from all others.
    fn isolate(&mut self, node: &str);

    /// Undoes every `isolate` and `cut`, if there was any.
    fn heal(&mut self);

    /// Panics if a node has ended that was not told to.
    fn assert_no_crash(&mut self);

    /// Stops what `from` sends to `to`.
    fn cut(&mut self, from: &str, to: &str) {
        panic!("this target cannot cut the link from {from} to {to}");
    }

    /// Breaks the node's connections to the others.
    fn reset(&mut self, node: &str) {
        panic!("this target cannot reset the connections of {node}");
    }

    /// Kills those that run, and takes from all of them what they had not synced.
    fn cut_power(&mut self, nodes: &[&str]) {
        panic!("this target cannot cut the power of {nodes:?}");
    }

    /// Each of their syncs takes this much longer from now on.
    fn slow_disks(&mut self, nodes: &[&str], delay: Duration) {
        panic!("this target cannot delay the syncs of {nodes:?} by {delay:?}");
    }

    fn set_disk_full(&mut self, node: &str, _is_full: bool) {
        panic!("this target cannot fill the disk of {node}");
    }

    /// Steps the node's wall clock to this many seconds ahead of the true time.
    fn set_clock(&mut self, node: &str, seconds: i64) {
        panic!("this target cannot step the clock of {node} by {seconds} s");
    }
}

/// It must have proxies.
impl Target for Cluster {
    fn addresses(&self) -> Vec<String> {
        self.addresses()
    }

    fn classic_addresses(&self) -> Vec<String> {
        self.brokers().iter().map(|broker| self.remoting_address(broker)).collect()
    }

    fn data_dir(&self, node: &str) -> PathBuf {
        self.data_dir(node)
    }

    fn can(&self, ability: Ability) -> bool {
        match ability {
            Ability::CutLinks => self.rig().proxies,
            Ability::OwnDisks => self.rig().disks,
            Ability::SlowDisks => self.rig().slow_disks,
            Ability::StepClocks => self.has_clocks(),
        }
    }

    fn kill(&mut self, nodes: &[&str]) {
        self.kill_nodes(nodes);
    }

    fn terminate(&mut self, nodes: &[&str]) {
        self.terminate_nodes(nodes);
    }

    fn start(&mut self, nodes: &[&str]) {
        self.start_nodes(nodes);
    }

    fn pause(&mut self, node: &str) {
        self.pause(node);
    }

    fn resume(&mut self, node: &str) {
        self.resume(node);
    }

    fn isolate(&mut self, node: &str) {
        self.isolate(node);
    }

    fn heal(&mut self) {
        self.heal();
    }

    fn assert_no_crash(&mut self) {
        self.assert_no_crash();
    }

    fn cut(&mut self, from: &str, to: &str) {
        self.cut(from, to);
    }

    fn reset(&mut self, node: &str) {
        self.reset(node);
    }

    fn cut_power(&mut self, nodes: &[&str]) {
        self.cut_power(nodes);
    }

    fn slow_disks(&mut self, nodes: &[&str], delay: Duration) {
        self.slow_disks(nodes, delay);
    }

    fn set_disk_full(&mut self, node: &str, is_full: bool) {
        if is_full { self.fill_disk(node, 0) } else { self.make_room(node) }
    }

    fn set_clock(&mut self, node: &str, seconds: i64) {
        self.set_clock(node, seconds);
    }
}
