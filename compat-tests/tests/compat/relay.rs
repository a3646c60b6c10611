//! A load balancer that can lose what the brokers say. It reads no protocol, so TLS passes too.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

pub struct Relay {
    pub address: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// Both ends of each connection so far.
    sockets: Vec<TcpStream>,
    /// How many bytes were lost, while replies are being lost.
    lost: Option<usize>,
    is_closed: bool,
}

impl Relay {
    /// Each connection goes to the first of the brokers that takes it.
    pub fn start(brokers: Vec<String>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        thread::spawn(move || {
            let clients = listener.incoming().flatten();
            for client in clients.take_while(|_| !shared.lock().unwrap().is_closed) {
                if let Some(broker) = brokers.iter().find_map(|it| TcpStream::connect(it).ok()) {
                    join(client, broker, &shared);
                }
            }
        });
        Self { address, state }
    }

    /// Requests still get through.
    pub fn lose_replies(&self) {
        self.state.lock().unwrap().lost = Some(0);
    }

    pub fn lost_bytes(&self) -> usize {
        self.state.lock().unwrap().lost.unwrap_or(0)
    }

    /// Breaks every connection. New ones lose nothing.
    pub fn reset(&self) {
        let mut state = self.state.lock().unwrap();
        state.sockets.drain(..).for_each(|socket| _ = socket.shutdown(Shutdown::Both));
        state.lost = None;
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.state.lock().unwrap().is_closed = true;
        self.reset();
        // Wakes the listener.
        _ = TcpStream::connect(&self.address);
    }
}

fn join(client: TcpStream, broker: TcpStream, state: &Arc<Mutex<State>>) {
    for (from, to, is_reply) in [(&client, &broker, false), (&broker, &client, true)] {
        let [mut from, mut to, kept] = [from, to, from].map(|socket| socket.try_clone().unwrap());
        _ = to.set_nodelay(true);
        state.lock().unwrap().sockets.push(kept);
        let state = state.clone();
        thread::spawn(move || {
            let mut buffer = [0; 16 << 10];
            while let Ok(count @ 1..) = from.read(&mut buffer) {
                if is_reply && let Some(lost) = &mut state.lock().unwrap().lost {
                    *lost += count;
                } else if to.write_all(&buffer[..count]).is_err() {
                    break;
                }
            }
            // A broker's hanging up is lost too.
            if state.lock().unwrap().lost.is_none() {
                _ = to.shutdown(Shutdown::Both);
            }
        });
    }
}
