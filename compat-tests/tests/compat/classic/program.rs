//! Installs and starts the programs of `classic/`.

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
    /// It bundles the C++ client.
    Python,
}

impl Program {
    /// Runs the scenario, unless the toolchain is missing.
    pub fn run(self, scenario: impl FnOnce(Self)) {
        let toolchain = match self {
            Self::Go => Language::Go.toolchain(),
            Self::Python if !cfg!(all(target_os = "linux", target_arch = "x86_64")) => {
                Err("Linux on x86-64")
            }
            Self::Python => Language::Python.toolchain(),
            _ => Language::Java.toolchain(),
        };
        match toolchain {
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

    pub fn command(self, home: &Path, main: &str) -> Command {
        let mut command = match self {
            Self::Go => Command::new(self.directory().join("client")),
            Self::Python => {
                let mut python = Command::new(self.directory().join("bin/python"));
                python.arg(source("classic/python/scenarios.py"));
                python
            }
            _ => java(&self.directory(), home),
        };
        command.arg(main).env("HOME", home);
        command
    }

    fn install(self) {
        let input = match self {
            Self::Go => "classic/go",
            Self::Python => "classic/python/requirements.txt",
            _ => "classic/java",
        };
        install(&self.directory(), &[input], |directory| match self {
            Self::Go => succeed(
                Command::new("go")
                    .args(["build", "-buildvcs=false", "-o"])
                    .arg(directory.join("client"))
                    .current_dir(source(input)),
            ),
            Self::Python => install::python(directory, input),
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
