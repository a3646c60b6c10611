use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

/// Makes ids of 34 upper-case hex digits, the shape that RocketMQ's tools expect: a version, 80
/// random bits and a 48-bit counter.
#[derive(Debug)]
pub(crate) struct Ids {
    prefix: String,
    next: AtomicU64,
}

impl Ids {
    pub fn new() -> Self {
        Self { prefix: format!("01{:016X}{:04X}", random(), random() as u16), next: 0.into() }
    }

    pub fn next(&self) -> String {
        let count = self.next.fetch_add(1, Ordering::Relaxed);
        let mut id = String::with_capacity(34);
        id.push_str(&self.prefix);
        let digit = |place: u32| b"0123456789ABCDEF"[(count >> (4 * place)) as usize & 15];
        id.extend((0..12).rev().map(|place| char::from(digit(place))));
        id
    }
}

pub(crate) fn random() -> u64 {
    // The keys of a `RandomState` come from the operating system.
    RandomState::new().hash_one(SystemTime::now())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_34_hex_digits_and_differ_within_and_between_clients() {
        let (one, other) = (Ids::new(), Ids::new());
        let ids: std::collections::BTreeSet<_> =
            (0..300).flat_map(|_| [one.next(), other.next()]).collect();
        assert_eq!(ids.len(), 600);
        for id in ids {
            assert_eq!(id.len(), 34);
            assert!(id.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'A'..=b'F')));
        }
    }
}
