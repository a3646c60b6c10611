//! The line with which a proxy introduces a connection (version 1 of HAProxy's PROXY protocol).
//! Nothing else tells which address a classic client dialled, and its route must name that.

use std::io;
use std::net::SocketAddr;

use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

const MAX_LINE_BYTES: usize = 107;

/// The client's address and the one that it dialled, if the connection starts with such a line. No
/// frame or TLS record starts with its first letter.
pub async fn read(socket: &mut TcpStream) -> io::Result<Option<[SocketAddr; 2]>> {
    let (mut first, mut line) = ([0], Vec::new());
    if socket.peek(&mut first).await? == 0 || first != *b"P" {
        return Ok(None);
    }
    while line.last() != Some(&b'\n') && line.len() < MAX_LINE_BYTES {
        line.push(socket.read_u8().await?);
    }
    let addresses = str::from_utf8(&line).ok().and_then(parse);
    addresses.map(Some).ok_or_else(|| io::Error::other("the PROXY line cannot be read"))
}

fn parse(line: &str) -> Option<[SocketAddr; 2]> {
    let words = Vec::from_iter(line.strip_suffix("\r\n")?.split(' '));
    let ["PROXY", "TCP4" | "TCP6", client, dialled, client_port, dialled_port] = words[..] else {
        return None;
    };
    let address =
        |ip: &str, port: &str| Some(SocketAddr::new(ip.parse().ok()?, port.parse().ok()?));
    Some([address(client, client_port)?, address(dialled, dialled_port)?])
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_line_names_both_ends() {
        let ends = super::parse("PROXY TCP6 ::1 ::2 5 9876\r\n").unwrap();
        assert_eq!(ends.map(|it| it.to_string()), ["[::1]:5", "[::2]:9876"]);
        for junk in ["POST / HTTP/1.1\r\n", "PROXY TCP4 1.1.1.1 2.2.2.2 5 99999\r\n", "PROXY"] {
            assert_eq!(super::parse(junk), None);
        }
    }
}
