//! An admin's session is a cookie signed with that admin's own secret. So it holds on every broker
//! of its cluster, costs them no memory, and ends when the secret is withdrawn. The controllers keep
//! the logouts.

use std::sync::{Mutex, MutexGuard};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use gimbal_proto::v1::{ClusterView, ConsoleSession, EndedSessions};
use gimbal_security::{Access, Admin};
use hyper::StatusCode;
use hyper::header::{COOKIE, HeaderMap};

use crate::http::reply::Refusal;

const LIFETIME_S: u64 = 8 * 60 * 60;
/// How far this broker's clock may be behind that of the broker that began a session.
const CLOCK_TOLERANCE_S: u64 = 15 * 60;

pub struct Sessions {
    access: Access,
    /// Stands in for the cluster's id until the controllers have been reached. Until then this
    /// process knows of no logout, so it accepts only the sessions that it began itself.
    process_id: u64,
    /// These hold here even while the controllers cannot be told.
    ended_here: Mutex<EndedSessions>,
}

pub struct Session {
    pub admin: Admin,
    id: ConsoleSession,
}

impl Sessions {
    pub fn new(access: Access) -> Self {
        Self { access, process_id: fastrand::u64(1..), ended_here: Mutex::default() }
    }

    /// Gives the value of `Set-Cookie`.
    pub fn begin(
        &self,
        key: &str,
        secret: &str,
        view: &ClusterView,
        now_s: u64,
    ) -> Result<String, Refusal> {
        let admin = self.access.admin(key, secret)?;
        let (expires_at_s, nonce) = (now_s + LIFETIME_S, fastrand::u64(..));
        let signed = self.signed(key, ConsoleSession { expires_at_s, nonce }, view);
        let mac = BASE64.encode(admin.sign(signed.as_bytes()));
        let token = format!("{}.{expires_at_s}.{nonce}.{mac}", BASE64.encode(key));
        Ok(cookie(&self.cookie_name(view), &token, LIFETIME_S))
    }

    /// `None` where no login is needed.
    pub fn of(
        &self,
        headers: &HeaderMap,
        view: &ClusterView,
        now_s: u64,
    ) -> Result<Option<Session>, Refusal> {
        if !self.access.is_on() {
            return Ok(None);
        }
        let (name, cookies) = (self.cookie_name(view), headers.get_all(COOKIE).into_iter());
        let mut tokens =
            cookies.flat_map(|line| line.as_bytes().split(|byte| *byte == b';')).filter_map(|it| {
                str::from_utf8(it).ok()?.trim().strip_prefix(&name)?.strip_prefix('=')
            });
        let session = tokens.find_map(|token| self.verify(token, view, now_s));
        let reason = "there is no session, or it has ended; log in with an admin's access key";
        session.map(Some).ok_or_else(|| Refusal::new(StatusCode::UNAUTHORIZED, reason))
    }

    /// Ends it on this broker, and gives the value of `Set-Cookie`.
    pub fn end(&self, session: &Session, view: &ClusterView) -> String {
        self.ended_here().insert(session.id);
        cookie(&self.cookie_name(view), "", 0)
    }

    /// The sessions that have ended here, and that other brokers would still accept.
    pub fn ended_only_here(&self, view: &ClusterView) -> Vec<ConsoleSession> {
        let mut sessions = self.ended_here().sessions.clone();
        sessions.retain(|id| view.cluster_id != 0 && !has_ended(id, view));
        sessions
    }

    fn verify(&self, token: &str, view: &ClusterView, now_s: u64) -> Option<Session> {
        let [key, expires_at_s, nonce, mac] = Vec::from_iter(token.split('.'))[..] else {
            return None;
        };
        let key = String::from_utf8(BASE64.decode(key).ok()?).ok()?;
        let id =
            ConsoleSession { expires_at_s: expires_at_s.parse().ok()?, nonce: nonce.parse().ok()? };
        let (signed, mac) = (self.signed(&key, id, view), BASE64.decode(mac).ok()?);
        let admin = self.access.admin_who_signed(&key, signed.as_bytes(), &mac).ok()?;
        let is_ended = has_ended(&id, view) || self.ended_here().contains(&id);
        // One that began while a clock was ahead would otherwise last until that time came.
        let is_current =
            (now_s + 1..=now_s + LIFETIME_S + CLOCK_TOLERANCE_S).contains(&id.expires_at_s);
        (is_current && !is_ended).then_some(Session { admin, id })
    }

    /// A browser sends a host's cookies to all its ports, so each cluster needs a name of its own.
    fn cookie_name(&self, view: &ClusterView) -> String {
        let id = if view.cluster_id == 0 { self.process_id } else { view.cluster_id };
        format!("gimbal_session_{id:016x}")
    }

    /// With the cookie's name, since another cluster with the same keys never hears of a logout.
    fn signed(&self, key: &str, id: ConsoleSession, view: &ClusterView) -> String {
        format!("{} {} {} {key}", self.cookie_name(view), id.expires_at_s, id.nonce)
    }

    fn ended_here(&self) -> MutexGuard<'_, EndedSessions> {
        self.ended_here.lock().expect("nothing panics under it")
    }
}

fn has_ended(id: &ConsoleSession, view: &ClusterView) -> bool {
    view.ended_sessions.as_ref().is_some_and(|ended| ended.contains(id))
}

/// Without a path it is sent only to `api/`, also under a proxy's prefix.
fn cookie(name: &str, token: &str, lifetime_s: u64) -> String {
    format!("{name}={token}; Max-Age={lifetime_s}; HttpOnly; SameSite=Strict")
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

    fn view_of(cluster_id: u64) -> ClusterView {
        ClusterView { cluster_id, ..ClusterView::default() }
    }

    #[test]
    fn a_session_holds_on_any_broker_until_it_ends_or_its_key_changes() {
        let view = &view_of(1);
        let cookie = broker(SECRET, true).begin("ops", SECRET, view, 100).unwrap();
        let (other, headers) = (broker(SECRET, true), sending(&cookie));
        assert_eq!(other.of(&headers, view, 99 + LIFETIME_S).unwrap().unwrap().admin.key(), "ops");
        assert!(other.of(&headers, view, 100 + LIFETIME_S).is_err());
        let ahead = sending(&other.begin("ops", SECRET, view, 101 + CLOCK_TOLERANCE_S).unwrap());
        assert!(other.of(&ahead, view, 100).is_err() && other.of(&ahead, view, 101).is_ok());
        let prolonged = cookie.replace(&format!(".{}.", 100 + LIFETIME_S), ".999999.");
        assert!(prolonged != cookie && other.of(&sending(&prolonged), view, 100).is_err());
        assert!(broker("the secret that came next", true).of(&headers, view, 100).is_err());
        assert!(broker(SECRET, false).of(&headers, view, 100).is_err());

        let second = sending(&other.begin("ops", SECRET, view, 100).unwrap());
        other.end(&other.of(&headers, view, 100).unwrap().unwrap(), view);
        assert!(other.of(&headers, view, 100).is_err() && other.of(&second, view, 100).is_ok());
    }

    #[test]
    fn a_broker_that_cannot_know_of_a_logout_refuses_the_session() {
        let (first, second) = (broker(SECRET, true), broker(SECRET, true));
        let cookie = first.begin("ops", SECRET, &view_of(1), 100).unwrap();
        let renamed = cookie.replacen("0001=", "0002=", 1);
        assert!(renamed != cookie && second.of(&sending(&renamed), &view_of(2), 100).is_err());

        let no_view = &view_of(0);
        assert!(second.of(&sending(&cookie), no_view, 100).is_err());
        let own = sending(&second.begin("ops", SECRET, no_view, 100).unwrap());
        assert!(second.of(&own, no_view, 100).is_ok() && first.of(&own, no_view, 100).is_err());
    }
}
