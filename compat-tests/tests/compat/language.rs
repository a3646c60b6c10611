//! Installs each official client under Cargo's target directory, and starts its driver.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

pub use gimbal_chaos_tests::skip;

use crate::install::{self, install, java, source, succeed};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Java,
    Python,
    Go,
    Node,
    Rust,
}

impl Language {
    /// Runs the scenario, unless the toolchain is missing.
    pub fn run(self, scenario: impl FnOnce(Self)) {
        static READY: [OnceLock<Result<(), &str>>; 5] = [const { OnceLock::new() }; 5];
        let ready = READY[self as usize].get_or_init(|| self.toolchain().map(|()| self.install()));
        match ready {
            Ok(()) => scenario(self),
            Err(needed) => skip(needed),
        }
    }

    /// The driver, which keeps the client's logs under `home` and looks up no host names.
    pub fn driver(self, home: &Path) -> Command {
        let installed = self.directory();
        let mut command = match self {
            Self::Java => {
                let mut java = java(&installed, home);
                java.arg("Driver");
                java
            }
            Self::Python => {
                let mut python = Command::new(installed.join("bin/python"));
                python.arg(source("python/driver.py"));
                python
            }
            Self::Go | Self::Rust => Command::new(installed.join("driver")),
            Self::Node => {
                let mut node = Command::new("node");
                node.arg(installed.join("driver.js"));
                node
            }
        };
        command.env("HOME", home);
        // gRPC would send even loopback traffic to a developer's proxy.
        command.env("no_grpc_proxy", "127.0.0.1");
        command
    }

    /// Where the client logs, under its home.
    pub fn log_file(self) -> &'static str {
        match self {
            Self::Java => "logs/rocketmq/rocketmq-client.log",
            Self::Python => "logs/rocketmq_python/rocketmq_client.log",
            Self::Go => "logs/rocketmq/rocketmq_client_go.log",
            Self::Node => "logs/rocketmq/rocketmq_client_nodejs.log",
            Self::Rust => "stderr",
        }
    }

    pub fn toolchain(self) -> Result<(), &'static str> {
        let works = |program: &str, args: &[&str]| {
            Command::new(program).args(args).output().is_ok_and(|output| output.status.success())
        };
        let (present, needed) = match self {
            Self::Java => (
                works("javac", &["--release", "17", "-version"]) && works("mvn", &["-version"]),
                "JDK 17 or newer, and Maven",
            ),
            Self::Python => {
                let probe = "import ensurepip, sys, venv; assert sys.version_info >= (3, 11)";
                (works("python3", &["-c", probe]), "Python 3.11 or newer, with venv")
            }
            // That package came with Go 1.24.
            Self::Go => (works("go", &["list", "weak"]), "Go 1.24 or newer"),
            Self::Node => {
                let probe = "process.exit(parseInt(process.versions.node) >= 18 ? 0 : 1)";
                let present = works("node", &["--eval", probe]) && works("npm", &["--version"]);
                (present, "Node.js 18 or newer, and npm")
            }
            Self::Rust => (works("cargo", &["--version"]), "Cargo"),
        };
        if present { Ok(()) } else { Err(needed) }
    }

    fn install(self) {
        let inputs: &[&str] = match self {
            Self::Java => &["java/pom.xml", "java/src/Driver.java"],
            Self::Python => &["python/requirements.txt"],
            Self::Go => &["go/go.mod", "go/go.sum", "go/main.go", "go/driver.go"],
            Self::Node => &["node/package.json", "node/package-lock.json", "node/driver.js"],
            Self::Rust => &["rust/Cargo.toml", "rust/Cargo.lock", "rust/examples/driver.rs"],
        };
        install(&self.directory(), inputs, |directory| self.install_in(directory, inputs));
    }

    fn install_in(self, directory: &Path, inputs: &[&str]) {
        match self {
            Self::Java => succeed(
                Command::new("mvn")
                    .args(["--batch-mode", "--quiet", "--file"])
                    .arg(source("java/pom.xml"))
                    .arg(format!("-Doutput={}", directory.display())),
            ),
            Self::Python => install::python(directory, "python/requirements.txt"),
            Self::Go => succeed(
                Command::new("go")
                    .args(["build", "-buildvcs=false", "-o"])
                    .arg(directory.join("driver"))
                    .current_dir(source("go")),
            ),
            Self::Node => {
                fs::create_dir(directory).unwrap();
                for input in inputs.iter().map(|input| source(input)) {
                    fs::copy(&input, directory.join(input.file_name().unwrap())).unwrap();
                }
                succeed(
                    Command::new("npm")
                        .args(["ci", "--omit=dev", "--ignore-scripts", "--no-audit"])
                        .current_dir(directory),
                );
            }
            Self::Rust => {
                // Kept between installations.
                let build = directory.with_file_name("rust-build");
                succeed(
                    Command::new("cargo")
                        .args(["build", "--quiet", "--locked", "--example=driver", "--target-dir"])
                        .arg(&build)
                        .current_dir(source("rust")),
                );
                fs::create_dir(directory).unwrap();
                fs::copy(build.join("debug/examples/driver"), directory.join("driver")).unwrap();
            }
        }
    }

    fn directory(self) -> PathBuf {
        install::directory(&format!("{self:?}"))
    }
}
