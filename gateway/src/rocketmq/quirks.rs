//! Where the official clients differ from each other, and the one answer that suits them all.
//! Two quirks lie below gRPC, in `crate::authority` and in the TLS of `gimbal_security`.

use std::net::SocketAddr;
use std::time::Duration;

use gimbal_proto::rocketmq::retry_policy::Strategy;
use gimbal_proto::rocketmq::{
    Address, AddressScheme, Code, Digest, DigestType, Endpoints, ExponentialBackoff, MessageType,
    RetryPolicy, Status,
};
use gimbal_proto::v1::Sign;
use hyper::HeaderMap;
use openssl::sha::Sha1;

use super::time;

/// Java throws on a type that it does not know, which in 5.0 includes LITE and PRIORITY. Python
/// checks this list whatever the settings say, and would hide the server's reason for a refusal.
pub const ROUTE_MESSAGE_TYPES: [MessageType; 4] =
    [MessageType::Normal, MessageType::Fifo, MessageType::Delay, MessageType::Transaction];

/// Clients skip a broker with any other id, and Node a queue with any other id.
pub const ROUTE_ID: i32 = 0;

/// Java, Go and Python sign their local time as if it were UTC, which is up to 14 hours off.
pub const CLOCK_TOLERANCE: Duration = Duration::from_secs(15 * 60 * 60);

/// What clients add to a poll's time to make its timeout, by default.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);

const GRPC_DEFAULT_FRAME_BYTES: usize = 4 << 20;

/// The clients that need an answer of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    CSharp,
    Go,
    Node,
    Python,
    Rust,
    Other,
}

impl Language {
    pub fn of(header: &str) -> Self {
        match header {
            "DOTNET" | "DOT_NET" => Self::CSharp,
            // Node calls itself HTTP.
            "HTTP" => Self::Node,
            "GO" | "GOLANG" => Self::Go,
            "PYTHON" => Self::Python,
            "RUST" => Self::Rust,
            _ => Self::Other,
        }
    }

    /// Otherwise one consumer's polls take turns on several, as those of two consumers would.
    pub fn keeps_to_one_connection(self) -> bool {
        self != Self::Rust
    }

    /// Node and Rust leave gRPC's limit in place, and lose a whole batch over one larger frame.
    pub fn max_frame_bytes(self) -> Option<usize> {
        matches!(self, Self::Node | Self::Rust).then_some(GRPC_DEFAULT_FRAME_BYTES)
    }

    /// Rust names a topic in each receive, whatever its settings list.
    pub fn lists_every_subscription(self) -> bool {
        self != Self::Rust
    }

    /// Rust 5.0.0 panics on a code that is newer than its schema.
    pub fn known_status(self, status: Status) -> Status {
        let newer = matches!(status.code, 40019..=40021 | 40404 | 41302 | 42901 | 42902);
        match self {
            Self::Rust if newer => Status::new(Code::BadRequest, status.message),
            _ => status,
        }
    }

    /// What NotifyClientTermination means. Java, Go and Python send it once their handlers have
    /// finished. Node does not wait, so its messages stay held for a few seconds more.
    pub fn farewell(self) -> Sign {
        if self == Self::Node { Sign::Lost } else { Sign::Closed }
    }

    /// Whether a list of IPs passes its check of certificates. These need not name the IPs of nodes
    /// that advertise names.
    pub fn takes_ips_over_tls(self, nodes_have_names: bool) -> bool {
        match self {
            // It looks for the whole list in the certificate, as if that were one name.
            Self::Python => false,
            // It looks for the first IP.
            Self::Node => !nodes_have_names,
            Self::CSharp | Self::Go | Self::Rust | Self::Other => true,
        }
    }

    /// All of `nodes`, which are of one family, as endpoints that this client fails over between.
    /// `None` if it cannot, and is better off with its own access point.
    pub fn endpoints(self, nodes: &[SocketAddr]) -> Option<Endpoints> {
        let ipv4 = nodes.first()?.is_ipv4();
        let mut addresses: Vec<_> = nodes
            .iter()
            .map(|node| Address { host: node.ip().to_string(), port: node.port().into() })
            .collect();
        match self {
            // C# dials only the first address.
            Self::CSharp => return None,
            // Rust opens a session for each spelling of the nodes. It panics if a receive has to
            // open one and draws a dead node.
            Self::Rust => return None,
            // Node joins the addresses with commas and gives the result to gRPC as a DNS name,
            // unless it starts with another scheme.
            Self::Node if ipv4 => addresses[0].host.insert_str(0, "ipv4:"),
            Self::Node => return None,
            Self::Go | Self::Python | Self::Other => {}
        }
        let scheme = if ipv4 { AddressScheme::IPv4 } else { AddressScheme::IPv6 };
        Some(Endpoints { scheme: scheme.into(), addresses })
    }
}

/// Go appends a second set of headers when it repeats a send.
pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a [u8] {
    headers.get_all(name).iter().next_back().map_or(&[], |value| value.as_bytes())
}

/// Go's SimpleConsumer leaves the poll time out, so it is worked back from the call's timeout.
pub fn implied_wait(timeout: Option<Duration>) -> Duration {
    timeout.map_or(Duration::ZERO, |it| it.saturating_sub(REQUEST_TIMEOUT).max(it / 2))
}

/// Java and Node fail to start unless this is exponential. Go and Python adopt its attempts.
pub fn send_retry_policy() -> RetryPolicy {
    let backoff = ExponentialBackoff {
        initial: Some(time::duration(10)),
        max: Some(time::duration(1000)),
        multiplier: 2.0,
    };
    RetryPolicy { max_attempts: 3, strategy: Some(Strategy::ExponentialBackoff(backoff)) }
}

/// Node needs a digest, and no two clients spell a CRC32 alike. All take upper-case SHA-1.
pub fn body_digest(body: &[u8]) -> Digest {
    let mut hasher = Sha1::new();
    hasher.update(body);
    Digest { r#type: DigestType::Sha1.into(), checksum: hex::encode_upper(hasher.finish()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hosts(language: &str, nodes: &[&str]) -> Option<Vec<String>> {
        let nodes: Vec<_> = nodes.iter().map(|node| node.parse().unwrap()).collect();
        let endpoints = Language::of(language).endpoints(&nodes)?;
        Some(endpoints.addresses.into_iter().map(|address| address.host).collect())
    }

    #[test]
    fn each_client_gets_addresses_that_it_can_dial() {
        let nodes = ["10.0.0.1:8081", "10.0.0.2:8081"];
        assert_eq!(hosts("JAVA", &nodes).unwrap(), ["10.0.0.1", "10.0.0.2"]);
        assert_eq!(hosts("HTTP", &nodes).unwrap(), ["ipv4:10.0.0.1", "10.0.0.2"]);
        assert_eq!([hosts("DOTNET", &nodes), hosts("RUST", &nodes)], [None, None]);
        assert_eq!(hosts("GO", &["[::1]:8081"]).unwrap(), ["::1"]);
        assert_eq!(hosts("HTTP", &["[::1]:8081"]), None);
    }

    #[test]
    fn rust_is_spared_codes_that_it_does_not_know() {
        let empty = Status::new(Code::MessageBodyEmpty, "empty");
        let large = Status::new(Code::MessageBodyTooLarge, "large");
        let rust = Language::of("RUST");
        assert_eq!(rust.known_status(empty.clone()), Status::new(Code::BadRequest, "empty"));
        assert_eq!(rust.known_status(large.clone()), large);
        assert_eq!(Language::of("PYTHON").known_status(empty.clone()), empty);
    }

    #[test]
    fn only_node_may_still_be_working_after_its_farewell() {
        let signs = ["JAVA", "GO", "PYTHON", "HTTP"].map(|it| Language::of(it).farewell());
        assert_eq!(signs, [Sign::Closed, Sign::Closed, Sign::Closed, Sign::Lost]);
    }

    #[test]
    fn the_last_of_repeated_headers_counts() {
        let mut headers = HeaderMap::new();
        headers.append("x-mq-client-id", "first".parse().unwrap());
        headers.append("x-mq-client-id", "second".parse().unwrap());
        assert_eq!(header(&headers, "x-mq-client-id"), b"second");
        assert_eq!(header(&headers, "x-mq-language"), b"");
    }

    #[test]
    fn a_missing_poll_time_is_worked_back_from_the_timeout() {
        let seconds = Duration::from_secs;
        assert_eq!(implied_wait(Some(seconds(23))), seconds(20));
        assert_eq!(implied_wait(Some(seconds(2))), seconds(1));
        assert_eq!(implied_wait(None), seconds(0));
    }

    #[test]
    fn the_digest_is_upper_case_sha1() {
        assert_eq!(body_digest(b"abc").checksum, "A9993E364706816ABA3E25717850C26C9CD0D89D");
    }
}
