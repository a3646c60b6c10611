//! Installs and starts the programs of `classic/`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::install::{self, install, java, source, succeed};
use crate::language::{Language, skip};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    Java4,
    Java5,
    Spring,
    Go,
}

impl Program {
    /// Runs the scenario, unless the toolchain is missing.
    pub fn run(self, scenario: impl FnOnce(Self)) {
        match if self == Self::Go { Language::Go } else { Language::Java }.toolchain() {
            Ok(()) => {
                self.install();
                scenario(self);
            }
            Err(needed) => skip(needed),
        }
    }

    pub fn scenarios(self) -> &'static str {
        if self == Self::Spring { "shop.Shop" } else { "Scenarios" }
    }

    /// `properties` are Java's system properties.
    pub fn command(self, home: &Path, properties: &[&str], main: &str) -> Command {
        let mut command = match self {
            Self::Go => Command::new(self.directory().join("client")),
            _ => java(&self.directory(), home),
        };
        // `mqadmin` 4.9 insists on this file.
        fs::create_dir(home.join("conf")).unwrap();
        fs::write(home.join("conf/logback_tools.xml"), "<configuration/>").unwrap();
        command.args(properties.iter().map(|property| format!("-D{property}"))).arg(main);
        command.env("HOME", home).env("ROCKETMQ_HOME", home);
        command
    }

    fn install(self) {
        let input = if self == Self::Go { "classic/go" } else { "classic/java" };
        install(&self.directory(), &[input], |directory| match self {
            Self::Go => succeed(
                Command::new("go")
                    .args(["build", "-buildvcs=false", "-o"])
                    .arg(directory.join("client"))
                    .current_dir(source(input)),
            ),
            _ => succeed(
                Command::new("mvn")
                    .args(["--batch-mode", "--quiet", "--activate-profiles"])
                    .arg(format!("{self:?}").to_lowercase())
                    .arg(format!("-Doutput={}", directory.display()))
                    .current_dir(source(input)),
            ),
        });
    }

    fn directory(self) -> PathBuf {
        install::directory(&format!("classic-{self:?}"))
    }
}
