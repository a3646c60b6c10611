//! An admin's session is a cookie signed with that admin's own secret. So it holds on every broker,
//! costs them no memory, and ends when the secret is withdrawn.

use std::collections::BTreeSet;
use std::sync::Mutex;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use gimbal_security::{Access, Admin};
use hyper::StatusCode;
use hyper::header::{COOKIE, HeaderMap};

use crate::http::reply::Refusal;

const NAME: &str = "gimbal_session";
const LIFETIME_S: u64 = 8 * 60 * 60;
/// How far this broker's clock may be behind that of the broker that began a session.
const CLOCK_TOLERANCE_S: u64 = 15 * 60;
const MAX_LOGGED_OUT: usize = 10_000;

pub struct Sessions {
    access: Access,
    /// Those that were logged out of on this broker.
    ended: Mutex<BTreeSet<Id>>,
}

/// When it ends, and a number that tells apart two logins in one second.
type Id = (u64, u64);

pub struct Session {
    pub admin: Admin,
    id: Id,
}

impl Sessions {
    pub fn new(access: Access) -> Self {
        Self { access, ended: Mutex::default() }
    }

    /// Gives the value of `Set-Cookie`.
    pub fn begin(&self, key: &str, secret: &str, now_s: u64) -> Result<String, Refusal> {
        let admin = self.access.admin(key, secret)?;
        let (ends_s, nonce) = (now_s + LIFETIME_S, fastrand::u64(..));
        let mac = BASE64.encode(admin.sign(signed(key, (ends_s, nonce)).as_bytes()));
        Ok(cookie(&format!("{}.{ends_s}.{nonce}.{mac}", BASE64.encode(key)), LIFETIME_S))
    }

    /// `None` where no login is needed.
    pub fn of(&self, headers: &HeaderMap, now_s: u64) -> Result<Option<Session>, Refusal> {
        if !self.access.is_on() {
            return Ok(None);
        }
        let cookies = headers.get_all(COOKIE).into_iter();
        let mut tokens = cookies
            .flat_map(|line| line.as_bytes().split(|byte| *byte == b';'))
            .filter_map(|it| str::from_utf8(it).ok()?.trim().strip_prefix(NAME)?.strip_prefix('='));
        let session = tokens.find_map(|token| self.verify(token, now_s));
        let reason = "there is no session, or it has ended; log in with an admin's access key";
        session.map(Some).ok_or_else(|| Refusal::new(StatusCode::UNAUTHORIZED, reason))
    }

    /// Gives the value of `Set-Cookie`.
    pub fn end(&self, session: Option<Session>) -> String {
        let mut ended = self.ended.lock().expect("nothing panics under it");
        ended.extend(session.map(|it| it.id));
        if ended.len() > MAX_LOGGED_OUT {
            ended.pop_first();
        }
        cookie("", 0)
    }

    fn verify(&self, token: &str, now_s: u64) -> Option<Session> {
        let [key, ends_s, nonce, mac] = Vec::from_iter(token.split('.'))[..] else { return None };
        let key = String::from_utf8(BASE64.decode(key).ok()?).ok()?;
        let (id, mac) = ((ends_s.parse().ok()?, nonce.parse().ok()?), BASE64.decode(mac).ok()?);
        let admin = self.access.admin_who_signed(&key, signed(&key, id).as_bytes(), &mac).ok()?;
        let has_ended = self.ended.lock().expect("nothing panics under it").contains(&id);
        // One that began while a clock was ahead would otherwise last until that time came.
        let is_current = now_s < id.0 && id.0 <= now_s + LIFETIME_S + CLOCK_TOLERANCE_S;
        (is_current && !has_ended).then_some(Session { admin, id })
    }
}

fn signed(key: &str, (ends_s, nonce): Id) -> String {
    format!("gimbal console session {ends_s} {nonce} {key}")
}

/// Without a path it is sent only to `api/`, also under a proxy's prefix.
fn cookie(token: &str, lifetime_s: u64) -> String {
    format!("{NAME}={token}; Max-Age={lifetime_s}; HttpOnly; SameSite=Strict")
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "a secret for this test";

    fn broker(secret: &str, is_admin: bool) -> Sessions {
        let keys = format!("[keys.ops]\nsecret = '{secret}'\nadmin = {is_admin}\nmonitor = true");
        Sessions::new(Access::from_text(&keys).unwrap())
    }

    fn sending(cookie: &str) -> HeaderMap {
        let line = format!("other=é; {}", cookie.split(';').next().unwrap());
        [(COOKIE, line.into_bytes().try_into().unwrap())].into_iter().collect()
    }

    #[test]
    fn a_session_holds_on_any_broker_until_it_ends_or_its_key_changes() {
        let cookie = broker(SECRET, true).begin("ops", SECRET, 100).unwrap();
        let (other, headers) = (broker(SECRET, true), sending(&cookie));
        assert_eq!(other.of(&headers, 99 + LIFETIME_S).unwrap().unwrap().admin.key(), "ops");
        assert!(other.of(&headers, 100 + LIFETIME_S).is_err());
        let ahead = sending(&other.begin("ops", SECRET, 101 + CLOCK_TOLERANCE_S).unwrap());
        assert!(other.of(&ahead, 100).is_err() && other.of(&ahead, 101).is_ok());
        let prolonged = cookie.replace(&format!(".{}.", 100 + LIFETIME_S), ".999999.");
        assert!(prolonged != cookie && other.of(&sending(&prolonged), 100).is_err());
        assert!(broker("the secret that came next", true).of(&headers, 100).is_err());
        assert!(broker(SECRET, false).of(&headers, 100).is_err());

        let second = sending(&other.begin("ops", SECRET, 100).unwrap());
        other.end(other.of(&headers, 100).unwrap());
        assert!(other.of(&headers, 100).is_err() && other.of(&second, 100).is_ok());
    }
}
