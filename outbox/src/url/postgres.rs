//! The parameters of libpq, sqlx, JDBC and Prisma.

use std::sync::Arc;
use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgSslMode};

use super::server::{self, Parameter, Settings, Tls};
use crate::{Database, Result};

const KNOWN: &str = "user, password, host, hostaddr, port, dbname, currentSchema, options, \
    application_name, connect_timeout, sslmode, sslrootcert, sslcert and sslkey";

pub fn open(rest: &str) -> Result<Database> {
    let (mut settings, parameters) = server::parse("postgres", rest)?;
    let mut default_tls = None;
    for parameter in &parameters {
        let (name, value) = (parameter.name.as_str(), parameter.value.as_str());
        match name {
            "user"
            | "password"
            | "host"
            | "hostaddr"
            | "port"
            | "dbname"
            | "application_name"
            | "statement-cache-capacity" => settings.set(name, value, parameter)?,
            "ApplicationName" => settings.set("application_name", value, parameter)?,
            "connect_timeout" | "connectTimeout" => {
                settings.set_connect_timeout(parameter, Duration::from_secs(1))?
            }
            "currentSchema" | "search_path" | "options[search_path]" => {
                set_search_path(&mut settings, value, parameter)?
            }
            // Prisma's is one name, whose case counts.
            "schema" => {
                let quoted = format!("\"{}\"", value.replace('"', "\"\""));
                set_search_path(&mut settings, &quoted, parameter)?
            }
            "options" => set_server_options(&mut settings, parameter)?,
            _ if name.starts_with("options[") && name.ends_with(']') => {
                settings.set(name, value, parameter)?
            }
            // In JDBC it verifies the host too, unless sslmode says otherwise.
            "ssl" if parameter.flag()? => {
                settings.limit_tls(Tls::Required..=Tls::VerifyHost, parameter)?;
                if !parameters.iter().any(|other| other.name.to_lowercase().ends_with("mode")) {
                    default_tls = Some(Tls::VerifyHost);
                }
            }
            "ssl" => settings.limit_tls(Tls::Off..=Tls::Off, parameter)?,
            "client_encoding" => parameter.require(&["UTF8", "UTF-8"])?,
            // Both ask for no statements that outlive a transaction.
            "prepareThreshold" => parameter.require(&["0"])?,
            "pgbouncer" => parameter.require(&["true"])?,
            _ if settings.set_tls(parameter)? => {}
            _ => return Err(parameter.unknown(KNOWN)),
        }
    }

    let search_path = settings.take("search_path").map(Arc::from);
    let options: PgConnectOptions = settings.options()?;
    // The variable PGSSLMODE may have set it.
    let default_tls = default_tls.unwrap_or(match options.get_ssl_mode() {
        PgSslMode::Disable => Tls::Off,
        PgSslMode::Allow | PgSslMode::Prefer => Tls::IfOffered,
        PgSslMode::Require => Tls::Required,
        PgSslMode::VerifyCa => Tls::VerifyAuthority,
        PgSslMode::VerifyFull => Tls::VerifyHost,
    });
    let options = options.ssl_mode(match settings.tls(default_tls) {
        Tls::Off => PgSslMode::Disable,
        Tls::IfOffered => PgSslMode::Prefer,
        Tls::Required => PgSslMode::Require,
        Tls::VerifyAuthority => PgSslMode::VerifyCa,
        Tls::VerifyHost => PgSslMode::VerifyFull,
    });
    // PgBouncer refuses a login that sets it, and the outbox reads no floats.
    let options = options.extra_float_digits(None);
    Ok(Database { search_path, ..super::pool::<sqlx::Postgres>(options, settings.connect_timeout) })
}

fn set_search_path(settings: &mut Settings, schemas: &str, source: &Parameter) -> Result<()> {
    if schemas.trim_matches([' ', '"']).is_empty() {
        return Err(source.refusal("names no schema; give one, or leave it out"));
    }
    settings.set("search_path", schemas, source)
}

/// All but `-c search_path=…` are sent at login.
fn set_server_options(settings: &mut Settings, options: &Parameter) -> Result<()> {
    let (mut others, mut words) = (Vec::new(), words(&options.value).into_iter());
    while let Some(mut word) = words.next() {
        if word == "-c" {
            word += &words.next().unwrap_or_default();
        }
        let setting = word.strip_prefix("-c").or(word.strip_prefix("--"));
        match setting.and_then(|setting| setting.split_once('=')) {
            Some((name, value)) if name.replace('-', "_").eq_ignore_ascii_case("search_path") => {
                set_search_path(settings, value, options)?
            }
            _ => others.push(word.replace('\\', "\\\\").replace(' ', "\\ ")),
        }
    }
    if others.is_empty() { Ok(()) } else { settings.set("options", &others.join(" "), options) }
}

/// Spaces separate them, and a backslash escapes any character.
fn words(text: &str) -> Vec<String> {
    let (mut words, mut word, mut characters) = (Vec::new(), String::new(), text.chars());
    while let Some(character) = characters.next() {
        match character {
            '\\' => word.extend(characters.next()),
            _ if character.is_ascii_whitespace() => words.push(std::mem::take(&mut word)),
            _ => word.push(character),
        }
    }
    words.push(word);
    words.retain(|word| !word.is_empty());
    words
}
