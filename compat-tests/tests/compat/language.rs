//! Installs each official client under Cargo's target directory, and starts its driver.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

pub use gimbal_chaos_tests::skip;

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
    pub fn run(self, scenario: fn(Self)) {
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
                fs::write(home.join("hosts"), "127.0.0.1 localhost\n").unwrap();
                let mut java = Command::new("java");
                java.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]);
                java.arg(format!("-Duser.home={}", home.display()));
                java.arg(format!("-Djdk.net.hosts.file={}", home.join("hosts").display()));
                let classes = ["classes", "dependency/*"].map(|part| installed.join(part));
                java.arg("-cp").arg(env::join_paths(classes).unwrap()).arg("Driver");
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

    fn toolchain(self) -> Result<(), &'static str> {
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

    /// Does nothing while the files that it was last done from are unchanged.
    fn install(self) {
        let inputs: &[&str] = match self {
            Self::Java => &["java/pom.xml", "java/src/Driver.java"],
            Self::Python => &["python/requirements.txt"],
            Self::Go => &["go/go.mod", "go/go.sum", "go/main.go", "go/driver.go"],
            Self::Node => &["node/package.json", "node/package-lock.json", "node/driver.js"],
            Self::Rust => &["rust/Cargo.toml", "rust/Cargo.lock", "rust/examples/driver.rs"],
        };
        let wanted: Vec<u8> = inputs.iter().flat_map(|it| fs::read(source(it)).unwrap()).collect();
        let directory = self.directory();
        fs::create_dir_all(directory.parent().unwrap()).unwrap();
        let lock = File::create(directory.with_extension("lock")).unwrap();
        lock.lock().unwrap();
        let stamp = directory.join("installed-from");
        if fs::read(&stamp).is_ok_and(|installed| installed == wanted) {
            return;
        }

        if directory.exists() {
            fs::remove_dir_all(&directory).unwrap();
        }
        match self {
            Self::Java => succeed(
                Command::new("mvn")
                    .args(["--batch-mode", "--quiet", "--file"])
                    .arg(source("java/pom.xml"))
                    .arg(format!("-Doutput={}", directory.display())),
            ),
            Self::Python => {
                succeed(Command::new("python3").args(["-m", "venv"]).arg(&directory));
                succeed(
                    Command::new(directory.join("bin/python"))
                        .args(["-m", "pip", "install", "--quiet", "--requirement"])
                        .arg(source("python/requirements.txt")),
                );
            }
            Self::Go => succeed(
                Command::new("go")
                    .args(["build", "-buildvcs=false", "-o"])
                    .arg(directory.join("driver"))
                    .current_dir(source("go")),
            ),
            Self::Node => {
                fs::create_dir(&directory).unwrap();
                for input in inputs.iter().map(|input| source(input)) {
                    fs::copy(&input, directory.join(input.file_name().unwrap())).unwrap();
                }
                succeed(
                    Command::new("npm")
                        .args(["ci", "--omit=dev", "--ignore-scripts", "--no-audit"])
                        .current_dir(&directory),
                );
            }
            Self::Rust => {
                // Kept between installations, and shared with `compat-tests/lint`.
                let build = directory.with_file_name("rust-build");
                succeed(
                    Command::new("cargo")
                        .args(["build", "--quiet", "--locked", "--example=driver", "--target-dir"])
                        .arg(&build)
                        .current_dir(source("rust")),
                );
                fs::create_dir(&directory).unwrap();
                fs::copy(build.join("debug/examples/driver"), directory.join("driver")).unwrap();
            }
        }
        fs::write(stamp, wanted).unwrap();
    }

    fn directory(self) -> PathBuf {
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("clients/{self:?}").to_lowercase())
    }
}

fn source(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(file)
}

fn succeed(command: &mut Command) {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let printed = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{command:?}:\n{}", String::from_utf8_lossy(&printed));
}
