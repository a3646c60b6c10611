//! Runs the scripts of `cli/tests/browser`, which use the console in a real Chromium.

use std::env;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::{command, skip};

pub struct Browser {
    chromium: PathBuf,
    /// Node finds packages only beside a script, so the scripts are copied to the packages.
    directory: PathBuf,
}

impl Browser {
    /// Installs the scripts in `directory`. `None` skips the test, for want of a tool.
    pub fn install(directory: PathBuf) -> Option<Self> {
        let is_recent = "process.exit(parseInt(process.versions.node) >= 20 ? 0 : 1)";
        let has_node = works("node", &["--eval", is_recent]) && works("npm", &["--version"]);
        let Some(chromium) = chromium().filter(|_| has_node) else {
            skip("Chromium (on the PATH, or in CHROMIUM) and Node.js 20 or newer, with npm");
            return None;
        };
        fs::create_dir_all(&directory).expect("make a directory");
        let lock = File::create(directory.join("lock")).expect("make a lock file");
        lock.lock().expect("lock it");
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../cli/tests/browser");
        let is_installed = is_same(&source.join("package-lock.json"), &directory.join("installed"));
        for entry in fs::read_dir(&source).expect("list the scripts").flatten() {
            let copy = directory.join(entry.file_name());
            // Another test may be running the copy.
            if entry.path().is_file() && !is_same(&entry.path(), &copy) {
                fs::copy(entry.path(), copy).expect("copy a script");
            }
        }
        if !is_installed {
            let mut npm = Command::new("npm");
            npm.args(["ci", "--omit=dev", "--ignore-scripts", "--no-audit"])
                .current_dir(&directory);
            command::run(npm, b"").success();
            fs::copy(source.join("package-lock.json"), directory.join("installed"))
                .expect("note what is installed");
        }
        Some(Self { chromium, directory })
    }

    /// The script finds the fields of `stage` in its own. It must name the `consoles` that it uses.
    pub fn command(&self, script: &str, mut stage: Value) -> Command {
        stage["chromium"] = self.chromium.to_str().expect("a path in UTF-8").into();
        let mut node = Command::new("node");
        node.arg("--test-reporter=spec").arg(self.directory.join(script)).arg(stage.to_string());
        node
    }

    /// Runs such a command to its end. Where the script gives a cue, it waits for `on_cue`.
    #[track_caller]
    pub fn run(mut node: Command, mut on_cue: impl FnMut(&str)) {
        let report = tempfile::NamedTempFile::new().expect("make a file");
        node.stdin(Stdio::piped()).stderr(Stdio::piped());
        let mut node =
            node.stdout(report.reopen().expect("open a file")).spawn().expect("run node");
        // If `on_cue` panics, this closes, and the script ends.
        let mut input = node.stdin.take().expect("it is piped");
        let output = BufReader::new(node.stderr.take().expect("it is piped"));
        for line in output.lines().map_while(Result::ok) {
            eprintln!("{line}");
            if let Some(cue) = line.strip_prefix("cue: ") {
                on_cue(cue);
                writeln!(input).expect("answer the script");
            }
        }
        let status = node.wait().expect("wait for node");
        eprintln!("{}", fs::read_to_string(report).expect("read the report"));
        assert!(status.success(), "the steps in the browser have failed");
    }
}

fn works(program: &str, args: &[&str]) -> bool {
    Command::new(program).args(args).output().is_ok_and(|output| output.status.success())
}

fn is_same(file: &Path, copy: &Path) -> bool {
    fs::read(copy).is_ok_and(|copied| fs::read(file).is_ok_and(|content| content == copied))
}

fn chromium() -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let mut candidates = env::split_paths(&path)
        .flat_map(|directory| ["chromium", "chromium-browser"].map(|name| directory.join(name)));
    env::var_os("CHROMIUM").map(PathBuf::from).or_else(|| candidates.find(|path| path.is_file()))
}
