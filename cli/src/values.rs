//! Parsers for the values of flags. Each error says what a right value looks like.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use chrono::{DateTime, FixedOffset, NaiveDate};
use gimbal_broker::{MIN_RETENTION, MIN_RETENTION_BYTES, check_node_name};
use gimbal_client::{Mode, OnExhausted, Order, Start};
use gimbal_proto::address::Address;
use gimbal_security::Scope;
use tracing::level_filters::LevelFilter;

type Parsed<T> = Result<T, String>;

const MAX_DURATION: Duration = Duration::from_secs(366 * 24 * 60 * 60);

/// For a port whose encryption its address does not decide.
pub fn address(text: &str) -> Parsed<String> {
    let address: Address = text.parse()?;
    if address.uses_tls == Some(true) {
        return Err(format!("https:// does not turn on TLS here; write {address}"));
    }
    Ok(address.to_string())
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

/// The brokers that a command connects to. Each keeps its scheme, for the SDK.
pub fn servers(text: &str) -> Parsed<Addresses> {
    let server = |text: &str| text.parse::<Address>().map(|_| text.trim().to_owned());
    items(text).map(server).collect::<Parsed<_>>().map(Addresses)
}

/// A host, which may be written as a browser shows it.
pub fn host(text: &str) -> Parsed<String> {
    let address = text.parse().or_else(|_| format!("http://{}", text.trim()).parse::<Address>());
    let expected = "give a whole DNS name, such as console.example.com";
    address.map(|address| address.host).map_err(|_| expected.to_owned())
}

/// A shell expands `~` and variables, but not in a file, in a variable or after `=`.
pub fn path(path: PathBuf) -> Parsed<PathBuf> {
    let shown = path.display();
    let text = path.to_string_lossy();
    if text.trim() != text || text.starts_with(['"', '\'']) || text.starts_with("file://") {
        return Err("write the path alone, without quotes, file:// or spaces around it".to_owned());
    }
    let Ok(rest) = path.strip_prefix("~") else {
        if text.starts_with(['~', '$']) {
            return Err(format!(
                "only ~/ is expanded; write the whole path, or ./{shown} if that is its name"
            ));
        }
        return Ok(path);
    };
    let home = env::home_dir().filter(|home| home.is_absolute());
    let expanded = home.ok_or("there is no home directory; write the whole path")?.join(rest);
    // A node must not start empty beside its data.
    if Path::new(".").join(&path).exists() {
        let expanded = expanded.display();
        return Err(format!(
            "there is a folder named ~ in the working directory; write ./{shown} for what is in \
             there, or {expanded}"
        ));
    }
    Ok(expanded)
}

/// A switch that may also be `auto`, which means for connections between machines.
pub fn scope(text: &str) -> Parsed<Scope> {
    match text.trim().to_lowercase().as_str() {
        "auto" => Ok(Scope::Remote),
        "true" | "t" | "yes" | "y" | "on" | "1" => Ok(Scope::All),
        "false" | "f" | "no" | "n" | "off" | "0" => Ok(Scope::None),
        _ => Err("expected true, false or auto".to_owned()),
    }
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
    // M is a month to some programs, and a minute to most people.
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        let [minutes, months] = ["m", "months"].map(|unit| text.trim().replace('M', unit));
        return Err(format!("M may be minutes or months; write {minutes} or {months}"));
    }
    refuse_thousands(text.trim())?;
    match humantime::parse_duration(&text.trim().to_lowercase()) {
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
    let durations = words.map(duration).collect::<Parsed<Vec<_>>>()?;
    if durations.is_empty() {
        return Err("expected times with units, such as 500ms,5s,1m".to_owned());
    }
    Ok(Durations(durations))
}

pub fn time(text: &str) -> Parsed<SystemTime> {
    let text = text.trim().to_uppercase();
    let without_seconds = |_| DateTime::parse_from_str(&text.replacen(' ', "T", 1), "%FT%R%#z");
    match text.parse::<DateTime<FixedOffset>>().or_else(without_seconds).map(SystemTime::from) {
        Ok(time) if time >= UNIX_EPOCH => Ok(time),
        Ok(_) => Err("it is before 1970".to_owned()),
        Err(_) => Err("expected a time with its zone, such as 2026-03-01T09:30:00Z or \
             2026-03-01T17:30:00+08:00"
            .to_owned()),
    }
}

pub fn time_or_age(text: &str) -> Parsed<SystemTime> {
    if NaiveDate::parse_and_remainder(text.trim(), "%F").is_ok() {
        return time(text);
    }
    let expected = "expected a time such as 2026-03-01T09:30:00Z, or how long ago, such as 2h";
    // A number alone may be meant as a Unix time, and "0" would pass for now.
    let has_unit = text.trim_start().starts_with(|c: char| c.is_ascii_digit())
        && text.trim_end().ends_with(char::is_alphabetic);
    if !has_unit {
        return Err(expected.to_owned());
    }
    Ok(SystemTime::now() - duration(text)?)
}

pub fn on_exhausted(text: &str) -> Parsed<OnExhausted> {
    let wanted = text.to_lowercase().replace('_', "-");
    [OnExhausted::Park, OnExhausted::DeadLetter, OnExhausted::RetryForever]
        .into_iter()
        .find(|action| action.to_string() == wanted)
        .ok_or("expected park, dead-letter or retry-forever".to_owned())
}

pub fn order(text: &str) -> Parsed<Order> {
    let wanted = text.to_lowercase();
    let order = [Order::Key, Order::Queue].into_iter().find(|order| order.to_string() == wanted);
    order.ok_or("expected key or queue".to_owned())
}

/// Every unit is binary, with or without its `i`.
pub fn size(text: &str) -> Parsed<u64> {
    let text = text.trim();
    let number = text.trim_end_matches(|c: char| !c.is_ascii_digit());
    let unit = text[number.len()..].trim();
    refuse_thousands(text)?;
    let is_part_of_a_byte = number.contains('.') && ["", "b", "B"].contains(&unit);
    let is_plain = number.bytes().all(|byte| byte.is_ascii_digit() || b"._".contains(&byte));
    let size = parse_size::Config::new().with_binary().parse_size(text).ok();
    size.filter(|_| is_plain && !is_part_of_a_byte)
        .ok_or("expected a number of bytes, KiB, MiB, GiB or TiB, such as 64MiB".to_owned())
}

/// In much of the world, `2.160h` is 2,160 hours.
fn refuse_thousands(text: &str) -> Parsed<()> {
    let is_digit = |c: char| c.is_ascii_digit();
    let Some((before, after)) = text.split_once('.') else { return Ok(()) };
    let whole = &before[before.trim_end_matches(is_digit).len()..];
    let unit = after.trim_start_matches(is_digit);
    let fraction = &after[..after.len() - unit.len()];
    if fraction.len() != 3 || whole.trim_start_matches('0').is_empty() {
        return Ok(());
    }
    Err(format!(
        "the dot may separate thousands; write {before}{after} or {before}.{fraction}0{unit}"
    ))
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

pub fn log_level(text: &str) -> Parsed<LevelFilter> {
    // The library takes an empty text for `error`.
    let level = text.trim().parse().ok().filter(|_| !text.trim().is_empty());
    level.ok_or("expected off, error, warn, info, debug or trace".to_owned())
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
        word if word.starts_with(|c: char| c.is_ascii_digit()) => {
            time_or_age(text).map(Start::Time)
        }
        _ => {
            Err("expected earliest, latest, a time such as 2026-03-01T09:30:00Z, or how long ago, \
                  such as 2h"
                .to_owned())
        }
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
            addresses("a:1/, [::1]:2;http://b.example:3,").unwrap().0,
            ["a:1", "[::1]:2", "b.example:3"]
        );
        assert_eq!(peers("2=b:1, 1 = a:1").unwrap(), [(1, "a:1".into()), (2, "b:1".into())].into());
        for bad in ["", "a", ":1", "a:65536", "https://a:1", "::1:2", "a:1,,b:2"] {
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
    fn a_unit_of_time_has_any_case_but_m_alone() {
        for (text, seconds) in [("7D", 604_800), ("72H", 259_200), ("1.5h", 5400), (" 2 Min", 120)]
        {
            assert_eq!(duration(text), Ok(Duration::from_secs(seconds)), "{text}");
        }
        assert_eq!(duration("10MS"), Ok(Duration::from_millis(10)));
        for error in [duration("10M").err(), durations("1s 10M").err(), start("10M").err()] {
            assert!(error.unwrap().ends_with("write 10m or 10months"));
        }
    }

    #[test]
    fn a_dot_that_may_separate_thousands_is_refused_in_a_time() {
        assert!(retention("2.160h").unwrap_err().ends_with("write 2160h or 2.1600h"));
        assert_eq!(
            ["0.250s", "1.2500s"].map(duration),
            [250, 1250].map(|ms| Ok(Duration::from_millis(ms)))
        );
    }

    #[test]
    fn sizes_have_binary_units() {
        assert_eq!(["1024", "1k", "1 KiB"].map(size), [Ok(1024), Ok(1024), Ok(1024)]);
        assert_eq!(["64MB", "10Gi", "1.5TB"].map(size), [Ok(64 << 20), Ok(10 << 30), Ok(3 << 39)]);
        assert!(size("1.500GB").unwrap_err().ends_with("write 1500GB or 1.5000GB"));
        for bad in ["", "G", "1.5", "1,5G", "1 5G", "1e3", "-1", "1X", "99999999999999G"] {
            assert!(size(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_time_must_name_its_zone() {
        for text in [
            "1970-01-02T00:00:00Z",
            "1970-01-02t08:00:00.000+08:00",
            "1970-01-01 19:00:00 -0500",
            "1970-01-02 00:00:00 UTC",
            "1970-01-02 08:00+08",
            "1970-01-02T00:00Z",
        ] {
            let time = UNIX_EPOCH + Duration::from_secs(86_400);
            assert_eq!(start(text), Ok(Start::Time(time)), "{text}");
        }
        for bad in ["1970-01-02 00:00:00", "1970-01-02", "1970-01-02 00:00:00 CST"] {
            assert!(start(bad).unwrap_err().contains("with its zone"), "{bad}");
        }
        for bad in ["0", "01/02/1970", "1969-12-31T00:00:00Z"] {
            assert!(start(bad).is_err(), "{bad}");
        }
    }
}
