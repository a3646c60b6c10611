//! Reads the table of disasters in the runbook, and does what its steps say.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::process::{Child, Stdio};

use gimbal_chaos_tests::{CONTROLLERS, Cluster, Output, wait_for};
use gimbal_client::{Client, Delivery};
use tempfile::TempDir;

const RUNBOOK: &str = include_str!("../../../../docs/operations.md");
pub const OLD_SECRET: &str = "a secret that has leaked";
const NEW_SECRET: &str = "a secret that nobody knows";

/// What is lost, and the steps.
pub fn rows() -> Vec<(&'static str, Vec<&'static str>)> {
    let (_, section) = RUNBOOK.split_once("\n## Disasters\n").unwrap();
    let lines = section.lines().skip_while(|line| !line.starts_with('|'));
    let mut rows = Vec::new();
    for line in lines.take_while(|line| line.starts_with('|')).skip(2) {
        let cells = Vec::from_iter(line.split('|').map(str::trim));
        let steps = (1..).zip(cells[2].split("<br>"));
        let steps = steps.map(|(number, step)| step.strip_prefix(&format!("{number}. ")).unwrap());
        rows.push((cells[1], steps.collect()));
    }
    rows
}

/// A cluster that something has happened to, and its operator.
pub struct Disaster {
    pub cluster: Cluster,
    /// The nodes that the steps start on empty directories.
    pub lost: Vec<&'static str>,
    /// The brokers that have their data, and are stopped.
    pub stopped: Vec<&'static str>,
    /// The one that is restored or elected.
    pub broker: &'static str,
    pub files: TempDir,
    pub second_cluster: Option<SecondCluster>,
    /// An application that lives through it, and a message that it had received.
    pub application: Option<(Client, Delivery)>,
    steps: Vec<&'static str>,
    done: BTreeSet<usize>,
}

pub struct SecondCluster {
    controller: String,
    pub server: String,
    nodes: Vec<Child>,
}

impl Disaster {
    pub fn new(cluster: Cluster) -> Self {
        Self {
            cluster,
            lost: Vec::new(),
            stopped: Vec::new(),
            broker: "",
            files: TempDir::new().unwrap(),
            second_cluster: None,
            application: None,
            steps: Vec::new(),
            done: BTreeSet::new(),
        }
    }

    pub fn turn_to(&mut self, row: &str) {
        let found = rows().into_iter().find(|(lost, _)| *lost == row);
        self.steps = found.unwrap_or_else(|| panic!("the runbook has no row {row:?}")).1;
    }

    pub fn lose(&mut self, nodes: &[&'static str]) {
        self.cluster.kill_nodes(nodes);
        nodes.iter().for_each(|node| self.cluster.wipe(node));
        self.lost.extend(nodes);
    }

    pub fn back_up(&mut self, broker: &'static str) {
        let (backup, data_dir) = (self.path("backup"), self.cluster.data_dir(broker));
        self.cluster.run(&format!("backup {} --data-dir {}", backup.display(), data_dir.display()));
        self.broker = broker;
    }

    pub fn plan_second_cluster(&mut self) {
        let [controller, server] = [(); 2].map(|()| self.cluster.spare_address());
        self.second_cluster = Some(SecondCluster { controller, server, nodes: Vec::new() });
    }

    pub fn follow_in_order(&mut self) {
        self.follow(&Vec::from_iter(1..=self.steps.len()));
    }

    /// A command is repeated until the nodes that were started before it are ready for it.
    pub fn follow(&mut self, numbers: &[usize]) {
        for number in numbers {
            self.follow_with(*number, "");
        }
    }

    pub fn follow_with(&mut self, number: usize, flags: &str) {
        wait_for(self.steps[number - 1], || match self.take(number, flags) {
            Some(output) if !output.status.success() => Err(output.stderr),
            _ => Ok(()),
        });
        self.done.insert(number);
    }

    pub fn expect_refusal(&mut self, number: usize, words: &str) {
        wait_for(words, || {
            let output = self.take(number, "").expect("the step runs a command");
            assert!(!output.status.success(), "step {number} went ahead: {}", output.stdout);
            if output.stderr.contains(words) { Ok(()) } else { Err(output.stderr) }
        });
    }

    pub fn assert_every_step_was_taken(&self) {
        assert_eq!(self.done, BTreeSet::from_iter(1..=self.steps.len()));
    }

    fn take(&mut self, number: usize, flags: &str) -> Option<Output> {
        self.cluster.assert_no_crash();
        let step = self.steps[number - 1];
        let commands = Vec::from_iter(step.split('`').filter_map(|it| it.strip_prefix("gimbal ")));
        match commands[..] {
            [] => self.act(step),
            [command] if step.starts_with("Run `") => return Some(self.run(command, flags)),
            [check, command]
                if step.starts_with("If `") && step.contains("` still fails, run `") =>
            {
                if !self.run(check, "").status.success() {
                    return Some(self.run(command, flags));
                }
            }
            _ => panic!("no test knows how to follow {step:?}"),
        }
        None
    }

    fn act(&mut self, step: &str) {
        let (controllers, mut brokers): (Vec<&str>, Vec<&str>) =
            self.lost.iter().partition(|node| CONTROLLERS.contains(node));
        brokers.retain(|broker| *broker != self.broker);
        match step {
            "Start each lost controller on an empty directory." | "Start every controller." => {
                self.cluster.start_nodes(&controllers)
            }
            "Start each lost broker on an empty directory."
            | "Start each other lost broker on an empty directory."
            | "Start every broker." => self.cluster.start_nodes(&brokers),
            "Stop each other controller, and start it on an empty directory too." => {
                for other in CONTROLLERS.into_iter().filter(|it| !controllers.contains(it)) {
                    self.cluster.terminate(other);
                    self.cluster.wipe(other);
                    self.cluster.start_node(other);
                }
            }
            "Stop every controller, and start it on an empty directory." => {
                self.cluster.kill_nodes(&CONTROLLERS);
                CONTROLLERS.iter().for_each(|node| self.cluster.wipe(node));
                self.cluster.start_nodes(&CONTROLLERS);
            }
            "Restart every broker." => {
                for broker in self.cluster.brokers() {
                    self.cluster.terminate(broker);
                    self.cluster.start_node(broker);
                }
            }
            "Have every broker running that still has its data." => {
                self.cluster.start_nodes(&std::mem::take(&mut self.stopped));
            }
            "Start the restored broker." => self.cluster.start_node(self.broker),
            "Start one new controller, with only itself as `--peers`." => {
                self.start_beside("controller --id 1 --peers 1=CONTROLLERS", "controller");
            }
            "Start the restored broker with that controller, new addresses and `--min-in-sync 1`." =>
            {
                let line = "broker --id BROKER --replica-group g1 --controllers CONTROLLERS \
                            --listen SERVER --peer-listen 127.0.0.1:0 --min-in-sync 1";
                self.start_beside(line, "restored");
            }
            "Add a new secret beside it in the keys file of every node." => {
                write_keys(&self.files, &[NEW_SECRET, OLD_SECRET]);
            }
            "Give the clients the new secret." => self.sign_with(NEW_SECRET),
            "Remove the old secret from the keys files." => write_keys(&self.files, &[NEW_SECRET]),
            _ => panic!("no test knows how to follow {step:?}"),
        }
    }

    pub fn sign_with(&mut self, secret: &str) {
        self.cluster.set_variables(&signing(secret));
    }

    fn run(&self, command: &str, flags: &str) -> Output {
        let words = self.filled_in(&format!("{command} {flags}"));
        let words = Vec::from_iter(words.iter().map(String::as_str));
        self.cluster.cli_through(&self.cluster.brokers(), &words, "")
    }

    fn start_beside(&mut self, command: &str, folder: &str) {
        let mut gimbal = self.cluster.gimbal();
        gimbal.args(self.filled_in(command)).arg("--data-dir").arg(self.path(folder));
        let node = gimbal.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        self.second_cluster.as_mut().unwrap().nodes.push(node);
    }

    fn filled_in(&self, command: &str) -> Vec<String> {
        let (cluster, second) = (&self.cluster, self.second_cluster.as_ref());
        let value = |word: &str| match (word, second) {
            ("CONTROLLERS", None) => CONTROLLERS.map(|it| cluster.address(it)).join(","),
            ("CONTROLLERS", Some(second)) => second.controller.clone(),
            ("1=CONTROLLERS", Some(second)) => format!("1={}", second.controller),
            ("SERVER", Some(second)) => second.server.clone(),
            ("BROKERS", _) => cluster.brokers().join(","),
            ("BROKER", _) => self.broker.into(),
            ("BACKUP", _) => self.path("backup").display().to_string(),
            ("DIR", None) => cluster.data_dir(self.broker).display().to_string(),
            ("DIR", Some(_)) => self.path("restored").display().to_string(),
            ("TOPIC", _) => "orders".into(),
            _ => word.into(),
        };
        command.split_whitespace().map(value).collect()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.files.path().join(name)
    }
}

pub fn write_keys(files: &TempDir, secrets: &[&str]) {
    let draft = files.path().join("draft");
    fs::write(&draft, format!("[keys.ops]\nsecret = {secrets:?}\nadmin = true\n")).unwrap();
    fs::rename(draft, files.path().join("keys.toml")).unwrap();
}

pub fn signing(secret: &str) -> Vec<(&'static str, String)> {
    vec![("GIMBAL_ACCESS_KEY", "ops".into()), ("GIMBAL_SECRET_KEY", secret.into())]
}

impl Drop for SecondCluster {
    fn drop(&mut self) {
        for node in &mut self.nodes {
            _ = node.kill();
            _ = node.wait();
        }
    }
}
