//! Keeps the programs that the tests run under Cargo's target directory.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

pub fn directory(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("clients").join(name.to_lowercase())
}

pub fn source(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(file)
}

/// Does nothing while the files and folders that it was last done from are unchanged.
pub fn install(directory: &Path, inputs: &[&str], build: impl FnOnce(&Path)) {
    let wanted = Vec::from_iter(inputs.iter().flat_map(|input| contents(&source(input))));
    fs::create_dir_all(directory.parent().unwrap()).unwrap();
    let lock = File::create(directory.with_extension("lock")).unwrap();
    lock.lock().unwrap();
    let stamp = directory.join("installed-from");
    if fs::read(&stamp).is_ok_and(|installed| installed == wanted) {
        return;
    }
    if directory.exists() {
        fs::remove_dir_all(directory).unwrap();
    }
    build(directory);
    fs::write(stamp, wanted).unwrap();
}

fn contents(path: &Path) -> Vec<u8> {
    let Ok(entries) = fs::read_dir(path) else { return fs::read(path).unwrap() };
    let mut paths = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
    paths.sort();
    paths.iter().flat_map(|path| contents(path)).collect()
}

/// Makes a virtual environment with these requirements.
pub fn python(directory: &Path, requirements: &str) {
    succeed(Command::new("python3").args(["-m", "venv"]).arg(directory));
    succeed(
        Command::new(directory.join("bin/python"))
            .args(["-m", "pip", "install", "--quiet", "--requirement"])
            .arg(source(requirements)),
    );
}

/// For what Maven has `installed`. It keeps its files under `home`, and looks up no host names.
pub fn java(installed: &Path, home: &Path) -> Command {
    fs::write(home.join("hosts"), "127.0.0.1 localhost\n").unwrap();
    let mut java = Command::new("java");
    java.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]);
    java.arg(format!("-Duser.home={}", home.display()));
    java.arg(format!("-Djdk.net.hosts.file={}", home.join("hosts").display()));
    let classes = ["classes", "dependency/*"].map(|part| installed.join(part));
    java.arg("-cp").arg(env::join_paths(classes).unwrap());
    java
}

pub fn succeed(command: &mut Command) {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let printed = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{command:?}:\n{}", String::from_utf8_lossy(&printed));
}
