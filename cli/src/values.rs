//! Parsers for the values of flags. Each error says what a right value looks like.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;
use std::time::{Duration, SystemTime};

use gimbal_broker::{MIN_RETENTION, MIN_RETENTION_BYTES, check_node_name};
use gimbal_client::{Mode, OnExhausted, Start};

type Parsed<T> = Result<T, String>;

const MAX_DURATION: Duration = Duration::from_secs(366 * 24 * 60 * 60);

pub fn address(text: &str) -> Parsed<String> {
    let text = text.trim();
    let is_host = |host: &str| match host.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
        Some(inner) => inner.parse::<Ipv6Addr>().is_ok(),
        None => {
            !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
        }
    };
    match text.rsplit_once(':') {
        Some((host, port)) if is_host(host) && port.parse::<u16>().is_ok() => Ok(text.to_owned()),
        _ => Err(format!("{text:?} is not host:port, such as 127.0.0.1:8081")),
    }
}

/// An address that others are told to connect to.
pub fn reachable_address(text: &str) -> Parsed<String> {
    let address = address(text)?;
    match address.starts_with("0.0.0.0:") || address.starts_with("[::]:") || address.ends_with(":0")
    {
        true => Err(format!("nobody can connect to {address}; give the real host and port")),
        false => Ok(address),
    }
}

#[derive(Clone)]
pub struct Addresses(pub Vec<String>);

/// RocketMQ's users write lists of addresses with semicolons.
fn items(text: &str) -> impl Iterator<Item = &str> {
    text.trim().trim_end_matches([',', ';']).split([',', ';'])
}

pub fn addresses(text: &str) -> Parsed<Addresses> {
    items(text).map(address).collect::<Parsed<_>>().map(Addresses)
}

#[derive(Clone)]
pub struct Names(pub Vec<String>);

pub fn names(text: &str) -> Parsed<Names> {
    let names: Vec<_> = items(text).map(|name| name.trim().to_owned()).collect();
    match names.contains(&String::new()) {
        true => Err("expected names with commas between them, such as g1,g2".to_owned()),
        false => Ok(Names(names)),
    }
}

pub fn peers(text: &str) -> Parsed<BTreeMap<u64, String>> {
    let mut peers = BTreeMap::new();
    for item in items(text) {
        let (id, peer) = item
            .split_once('=')
            .and_then(|(id, peer)| Some((id.trim().parse().ok()?, peer)))
            .ok_or_else(|| format!("{item:?} is not ID=host:port, such as 1=10.0.0.1:9000"))?;
        let peer = address(peer)?;
        if peers.values().any(|other| *other == peer) {
            return Err(format!("two controllers have the address {peer}"));
        }
        if peers.insert(id, peer).is_some() {
            return Err(format!("controller {id} is listed twice"));
        }
    }
    Ok(peers)
}

pub fn duration(text: &str) -> Parsed<Duration> {
    match humantime::parse_duration(text) {
        Ok(duration) if duration <= MAX_DURATION => Ok(duration),
        Ok(_) => Err("the limit is a year".to_owned()),
        Err(_) => Err("expected a number and a unit, such as 500ms, 2s or 5m".to_owned()),
    }
}

pub fn positive_duration(text: &str) -> Parsed<Duration> {
    Some(duration(text)?).filter(|it| !it.is_zero()).ok_or("it must be more than 0".to_owned())
}

#[derive(Clone)]
pub struct Durations(pub Vec<Duration>);

/// RocketMQ's users write them with spaces, which would otherwise add up to one duration.
pub fn durations(text: &str) -> Parsed<Durations> {
    let words = items(text).flat_map(str::split_whitespace);
    match words.map(duration).collect::<Parsed<Vec<_>>>() {
        Ok(durations) if !durations.is_empty() => Ok(Durations(durations)),
        _ => Err("expected times with units, such as 500ms,5s,1m".to_owned()),
    }
}

pub fn time(text: &str) -> Parsed<SystemTime> {
    humantime::parse_rfc3339(&text.trim().to_uppercase())
        .map_err(|_| "expected a time in UTC, such as 2026-03-01T09:30:00Z".to_owned())
}

pub fn time_or_age(text: &str) -> Parsed<SystemTime> {
    time(text).or_else(|expected| match duration(text) {
        // Alone, "0" would pass for a duration, and mean now.
        Ok(age) if text.trim() != "0" => Ok(SystemTime::now() - age),
        _ => Err(format!("{expected}, or how long ago, such as 2h")),
    })
}

pub fn on_exhausted(text: &str) -> Parsed<OnExhausted> {
    let wanted = text.to_lowercase().replace('_', "-");
    [OnExhausted::Park, OnExhausted::DeadLetter, OnExhausted::RetryForever]
        .into_iter()
        .find(|action| action.to_string() == wanted)
        .ok_or("expected park, dead-letter or retry-forever".to_owned())
}

pub fn size(text: &str) -> Parsed<u64> {
    let text = text.trim().to_lowercase();
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = match unit.trim() {
        "" | "b" => Some(1),
        "k" | "kb" | "kib" => Some(1 << 10),
        "m" | "mb" | "mib" => Some(1 << 20),
        "g" | "gb" | "gib" => Some(1 << 30),
        "t" | "tb" | "tib" => Some(1 << 40),
        _ => None,
    };
    unit.and_then(|unit| number.parse::<u64>().ok()?.checked_mul(unit))
        .ok_or("expected a whole number of bytes, KiB, MiB, GiB or TiB, such as 64MiB".to_owned())
}

pub fn retention(text: &str) -> Parsed<Duration> {
    Some(duration(text)?)
        .filter(|age| *age >= MIN_RETENTION)
        .ok_or("it must be a second or more, such as 72h".to_owned())
}

pub fn retention_size(text: &str) -> Parsed<u64> {
    Some(size(text)?)
        .filter(|bytes| *bytes >= MIN_RETENTION_BYTES)
        .ok_or(format!("it must be {}MiB or more, such as 100GiB", MIN_RETENTION_BYTES >> 20))
}

pub fn node_name(text: &str) -> Parsed<String> {
    check_node_name("it", text).map(|()| text.to_owned())
}

pub fn mode(text: &str) -> Parsed<Mode> {
    match text.to_lowercase().as_str() {
        "sync" => Ok(Mode::Sync),
        "async" => Ok(Mode::Async),
        _ => Err("expected sync or async".to_owned()),
    }
}

pub fn start(text: &str) -> Parsed<Start> {
    match text.trim().to_lowercase().as_str() {
        "earliest" => Ok(Start::Earliest),
        "latest" => Ok(Start::Latest),
        _ => time_or_age(text).map(Start::Time).map_err(|_| {
            "expected earliest, latest, a time in UTC such as 2026-03-01T09:30:00Z, or how long \
             ago, such as 2h"
                .to_owned()
        }),
    }
}

pub fn property(text: &str) -> Parsed<(String, String)> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_read_as_people_type_them() {
        assert_eq!(
            addresses("a:1, [::1]:2;b.example:3,").unwrap().0,
            ["a:1", "[::1]:2", "b.example:3"]
        );
        assert_eq!(peers("2=b:1, 1 = a:1").unwrap(), [(1, "a:1".into()), (2, "b:1".into())].into());
        for bad in ["", "a", ":1", "a:65536", "http://a:1", "::1:2", "a:1,,b:2"] {
            assert!(addresses(bad).is_err(), "{bad}");
        }
        for bad in ["a:1", "x=a:1", "1=a:1,1=b:1", "1=a:1,2=a:1"] {
            assert!(peers(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn delays_are_separated_by_commas_or_spaces() {
        assert_eq!(durations("1s, 5s 1m,").unwrap().0, [1, 5, 60].map(Duration::from_secs));
        for bad in ["", ",", "5", "1s,soon", "-1s"] {
            assert!(durations(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn sizes_have_binary_units() {
        assert_eq!(["1024", "1k", "1 KiB"].map(size), [Ok(1024), Ok(1024), Ok(1024)]);
        assert_eq!(size("64MB"), Ok(64 << 20));
        for bad in ["", "1.5M", "-1", "1P", "99999999999999G"] {
            assert!(size(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_time_must_name_its_zone() {
        let time = std::time::UNIX_EPOCH + Duration::from_secs(86_400);
        assert_eq!(start("1970-01-02T00:00:00Z"), Ok(Start::Time(time)));
        assert!(start("1970-01-02 00:00:00").is_err());
        assert!(start("1970-01-02T00:00:00+08:00").is_err());
    }
}
