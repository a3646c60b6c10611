use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use crate::support::*;

/// `standalone` in `dir`, with these contents in its settings file.
fn configured(dir: &TempDir, settings: impl AsRef<[u8]>) -> Command {
    fs::write(dir.path().join("gimbal.toml"), settings).unwrap();
    let mut command = gimbal(&["standalone", "--config", "gimbal.toml"]);
    command.current_dir(dir).env("GIMBAL_LISTEN", ANY_PORT).env("GIMBAL_HTTP", ANY_PORT);
    command.env("GIMBAL_REMOTING", ANY_PORT);
    command
}

#[test]
fn a_flag_beats_a_variable_beats_the_file_beats_the_default() {
    let dir = TempDir::new().unwrap();
    let with_file = || configured(&dir, "data-dir = 'file'");
    let creates = |command: &mut Command, expected: &str| {
        let expected = dir.path().join(expected);
        assert!(!expected.exists());
        let _server = Server::start(command);
        assert!(expected.join("broker.json").exists());
    };
    creates(with_file().env("GIMBAL_DATA_DIR", "variable").args(["--data-dir", "flag"]), "flag");
    creates(with_file().env("GIMBAL_DATA_DIR", "variable"), "variable");
    creates(with_file().env("GIMBAL_DATA_DIR", ""), "file");
    creates(&mut configured(&dir, ""), "gimbal-data");
}

#[test]
fn a_file_can_hold_required_settings_and_be_named_by_a_variable() {
    let dir = TempDir::new().unwrap();
    let settings =
        format!("\u{feff}# Mine\r\n\r\nID = 4\r\npeers = ['4={ANY_PORT}']\r\ndata_dir = 'c4'\r\n");
    fs::write(dir.path().join("c4.toml"), settings).unwrap();
    let mut command = gimbal(&["controller"]);
    let process = Process::start(command.current_dir(&dir).env("GIMBAL_CONFIG", "c4.toml"));
    assert!(process.line().starts_with("gimbal controller 4 started"));
    assert!(dir.path().join("c4").exists());
}

#[test]
fn a_file_can_turn_off_what_standalone_turns_on() {
    let dir = TempDir::new().unwrap();
    let server = Server::start(&mut configured(&dir, "auto-create-topics = false"));
    server.send("orders", "x").refused(&["orders", "not sent"]);
}

#[test]
fn a_bad_file_is_refused_with_its_line() {
    let dir = TempDir::new().unwrap();
    for (settings, parts) in [
        (&b"\n\ndata-dri = 'x'"[..], ["gimbal.toml:3", "did you mean \"data-dir\""]),
        (b"peers = '1=a:1'", ["gimbal.toml:1", "unknown setting \"peers\""]),
        (b"[server]\nlisten = 'a:1'", ["gimbal.toml:1", "unknown setting \"server\""]),
        (b"\nlisten = 8081", ["gimbal.toml:2: listen", "host:port"]),
        (b"segment-size = '1KiB'", ["gimbal.toml:1: segment-size", "64KiB"]),
        (b"auto-create-topics = 'maybe'", ["gimbal.toml:1", "boolean"]),
        (b"\nlisten = localhost:8081", ["gimbal.toml:2", "not valid TOML"]),
        (b"data-dir = 'a'\ndata_dir = 'b'", ["gimbal.toml:2", "twice"]),
        (b"\xFF\xFEl\0", ["gimbal.toml", "UTF-8"]),
    ] {
        run(&mut configured(&dir, settings), b"").refused(&parts);
    }
    let mut missing = gimbal(&["standalone", "--config", "missing.toml"]);
    run(missing.current_dir(&dir), b"").refused(&["missing.toml"]);
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
}

#[test]
fn only_unknown_or_unreadable_variables_are_refused() {
    let dir = TempDir::new().unwrap();
    let with = |name, value| run(configured(&dir, "").env(name, value), b"");
    with("GIMBAL_DATADIR", "x").refused(&["GIMBAL_DATADIR", "did you mean GIMBAL_DATA_DIR?"]);
    with("GIMBAL_LOG_LEVEL", "loud").refused(&["GIMBAL_LOG_LEVEL", "loud"]);

    let harmless = [("GIMBAL_SERVER", "x"), ("GIMBAL_PEERS", "x"), ("GIMBAL_TEST_ANY", "x")];
    let server = Server::start(configured(&dir, "").envs(harmless));
    let status = |name| {
        let mut command = gimbal(&["status"]);
        command.env("GIMBAL_SERVER", server.address("listen"));
        run(command.env(name, server.address("listen")), b"")
    };
    assert!(status("GIMBAL_LISTEN").text().contains("master b1"));
    status("GIMBAL_SERVERS").refused(&["did you mean GIMBAL_SERVER?"]);
}

#[test]
fn the_manual_lists_every_server_setting_and_no_other() {
    let manual = fs::read_to_string("../docs/settings.md").unwrap();
    let listed = manual.lines().filter_map(|line| line.strip_prefix("| `--")?.split('`').next());
    let mut real = BTreeSet::new();
    for command in ["standalone", "controller", "broker"] {
        let help = run(&mut gimbal(&[command, "--help"]), b"").text();
        let flags =
            help.lines().filter_map(|it| it.strip_prefix("      --")?.split([' ', '[']).next());
        real.extend(flags.map(str::to_owned));
    }
    assert_eq!(listed.map(str::to_owned).collect::<BTreeSet<_>>(), real);
}

fn check(dir: &TempDir, settings: &str, words: &[&str]) -> Outcome {
    fs::write(dir.path().join("node.toml"), settings).unwrap();
    run(
        gimbal(&["config", "check"]).args(words).current_dir(dir).env("GIMBAL_RETENTION", "1h"),
        b"",
    )
}

#[test]
fn a_check_shows_where_each_value_comes_from_and_starts_nothing() {
    let dir = TempDir::new().unwrap();
    let (_held, taken) = silent_port();
    let file =
        format!("id = 'b7'\ncontrollers = ['{taken}']\nlisten = '{taken}'\nretention = '2h'");
    let words = ["broker", "--config", "node.toml", "--min-in-sync", "1", "--json"];
    let report = check(&dir, &file, &words).json();
    for (name, value, from) in [
        ("id", "b7", "node.toml:1"),
        ("listen", &taken, "node.toml:3"),
        ("retention", "1h", "GIMBAL_RETENTION"),
        ("min-in-sync", "1", "command line"),
        ("segment-size", "64MiB", "default"),
    ] {
        let setting = json!({ "name": name, "value": value, "from": from });
        assert!(report["settings"].as_array().unwrap().contains(&setting), "{setting}: {report}");
    }
    for (file, server) in [
        (&*file, "broker"),
        ("id = 1\npeers = '1=127.0.0.1:9'", "controller"),
        ("http-hosts = ['a.example', 'b.example']", "standalone"),
        ("http-hosts = []", "standalone"),
    ] {
        let text = check(&dir, file, &["node.toml"]).text();
        assert!(text.ends_with(&format!("fit for `gimbal {server}`.\n")), "{text}");
    }
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
}

#[test]
fn a_check_names_each_mistake_with_its_line_and_a_remedy() {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("keys.toml"), "[keys.ops]\nsecret = 'short'").unwrap();
    for (settings, parts) in [
        (
            "retension = '1h'\n\nhttp = 80",
            &["node.toml:1", "\"retention\"?", "node.toml:3", "host:port"][..],
        ),
        ("id = 1\npeers = '1=127.0.0.1:9'\nretention = '1h'", &["node.toml:3", "belongs to"]),
        ("[server]\nlisten = 'a:1'", &["node.toml:1", "no sections"]),
        ("\nretention-size = '1MiB'", &["node.toml:2", "4MiB"]),
        ("data-dir = ''", &["node.toml:1", "leave the setting out"]),
        ("retention-size = 1.5", &["node.toml:1", "quotes"]),
        ("controllers = '127.0.0.1:9'\nid = 'b 1'", &["node.toml:2", "letters"]),
        ("controllers = '127.0.0.1:9'", &["--id"]),
        ("peers = '1=127.0.0.1:9'\nid = 2", &["not in --peers", "node.toml:2: id"]),
        ("\nhttp = '127.0.0.1:8081'", &["its own port", "node.toml:2: http"]),
        ("listen = '0.0.0.0:8081'", &["--access-keys", "node.toml:1: listen"]),
        ("access-keys = 'missing.toml'", &["missing.toml", "node.toml:1: access-keys"]),
        ("access-keys = 'keys.toml'", &["keys.toml:2"]),
    ] {
        let outcome = check(&dir, settings, &["node.toml"]);
        outcome.refused(parts);
        assert_eq!(outcome.status.code(), Some(2));
    }
    check(&dir, "", &["nothing.toml"]).refused(&["cannot read", "nothing.toml"]);
    check(&dir, "", &["status", "node.toml"]).refused(&["one settings file"]);
}
