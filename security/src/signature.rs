//! The headers with which RocketMQ's clients sign a call: an HMAC of the time, and of nothing else.

use std::time::{Duration, SystemTime};

use openssl::hash::MessageDigest;

use crate::Secret;
use crate::secret::{hex, same};

pub const AUTHORIZATION: &str = "authorization";
pub const DATE_TIME: &str = "x-mq-date-time";
const SCHEME: &str = "MQv2-HMAC-SHA1";

/// The values of the two headers. Whoever has them can pass for the key for a while.
#[derive(Clone, PartialEq, Eq)]
pub struct Signed {
    pub authorization: String,
    pub date_time: String,
}

impl Signed {
    pub fn new(key: &str, secret: &Secret, time: SystemTime) -> Self {
        let date_time = humantime::format_rfc3339_seconds(time).to_string();
        let signature = signature(secret, &date_time);
        let authorization =
            format!("{SCHEME} Credential={key}, SignedHeaders={DATE_TIME}, Signature={signature}");
        Self { authorization, date_time }
    }

    /// Go and C++ add a region and a service to it.
    pub(crate) fn key(&self) -> Option<&str> {
        self.field("Credential")?.split('/').next().filter(|key| !key.is_empty())
    }

    pub(crate) fn is_by(&self, secret: &Secret) -> bool {
        let given = self.field("Signature").unwrap_or_default().to_ascii_lowercase();
        same(given.as_bytes(), signature(secret, &self.date_time).as_bytes())
    }

    /// Clients punctuate the time in several ways, and the zone that they name may not be its own.
    pub(crate) fn is_within(&self, tolerance: Duration, now: SystemTime) -> bool {
        let mut digits = self.date_time.chars().filter(char::is_ascii_digit);
        let fill = |mark| if mark == '0' { digits.next() } else { Some(mark) };
        let text: Option<String> = "0000-00-00T00:00:00Z".chars().map(fill).collect();
        let time = text.and_then(|text| humantime::parse_rfc3339(&text).ok());
        time.is_some_and(|time| now <= time + tolerance && time <= now + tolerance)
    }

    fn field(&self, name: &str) -> Option<&str> {
        let mut fields = self.authorization.strip_prefix(SCHEME)?.split(',');
        fields.find_map(|field| field.trim().strip_prefix(name)?.strip_prefix('='))
    }
}

fn signature(secret: &Secret, date_time: &str) -> String {
    hex(&secret.hmac(MessageDigest::sha1(), date_time.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_clients_spelling_is_read() {
        // Test case 2 of RFC 2202.
        let mac = "effcdf6ae5eb2fa2d27416d5f184df9c259a7c79";
        for (key, mac) in [("shop", mac.to_uppercase()), ("shop//Rocketmq", mac.to_owned())] {
            let signed = Signed {
                authorization: format!("{SCHEME} Credential={key}, Signature={mac}"),
                date_time: "what do ya want for nothing?".into(),
            };
            assert_eq!(signed.key(), Some("shop"));
            assert!(signed.is_by(&Secret::new("Jefe")) && !signed.is_by(&Secret::new("jefe")));
        }
    }

    #[test]
    fn a_time_counts_only_near_the_present() {
        let now = humantime::parse_rfc3339("2026-03-01T00:30:00Z").unwrap();
        let is_fresh = |date_time: &str| {
            let signed = Signed { authorization: String::new(), date_time: date_time.into() };
            signed.is_within(Duration::from_secs(3600), now)
        };
        assert!(is_fresh("20260228T233000Z") && is_fresh("2026-03-01T01:30:00.123+08:00"));
        for stale in ["20260228T232959Z", "20260301T013001Z", "20261301T000000Z", "2026", ""] {
            assert!(!is_fresh(stale), "{stale}");
        }
    }
}
