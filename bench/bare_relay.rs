//! The limit for any broker here: bytes are received, forwarded to two others, and written and
//! fsynced by all three. `bare_relay DIRECTORY SECONDS` prints the KiB that were made durable each
//! second, with 16 batches of 100 KiB in flight.

use std::fs::File;
use std::io::{Read, Result, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::mpsc::{Sender, channel};
use std::time::Instant;
use std::{env, thread};

const BATCH_BYTES: usize = 100 << 10;
const IN_FLIGHT: usize = 16;
/// As a broker does, it frees the page cache of this much at a time, so that pages are reused.
const CACHED_BYTES: usize = 32 << 20;
const DONT_NEED: i32 = 4;

#[allow(unsafe_code)]
unsafe extern "C" {
    safe fn posix_fadvise(file: i32, offset: i64, length: i64, advice: i32) -> i32;
}

fn main() -> Result<()> {
    let arguments = Vec::from_iter(env::args());
    let (directory, seconds) = (Path::new(&arguments[1]), arguments[2].parse().expect("seconds"));
    let (reports, reported) = channel();
    let start = |index: usize, followers| {
        node(index, File::create(directory.join(index.to_string()))?, followers, reports.clone())
    };
    let mut master = start(0, vec![start(1, Vec::new())?, start(2, Vec::new())?])?;

    let batch = Vec::from_iter((0..BATCH_BYTES).map(|index| (index * index % 251) as u8));
    let (started, mut sent, mut synced) = (Instant::now(), 0, [0; 3]);
    loop {
        let durable = synced.into_iter().min().expect("there are three");
        if started.elapsed().as_secs() >= seconds {
            println!("{}", durable as f64 / 1024.0 / started.elapsed().as_secs_f64());
            return Ok(());
        }
        while sent + BATCH_BYTES <= durable + IN_FLIGHT * BATCH_BYTES {
            master.write_all(&batch)?;
            sent += BATCH_BYTES;
        }
        let (index, position): (usize, usize) = reported.recv().expect("the nodes run");
        synced[index] = position;
    }
}

/// Gives a connection to it. It reports its index with each position that it has synced.
fn node(
    index: usize,
    mut file: File,
    mut followers: Vec<TcpStream>,
    reports: Sender<(usize, usize)>,
) -> Result<TcpStream> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let outside = TcpStream::connect(listener.local_addr()?)?;
    outside.set_nodelay(true)?;
    let ((mut input, _), to_sync, (writes, written)) =
        (listener.accept()?, file.try_clone()?, channel());
    thread::spawn(move || {
        let mut freed = 0;
        while let Ok(position) = written.recv() {
            let position: usize = written.try_iter().last().unwrap_or(position);
            to_sync.sync_data().expect("the disk works");
            _ = reports.send((index, position));
            if position - freed >= CACHED_BYTES {
                assert_eq!(posix_fadvise(to_sync.as_raw_fd(), 0, position as i64, DONT_NEED), 0);
                freed = position;
            }
        }
    });
    thread::spawn(move || -> Result<()> {
        let (mut buffer, mut position) = (vec![0; IN_FLIGHT * BATCH_BYTES], 0);
        while let count @ 1.. = input.read(&mut buffer)? {
            followers.iter_mut().try_for_each(|it| it.write_all(&buffer[..count]))?;
            file.write_all(&buffer[..count])?;
            position += count;
            _ = writes.send(position);
        }
        Ok(())
    });
    Ok(outside)
}
