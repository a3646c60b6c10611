//! What the URLs of PostgreSQL and MySQL have in common.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use sqlx::ConnectOptions;
use url::Url;

use super::{CONNECT_TIMEOUT, invalid};
use crate::{Error, Result};

const ESCAPING: &str = "in a password, write / as %2F, ? as %3F, # as %23, & as %26 and @ as %40";
/// Two attempts fit into the minute that a statement is given.
const MAX_CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Parameter {
    pub name: String,
    pub value: String,
    /// It may be the rest of a password with a bare `&`, and so must not be shown.
    follows_password: bool,
}

/// From the weakest to the strongest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tls {
    Off,
    IfOffered,
    Required,
    VerifyAuthority,
    VerifyHost,
}

/// What the parameters have asked for so far.
pub struct Settings {
    url: Url,
    /// By sqlx's name.
    values: BTreeMap<String, String>,
    tls: RangeInclusive<Tls>,
    pub connect_timeout: Duration,
}

/// `rest` follows the scheme's colon.
pub fn parse(scheme: &str, rest: &str) -> Result<(Settings, Vec<Parameter>)> {
    let Some(after_scheme) = rest.strip_prefix("//") else {
        return Err(invalid("the database's URL lacks // after its scheme"));
    };
    // The rest of a password with a bare `/` would be taken for a database's name, and be shown.
    if after_scheme.split_once(['/', '?', '#']).is_some_and(|(_, path)| path.contains('@')) {
        return Err(invalid(format!("the database's URL has an @ after its host; {ESCAPING}")));
    }
    if rest.split('?').next().is_some_and(|before| before.to_lowercase().contains("password=")) {
        return Err(invalid("in the database's URL, a ? must precede the parameters"));
    }
    if rest.contains('#') {
        return Err(invalid(format!("the database's URL has a #; {ESCAPING}")));
    }
    let mut url = Url::parse(&format!("{scheme}:{rest}")).map_err(unreadable)?;
    let mut parameters = Vec::<Parameter>::new();
    for (name, value) in url.query_pairs().into_owned() {
        let follows_password =
            parameters.last().is_some_and(|last| last.name.eq_ignore_ascii_case("password"));
        parameters.push(Parameter { name, value, follows_password });
    }
    url.set_query(None);
    let (values, tls) = (BTreeMap::new(), Tls::Off..=Tls::VerifyHost);
    Ok((Settings { url, values, tls, connect_timeout: CONNECT_TIMEOUT }, parameters))
}

fn unreadable(error: impl Display) -> Error {
    invalid(format!("the database's URL cannot be read ({error}); {ESCAPING}"))
}

impl Parameter {
    pub fn refusal(&self, cause: &str) -> Error {
        invalid(format!("in the database's URL, {:?} {cause}", self.name))
    }

    pub fn unknown(&self, known: &str) -> Error {
        let cause = format!("is not supported; leave it out, or use one of {known}");
        if !self.follows_password {
            return self.refusal(&cause);
        }
        invalid(format!(
            "in the database's URL, the parameter after the password {cause}; {ESCAPING}"
        ))
    }

    pub fn flag(&self) -> Result<bool> {
        match self.value.to_lowercase().as_str() {
            "true" | "1" | "yes" | "" => Ok(true),
            "false" | "0" | "no" => Ok(false),
            _ => Err(self.refusal("must be true or false")),
        }
    }

    /// For what the outbox always does. The first of `values` is the one to advise.
    pub fn require(&self, values: &[&str]) -> Result<()> {
        if values.iter().any(|value| value.eq_ignore_ascii_case(&self.value)) {
            return Ok(());
        }
        Err(self.refusal(&format!("can only be {}; give that, or leave it out", values[0])))
    }
}

impl Settings {
    /// Notes a value under the name that all its spellings share.
    pub fn set(&mut self, name: &str, value: &str, source: &Parameter) -> Result<()> {
        match self.values.insert(name.to_owned(), value.to_owned()) {
            Some(earlier) if earlier != value => Err(contradiction(source)),
            _ => Ok(()),
        }
    }

    /// For a value that sqlx does not read from a URL.
    pub fn take(&mut self, name: &str) -> Option<String> {
        self.values.remove(name)
    }

    pub fn set_connect_timeout(&mut self, source: &Parameter, unit: Duration) -> Result<()> {
        let timeout = source.value.parse().ok().and_then(|count| unit.checked_mul(count));
        let most = MAX_CONNECT_TIMEOUT.as_millis() / unit.as_millis();
        self.connect_timeout = timeout
            .filter(|timeout| (unit..=MAX_CONNECT_TIMEOUT).contains(timeout))
            .ok_or_else(|| source.refusal(&format!("must be a number from 1 to {most}")))?;
        self.set("connect_timeout", &source.value, source)
    }

    /// Several parameters speak of TLS, and each rules out some modes.
    pub fn limit_tls(&mut self, allowed: RangeInclusive<Tls>, source: &Parameter) -> Result<()> {
        self.tls = *self.tls.start().max(allowed.start())..=*self.tls.end().min(allowed.end());
        if self.tls.is_empty() { Err(contradiction(source)) } else { Ok(()) }
    }

    /// Takes the parameters that are spelled alike for both databases. Says whether it is one.
    pub fn set_tls(&mut self, parameter: &Parameter) -> Result<bool> {
        let (file, least) = match parameter.name.as_str() {
            "sslmode" | "ssl-mode" | "sslMode" => {
                return self.limit_tls(modes(parameter)?, parameter).map(|()| true);
            }
            // sqlx would not look at it in a weaker mode.
            "sslrootcert" | "ssl-root-cert" | "sslca" | "ssl-ca" => {
                ("ssl-ca", Tls::VerifyAuthority)
            }
            "sslcert" | "ssl-cert" => ("ssl-cert", Tls::IfOffered),
            "sslkey" | "ssl-key" => ("ssl-key", Tls::IfOffered),
            _ => return Ok(false),
        };
        self.limit_tls(least..=Tls::VerifyHost, parameter)?;
        self.set(file, &parameter.value, parameter).map(|()| true)
    }

    /// The allowed mode that is nearest to `default`.
    pub fn tls(&self, default: Tls) -> Tls {
        default.clamp(*self.tls.start(), *self.tls.end())
    }

    /// Has sqlx read the URL with the values that were not taken.
    pub fn options<O: ConnectOptions>(&mut self) -> Result<O> {
        self.take("connect_timeout");
        if self.values.contains_key("ssl-cert") != self.values.contains_key("ssl-key") {
            return Err(invalid(
                "in the database's URL, sslcert and sslkey go together; give both",
            ));
        }
        self.url.query_pairs_mut().extend_pairs(&self.values);
        O::from_url(&self.url).map_err(unreadable)
    }
}

fn modes(parameter: &Parameter) -> Result<RangeInclusive<Tls>> {
    Ok(match parameter.value.to_lowercase().replace('_', "-").as_str() {
        "disable" | "disabled" => Tls::Off..=Tls::Off,
        "allow" | "prefer" | "preferred" => Tls::IfOffered..=Tls::IfOffered,
        // As in libpq, an authority's certificate makes it verify.
        "require" | "required" | "trust" => Tls::Required..=Tls::VerifyAuthority,
        "verify-ca" => Tls::VerifyAuthority..=Tls::VerifyAuthority,
        "verify-full" | "verify-identity" => Tls::VerifyHost..=Tls::VerifyHost,
        _ => {
            return Err(
                parameter.refusal("must be disable, prefer, require, verify-ca or verify-full")
            );
        }
    })
}

fn contradiction(parameter: &Parameter) -> Error {
    parameter.refusal("contradicts an earlier parameter; keep one of them")
}
