//! The parameters of sqlx, JDBC and Go's driver.

use std::time::Duration;

use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};

use super::server::{self, Tls};
use crate::{Database, Result};

const KNOWN: &str = "user, password, socket, connectTimeout, collation, timezone, ssl-mode, \
    ssl-ca, ssl-cert, ssl-key and tls-sni-servername";

pub fn open(rest: &str) -> Result<Database> {
    let (mut settings, parameters) = server::parse("mysql", rest)?;
    for parameter in &parameters {
        let (name, value) = (parameter.name.as_str(), parameter.value.as_str());
        let mut limit_tls = |least, most| settings.limit_tls(least..=most, parameter);
        match name {
            "useSSL" | "useSsl" | "requireSSL" if parameter.flag()? => {
                limit_tls(Tls::Required, Tls::VerifyHost)?
            }
            "useSSL" | "useSsl" => limit_tls(Tls::Off, Tls::Off)?,
            // It rules out no mode.
            "requireSSL" => {}
            "verifyServerCertificate" if parameter.flag()? => {
                limit_tls(Tls::VerifyAuthority, Tls::VerifyHost)?
            }
            "verifyServerCertificate" => limit_tls(Tls::Off, Tls::Required)?,
            "tls" if value == "preferred" => limit_tls(Tls::IfOffered, Tls::IfOffered)?,
            "tls" if value == "skip-verify" => limit_tls(Tls::Required, Tls::Required)?,
            "tls" if parameter.flag()? => limit_tls(Tls::VerifyHost, Tls::VerifyHost)?,
            "tls" => limit_tls(Tls::Off, Tls::Off)?,
            "tls-sni-servername" => {
                limit_tls(Tls::IfOffered, Tls::VerifyHost)?;
                settings.set(name, value, parameter)?
            }
            "user" | "password" | "socket" | "collation" | "statement-cache-capacity" => {
                settings.set(name, value, parameter)?
            }
            "timezone" | "time-zone" => settings.set("timezone", value, parameter)?,
            // A zone's name would need tables that most servers lack.
            "serverTimezone" | "connectionTimeZone" => {
                parameter.require(&["UTC", "GMT", "Etc/UTC"])?;
                settings.set("timezone", "+00:00", parameter)?
            }
            "connectTimeout" => {
                settings.set_connect_timeout(parameter, Duration::from_millis(1))?
            }
            // Any other would turn some characters of keys and properties into question marks.
            "charset" | "characterEncoding" => parameter.require(&["utf8mb4", "utf8", "UTF-8"])?,
            "useUnicode" | "autoReconnect" | "allowPublicKeyRetrieval" => {
                parameter.require(&["true"])?
            }
            _ if settings.set_tls(parameter)? => {}
            _ => return Err(parameter.unknown(KNOWN)),
        }
    }

    let (user, password) = (settings.take("user"), settings.take("password"));
    let mut options: MySqlConnectOptions = settings.options()?;
    if let Some(user) = user {
        options = options.username(&user);
    }
    if let Some(password) = password {
        options = options.password(&password);
    }
    let options = options.ssl_mode(match settings.tls(Tls::IfOffered) {
        Tls::Off => MySqlSslMode::Disabled,
        Tls::IfOffered => MySqlSslMode::Preferred,
        Tls::Required => MySqlSslMode::Required,
        Tls::VerifyAuthority => MySqlSslMode::VerifyCa,
        Tls::VerifyHost => MySqlSslMode::VerifyIdentity,
    });
    Ok(super::pool::<sqlx::MySql>(options, settings.connect_timeout))
}
