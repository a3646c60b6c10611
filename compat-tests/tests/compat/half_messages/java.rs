//! Builds the program of `half-messages/` around the manual's classes, and runs it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use gimbal_chaos_tests::{STANDALONE, wait_for};

use super::servers::{PASSWORD, Process, Product};
use super::{Shop, TOPIC, code_block};
use crate::install::{self, install, java, source, succeed};

const PLACE_OF_EXAMPLE: &str = "// The test puts the manual's example here.";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Java {
    Classic4,
    Classic5,
    Grpc,
}

impl Java {
    pub fn install(self) {
        let (folder, producer) = match self {
            Self::Grpc => ("grpc", "GrpcHalfProducer"),
            Self::Classic4 | Self::Classic5 => ("classic", "ClassicHalfProducer"),
        };
        install(&self.directory(), &["half-messages", "../docs/outbox.md"], |directory| {
            let sources = directory.join("src");
            fs::create_dir_all(&sources).unwrap();
            for class in ["Decisions", producer] {
                let code = code_block("java", &format!("public final class {class} "));
                fs::write(sources.join(format!("{class}.java")), code).unwrap();
            }
            for folder in ["shop", folder] {
                for file in fs::read_dir(source("half-messages").join(folder)).unwrap().flatten() {
                    let code = fs::read_to_string(file.path()).unwrap();
                    let code = code.replace(PLACE_OF_EXAMPLE, code_block("java", "INTO payments"));
                    fs::write(sources.join(file.file_name()), code).unwrap();
                }
            }
            succeed(
                Command::new("mvn")
                    .args(["--batch-mode", "--quiet", "--activate-profiles"])
                    .arg(format!("{self:?}").to_lowercase())
                    .arg(format!("-Doutput={}", directory.display()))
                    .current_dir(source("half-messages")),
            );
        });
    }

    pub fn start(self, shop: &Shop, role: &str) -> Process {
        let broker = match self {
            Self::Grpc => shop.cluster.address(STANDALONE),
            Self::Classic4 | Self::Classic5 => shop.cluster.remoting_address(STANDALONE),
        };
        let (scheme, more) = match shop.server.product {
            Product::Postgres => ("postgresql", ""),
            _ => ("mysql", "&allowPublicKeyRetrieval=true"),
        };
        let address = &shop.server.address;
        let url = format!("jdbc:{scheme}://{address}/shop?user=app&password={PASSWORD}{more}");
        let mut command = java(&self.directory(), &shop.server.file(""));
        // The classic client needs an address for the machine, which may have only its loopback.
        let machine = Command::new("uname").arg("-n").output().unwrap().stdout;
        let machine = String::from_utf8(machine).unwrap();
        fs::write(shop.server.file("hosts"), format!("127.0.0.1 localhost {machine}")).unwrap();
        command.args(["Shop", role, &broker, TOPIC, &url]);
        Process::start(command, &shop.cluster, shop.server.file(&format!("{role}.log")))
    }

    pub fn pay_and_die(self, shop: &Shop) {
        let mut process = self.start(shop, "pay");
        let status = wait_for("the payments", || process.exit().ok_or("they go on".into()));
        let log = process.log();
        assert!(status.success(), "{log}");
        let told = Vec::from_iter(log.lines().filter_map(|line| line.strip_prefix("payment ")));
        assert_eq!(
            told.join(", "),
            "1 committed, 2 failed, 3 failed, 4 committed, 5 failed, 6 committed, 7 unknown",
            "{log}"
        );
        let undecided = shop.undecided();
        assert!(undecided.ends_with(&[7, 11, 12, 13, 14, 15, 16, 17, 18]), "{undecided:?}");
    }

    fn directory(self) -> PathBuf {
        install::directory(&format!("half-messages-{self:?}"))
    }
}
