//! Builds the release that is upgraded from, and keeps it in the user's cache.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use gimbal_chaos_tests::{Cluster, gimbal_binary, skip};

use crate::install::{source, succeed};

/// Version 0.1.0, which has format version 1.
const COMMIT: &str = "86fbeb01d6ce83bc0a39f6bfeb2a785bd9cd30bb";

/// Runs the scenario with the release's binary, unless that is not to be had.
pub fn run(scenario: impl FnOnce(&'static Path)) {
    static BINARY: OnceLock<Option<PathBuf>> = OnceLock::new();
    match BINARY.get_or_init(find_or_build) {
        Some(binary) => scenario(binary),
        None => skip(&format!("a clone with the commit {COMMIT}: try `git fetch --unshallow`")),
    }
}

/// The nodes and commands that `action` starts are the release's.
pub fn with<T>(
    release: &'static Path,
    cluster: &mut Cluster,
    action: impl FnOnce(&mut Cluster) -> T,
) -> T {
    let usual = cluster.set_binary(release);
    let result = action(cluster);
    cluster.set_binary(usual);
    result
}

fn find_or_build() -> Option<PathBuf> {
    if let Some(path) = env::var_os("GIMBAL_TEST_RELEASE_BINARY") {
        return Some(fs::canonicalize(path).expect("GIMBAL_TEST_RELEASE_BINARY names a file"));
    }
    let directory = cache().join(format!("release-{COMMIT}"));
    fs::create_dir_all(&directory).unwrap();
    let lock = File::create(directory.join("lock")).unwrap();
    lock.lock().unwrap();

    let binary = directory.join("gimbal");
    if !binary.exists() {
        let lookup = git().args(["cat-file", "-e", COMMIT]).output();
        if !lookup.is_ok_and(|output| output.status.success()) {
            return None;
        }
        build(&binary);
    }
    Some(binary)
}

/// Compiles only the release's own crates, and takes their dependencies from this workspace's build.
fn build(binary: &Path) {
    // This needs Cargo's lock too, and other tests wait for it.
    gimbal_binary();

    let checkout = tempfile::tempdir_in(binary.parent().unwrap()).unwrap();
    let archive = checkout.path().join("sources.tar");
    succeed(git().args(["archive", COMMIT, "--output"]).arg(&archive));
    succeed(Command::new("tar").arg("-xf").arg(&archive).current_dir(&checkout));

    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(&checkout);
    // With an example, the dependencies get the features that `cargo test --workspace` gives them.
    cargo.args(["build", "--locked", "--workspace", "--bin=gimbal", "--example=orders"]);
    // Intermediate files are shared with this workspace, and finished programs are not.
    let shared = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
    let output = checkout.path().join("target");
    cargo.env("CARGO_BUILD_BUILD_DIR", shared).env("CARGO_TARGET_DIR", &output);
    // The wrapper's name goes into the file names of a workspace's own crates. So with one that
    // does nothing, the release's crates do not overwrite today's.
    cargo.env("RUSTC_WORKSPACE_WRAPPER", "env").env("CARGO_INCREMENTAL", "0");
    // Cargo describes the package under test in these. Some build scripts rerun when they change.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    succeed(&mut cargo);

    // Cargo's file is a link into the shared directory. The rename keeps half a copy from being used.
    let copy = checkout.path().join("gimbal");
    fs::copy(output.join("debug/gimbal"), &copy).unwrap();
    fs::rename(copy, binary).unwrap();
}

fn git() -> Command {
    let mut git = Command::new("git");
    git.current_dir(source(".."));
    git
}

fn cache() -> PathBuf {
    let root = match env::var_os("XDG_CACHE_HOME") {
        Some(path) if !path.is_empty() => PathBuf::from(path),
        _ => env::home_dir().expect("a home directory").join(".cache"),
    };
    root.join("gimbal")
}
