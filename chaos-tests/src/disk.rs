//! An ext4 image on a loop device, which can lose power or fill up.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;

use crate::{command, wait_for};

/// The image is sparse, and `discard` keeps it so.
const IMAGE_BYTES: u64 = 1 << 30;
/// The file system makes as little durable as it may, unless it is asked to.
const MOUNT_OPTIONS: &str = "loop,discard,noatime,noauto_da_alloc,noinit_itable,commit=300";

pub(crate) struct Disk {
    image: PathBuf,
    mount_point: PathBuf,
    /// Unmounts when its standard input closes: on drop, and also if the test process is killed.
    janitor: Child,
}

impl Disk {
    /// Makes the directory `mount_point`, and the image beside it.
    pub fn make(mount_point: &Path) -> Result<Self, String> {
        let image = mount_point.with_extension("img");
        fs::create_dir(mount_point)
            .and_then(|()| File::create_new(&image)?.set_len(IMAGE_BYTES))
            .map_err(|error| format!("{image:?}: {error}"))?;
        run("mkfs.ext4", &["-q", "-J", "size=8"], &[&image])?;
        run("mount", &["-o", MOUNT_OPTIONS], &[&image, mount_point])?;
        let janitor = Command::new("sh")
            .args(["-c", r#"read -r _; umount --lazy "$0""#])
            .arg(mount_point)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .expect("start sh");
        Ok(Self { image, mount_point: mount_point.to_owned(), janitor })
    }

    /// Notes what has reached the device so far. Its user must be dead.
    pub fn lose_power(&self) {
        let modified = || fs::metadata(&self.image).and_then(|it| it.modified()).expect("an image");
        // A copy during which the kernel wrote is no state that the device was ever in.
        wait_for("a still image", || {
            let before = modified();
            run("cp", &["--sparse=always"], &[&self.image, &self.copy()])?;
            (modified() == before).then_some(()).ok_or("the kernel writes to it".to_owned())
        });
    }

    /// Goes on from [`Disk::lose_power`]. What the unmount flushes goes to the discarded image.
    pub fn regain_power(&self) {
        // A child that another test is just starting may hold one of its files for a moment.
        wait_for("the unmount", || run("umount", &[], &[&self.mount_point]));
        fs::rename(self.copy(), &self.image).expect("replace an image");
        // Otherwise the node's first fsync would have to write the whole copy.
        File::open(&self.image).and_then(|image| image.sync_all()).expect("sync an image");
        run("mount", &["-o", MOUNT_OPTIONS], &[&self.image, &self.mount_point])
            .expect("mount an image after its power cut");
    }

    pub fn fill(&self, spared_bytes: u64) {
        let filler = File::create(self.filler()).expect("make a filler");
        // One that fails has kept all the blocks that it could get.
        let outcome = fallocate(&filler, FallocateFlags::empty(), 0, IMAGE_BYTES);
        assert_eq!(outcome, Err(Errno::NOSPC));
        let length = filler.metadata().expect("measure a filler").len();
        filler.set_len(length.saturating_sub(spared_bytes)).expect("shorten a filler");
        // So that it outlasts a power cut.
        filler.sync_all().expect("sync a filler");
    }

    pub fn make_room(&self) {
        fs::remove_file(self.filler()).expect("remove a filler");
        File::open(&self.mount_point).and_then(|it| it.sync_all()).expect("sync a directory");
    }

    fn filler(&self) -> PathBuf {
        self.mount_point.join("filler")
    }

    fn copy(&self) -> PathBuf {
        self.image.with_extension("cut")
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        // Waiting closes standard input first.
        let _ = self.janitor.wait();
    }
}

fn run(program: &str, flags: &[&str], paths: &[&Path]) -> Result<(), String> {
    // Through `env`, so that a missing program is a failure like any other.
    let mut env = Command::new("env");
    env.arg(program).args(flags).args(paths);
    let output = command::run(env, b"");
    let failure = || format!("{program}: {}", output.stderr.trim());
    output.status.success().then_some(()).ok_or_else(failure)
}
