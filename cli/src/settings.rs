//! Makes each flag of a server command a `GIMBAL_*` variable and a TOML key as well.
//!
//! A value from the file becomes the flag's default, so clap's own order gives the precedence:
//! flag, variable, file, built-in default.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error as _;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use anyhow::{Context, Result, anyhow, bail};
use clap::parser::ValueSource;
use clap::{Arg, Command};
use toml::{Spanned, Value};

const PREFIX: &str = "GIMBAL_";
const IGNORED_PREFIX: &str = "GIMBAL_TEST_";
/// The flag that names the file. Having it is what makes a command a server command.
const CONFIG: &str = "config";
const MAX_FILE_BYTES: u64 = 1 << 20;

/// Adds the environment and the settings file to `root`, which can then parse the command line.
pub fn layer(root: Command) -> Result<Command> {
    let root = root.mut_subcommands(|command| match is_server(&command) {
        true => command.mut_args(|arg| {
            let name = variable(&arg);
            arg.env(name)
        }),
        false => command,
    });
    refuse_unknown_variables(&root)?;
    let root = ignore_empty_variables(root);

    // Whatever is wrong with the command line, the real parse will say.
    let Ok(matches) = root.clone().ignore_errors(true).try_get_matches() else { return Ok(root) };
    let Some((name, matches)) = matches.subcommand() else { return Ok(root) };
    let Some(command) = root.find_subcommand(name).filter(|command| is_server(command)) else {
        return Ok(root);
    };
    for arg in command.get_arguments() {
        let overridden =
            matches.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine);
        if let Some(value) = arg.get_env().and_then(env::var_os).filter(|_| !overridden) {
            check(arg, &value).with_context(|| variable(arg))?;
        }
    }
    let Some(path) = matches.get_one::<PathBuf>(CONFIG) else { return Ok(root) };
    let mut values = read_file(path, command)?;
    Ok(root.mut_subcommand(name, |command| {
        command.mut_args(|arg| match values.remove(long(&arg)) {
            Some(value) => arg.required(false).default_value(value),
            None => arg,
        })
    }))
}

/// The variables of this process that hold settings.
pub fn variables() -> impl Iterator<Item = String> {
    env::vars_os()
        .map(|(name, _)| name.to_string_lossy().into_owned())
        .filter(|name| name.starts_with(PREFIX) && !name.starts_with(IGNORED_PREFIX))
}

fn is_server(command: &Command) -> bool {
    command.get_arguments().any(|arg| arg.get_id() == CONFIG)
}

fn long(arg: &Arg) -> &str {
    arg.get_long().expect("every setting is a long flag")
}

fn variable(arg: &Arg) -> String {
    format!("{PREFIX}{}", long(arg).to_uppercase().replace('-', "_"))
}

fn refuse_unknown_variables(root: &Command) -> Result<()> {
    let args = root.get_subcommands().flat_map(Command::get_arguments);
    let known: BTreeSet<_> = args.filter_map(|arg| arg.get_env()?.to_str()).collect();
    match variables().find(|name| !known.contains(name.as_str())) {
        Some(name) => {
            let close = closest(&name[PREFIX.len()..], known.iter().map(|it| &it[PREFIX.len()..]));
            let hint = close.map_or("unset it".into(), |it| format!("did you mean {PREFIX}{it}?"));
            bail!("unknown variable {name} in the environment; {hint}")
        }
        None => Ok(()),
    }
}

/// Compose files and unit files commonly pass an unset variable on as an empty one.
fn ignore_empty_variables(command: Command) -> Command {
    command.mut_subcommands(ignore_empty_variables).mut_args(|arg| {
        match arg.get_env().and_then(env::var_os).is_some_and(|value| value.is_empty()) {
            true => arg.env(None),
            false => arg,
        }
    })
}

/// Returns each setting's value, as it would be written after its flag.
fn read_file(path: &Path, command: &Command) -> Result<BTreeMap<String, String>> {
    let file = path.display();
    let text = fs::File::open(path)
        .and_then(|opened| io::read_to_string(io::Read::take(opened, MAX_FILE_BYTES + 1)))
        .map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData => anyhow!("{file} is not UTF-8 text; save it as UTF-8"),
            _ => anyhow!("cannot read the settings file {file}: {error}"),
        })?;
    if text.len() as u64 > MAX_FILE_BYTES {
        bail!("{file} is over 1 MiB, too large for a settings file");
    }
    let place = |offset: usize| {
        format!("{file}:{}", 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count())
    };
    let table: BTreeMap<Spanned<String>, Value> = toml::from_str(&text).map_err(|error| {
        let place = place(error.span().map_or(0, |span| span.start));
        anyhow!("{place}: not valid TOML: {}", error.message())
    })?;
    let mut values = BTreeMap::new();
    for (key, value) in table {
        let add = |values: &mut BTreeMap<String, String>| {
            let arg = find_setting(command, key.get_ref())?;
            let value = flag_value(&value).with_context(|| key.get_ref().clone())?;
            check(arg, value.as_ref()).with_context(|| key.get_ref().clone())?;
            match values.insert(long(arg).to_owned(), value) {
                Some(_) => bail!("{} is set twice, in different spellings", long(arg)),
                None => Ok(()),
            }
        };
        add(&mut values).with_context(|| place(key.span().start))?;
    }
    Ok(values)
}

fn find_setting<'a>(command: &'a Command, key: &str) -> Result<&'a Arg> {
    let wanted = key.to_lowercase().replace('_', "-");
    let settings = || command.get_arguments().filter(|arg| arg.get_id() != CONFIG);
    settings().find(|arg| long(arg) == wanted).ok_or_else(|| {
        let name = command.get_name();
        let hint = match closest(&wanted, settings().map(long)) {
            Some(close) => format!("did you mean {close:?}?"),
            None => format!("`gimbal {name} --help` lists the settings"),
        };
        anyhow!("unknown setting {key:?} for `gimbal {name}`; {hint}")
    })
}

fn flag_value(value: &Value) -> Result<String> {
    Ok(match value {
        Value::String(text) => text.clone(),
        Value::Integer(number) => number.to_string(),
        Value::Boolean(flag) => flag.to_string(),
        Value::Array(items) => items.iter().map(flag_value).collect::<Result<Vec<_>>>()?.join(","),
        other => {
            bail!("expected a string, whole number, boolean or list, not a {}", other.type_str())
        }
    })
}

/// Parses `value` apart from the command line, so that an error can name where it came from.
fn check(arg: &Arg, value: &OsStr) -> Result<()> {
    let alone = Arg::new("value").value_parser(arg.get_value_parser().clone());
    let parsed =
        Command::new("").arg(alone).try_get_matches_from(["".as_ref(), "--".as_ref(), value]);
    parsed.map(drop).map_err(|error| {
        let choices: Vec<_> =
            arg.get_possible_values().iter().map(|it| it.get_name().to_owned()).collect();
        let reason = match error.source() {
            Some(source) => source.to_string(),
            None if choices.is_empty() => error.kind().to_string(),
            None => format!("expected one of {}", choices.join(", ")),
        };
        anyhow!("invalid value {value:?}: {reason}")
    })
}

pub fn closest<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    known
        .map(|candidate| (strsim::jaro(word, candidate), candidate))
        .filter(|(likeness, _)| *likeness > 0.75)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}
