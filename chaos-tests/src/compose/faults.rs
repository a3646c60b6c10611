//! What Docker can do to a node.

use super::{Compose, container};

const NETWORK: &str = "gimbal_cluster";

impl Compose {
    pub fn kill(&self, nodes: &[&str]) {
        self.act_on(nodes, &["kill"]);
    }

    /// SIGTERM, after which each must end cleanly.
    pub fn stop(&self, nodes: &[&str]) {
        self.act_on(nodes, &["stop"]);
        for node in nodes {
            assert_eq!(
                self.inspect(node, "{{.State.ExitCode}}"),
                "0",
                "{node} did not stop cleanly"
            );
        }
    }

    /// Starts nodes that are down, without waiting for them to be ready.
    pub fn start_nodes(&self, nodes: &[&str]) {
        // A start resets the count of crashes.
        self.assert_no_crash();
        self.act_on(nodes, &["start"]);
    }

    pub fn pause(&self, nodes: &[&str]) {
        self.act_on(nodes, &["pause"]);
    }

    pub fn resume(&self, nodes: &[&str]) {
        self.act_on(nodes, &["unpause"]);
    }

    /// Takes the node's address and name away, and closes none of its connections.
    pub fn disconnect(&self, node: &str) {
        self.act_on(&[node], &["network", "disconnect", NETWORK]);
    }

    pub fn connect(&self, node: &str) {
        self.act_on(&[node], &["network", "connect", NETWORK]);
    }

    /// Replaces a node that is down with a new container, on the same volume and at another IP.
    pub fn recreate(&self, node: &str) {
        self.assert_no_crash();
        // Docker hands out the lowest free address, which another container now takes first.
        let network = format!("--network={NETWORK}");
        let squatter =
            self.docker(&["run", "--detach", "--interactive", &network, "stand-in/base", "cat"]);
        self.compose(&["up", "--detach", "--no-deps", "--force-recreate", node]);
        self.docker(&["rm", "--force", &squatter]);
    }

    pub fn ip(&self, node: &str) -> String {
        self.inspect(node, "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}")
    }

    fn act_on(&self, nodes: &[&str], action: &[&str]) {
        self.note(&format!("{} {}", action.join(" "), nodes.join(" ")));
        let containers = Vec::from_iter(nodes.iter().map(|node| container(node)));
        let containers = containers.iter().map(String::as_str);
        self.docker(&Vec::from_iter(action.iter().copied().chain(containers)));
    }
}
