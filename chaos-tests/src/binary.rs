//! Finds the programs under test.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use serde_json::Value;

/// The file that `GIMBAL_TEST_BINARY` names, or else a build of the sources as they are now.
pub fn gimbal_binary() -> &'static Path {
    static BINARY: OnceLock<Result<PathBuf, String>> = OnceLock::new();
    let binary = BINARY.get_or_init(|| match env::var_os("GIMBAL_TEST_BINARY") {
        Some(path) => Path::new(&path)
            .canonicalize()
            .map_err(|error| format!("GIMBAL_TEST_BINARY is {path:?}: {error}")),
        None => build("gimbal"),
    });
    binary.as_deref().unwrap_or_else(|reason| panic!("{reason}"))
}

/// A build of the outbox's example.
pub fn shop_binary() -> &'static Path {
    static BINARY: OnceLock<Result<PathBuf, String>> = OnceLock::new();
    BINARY.get_or_init(|| build("shop")).as_deref().unwrap_or_else(|reason| panic!("{reason}"))
}

fn build(program: &str) -> Result<PathBuf, String> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(env!("CARGO_MANIFEST_DIR"));
    // `--workspace` and `--examples` select the features that `cargo test --workspace` does, those
    // of dev-dependencies included, so the two share every compiled crate.
    cargo.args(["build", "--workspace", "--bin", "gimbal", "--examples"]);
    cargo.arg("--message-format=json-render-diagnostics");
    if !cfg!(debug_assertions) {
        cargo.arg("--release");
    }
    // Cargo describes the package under test in these. Some build scripts rerun when they change.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_")
            || text.starts_with("CARGO_MANIFEST_")
            || text == "OUT_DIR"
        {
            cargo.env_remove(&name);
        }
    }

    let output = cargo.output().map_err(|error| format!("cannot run cargo: {error}"))?;
    if !output.status.success() {
        return Err(format!("gimbal does not build:\n{}", String::from_utf8_lossy(&output.stderr)));
    }
    String::from_utf8_lossy(&output.stdout)
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter(|artifact| artifact["target"]["name"] == program)
        .find_map(|artifact| artifact["executable"].as_str().map(PathBuf::from))
        .ok_or_else(|| format!("cargo built no executable named {program}"))
}
