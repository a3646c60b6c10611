//! What applications see on Gimbal, compared with what they saw on RocketMQ. The scenarios and
//! RocketMQ's transcripts are in `differential/`, which `compat-tests/README.md` describes.

mod allowed;
mod transcripts;

use std::process::Command;
use std::{env, fs};

use gimbal_chaos_tests::Cluster;
use gimbal_security::SelfSigned;

use self::transcripts::Transcripts;
use crate::access::{Files, secret_of};
use crate::install::source;
use crate::language::{Language, skip};

/// The same as RocketMQ had.
fn settings(creates_topics: bool) -> Vec<(&'static str, String)> {
    vec![
        ("GIMBAL_AUTO_CREATE_TOPICS", creates_topics.to_string()),
        ("GIMBAL_TRANSACTION_FIRST_CHECK", "1s".into()),
        ("GIMBAL_TRANSACTION_CHECK_INTERVAL", "2s".into()),
    ]
}

#[test]
fn java4_through_a_slave_with_json_headers_and_lz4() {
    let mut settings = settings(true);
    settings.push(("GIMBAL_ECHO_ACCESS_POINT", "true".into()));
    compare("java4", None, || Cluster::start_in(&settings));
}

#[test]
fn java5_with_binary_headers_zstd_tls_and_a_key() {
    let (files, [certificate, key]) = (Files::new(), SelfSigned::generate().to_pem());
    let mut settings = settings(true);
    settings.push(("GIMBAL_TLS_CERT", files.write("cert.pem", certificate)));
    settings.push(("GIMBAL_TLS_KEY", files.write("key.pem", key)));
    compare("java5", Some("ops"), || files.standalone(&settings));
}

#[test]
fn no_auto_create_on_a_cluster_with_default_routes() {
    compare("no-auto-create", None, || Cluster::start_in(&settings(false)));
}

#[test]
fn the_manual_lists_exactly_the_allowed_differences() {
    let manual = fs::read_to_string(source("../docs/differences.md")).unwrap();
    let rows = manual.lines().filter_map(|line| line.strip_prefix("| ")?.split(" | ").next());
    let mut listed = Vec::from_iter(rows.skip(1));
    let rules = allowed::read();
    let mut allowed = Vec::from_iter(rules.iter().map(|rule| rule.title.as_str()));
    listed.sort_unstable();
    allowed.sort_unstable();
    allowed.dedup();
    assert_eq!(listed, allowed, "docs/differences.md, and differential/allowed/");

    // Each run checks that its own rules are needed.
    let runs = ["java4", "java5", "no-auto-create"].map(|run| (run, recorded(run, &[])));
    for rule in &rules {
        let has_run = runs.iter().any(|(run, transcripts)| rule.concerns(run, transcripts));
        assert!(has_run, "no recorded scenario fits: {}", rule.pattern);
    }
}

fn compare(run: &str, key: Option<&str>, start: impl FnOnce() -> Cluster) {
    if let Err(needed) = Language::Java.toolchain() {
        return skip(needed);
    }
    let chosen = env::var("GIMBAL_TEST_SCENARIOS").unwrap_or_default();
    let prefixes = Vec::from_iter(chosen.split_whitespace());
    let expected = recorded(run, &prefixes);
    let (found, log) = play(run, key, &prefixes, start());
    let differences = expected.differences(&found);

    let allowed = allowed::read();
    let mut complaints = String::new();
    for difference in &differences {
        if !allowed.iter().any(|rule| rule.covers(run, difference)) {
            complaints += &format!("{difference}\n");
        }
    }
    for rule in allowed.iter().filter(|rule| rule.concerns(run, &expected)) {
        let is_decided = prefixes.is_empty() || !rule.spans_scenarios();
        if is_decided && !differences.iter().any(|difference| rule.covers(run, difference)) {
            complaints += &format!("allowed, but not found: {}\n", rule.pattern);
        }
    }
    assert!(complaints.is_empty(), "SCENARIO: KEY = ROCKETMQ => GIMBAL\n{complaints}\n{log}");
}

fn recorded(run: &str, prefixes: &[&str]) -> Transcripts {
    Transcripts::read(&source("differential/recorded").join(run), prefixes)
}

/// Also gives what the scenarios printed. The way in is a slave, if there is one.
fn play(
    run: &str,
    key: Option<&str>,
    prefixes: &[&str],
    mut cluster: Cluster,
) -> (Transcripts, String) {
    let (group, seen) = (cluster.wait_for_full_sync_set(), tempfile::tempdir().unwrap());
    let node = cluster.slaves_of(&group).pop().unwrap_or(cluster.master_of(&group));
    let mut command = Command::new(source("differential/play"));
    command.arg(run).arg(seen.path()).args(prefixes);
    command.env("ADDRESS", cluster.remoting_address(node)).env("ENDPOINTS", cluster.address(node));
    if let Some(key) = key {
        command.env("ACCESS_KEY", key).env("SECRET", secret_of(key));
    }
    cluster.adopt(&mut command);
    let output = command.output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr).into_owned();
    cluster.assert_no_crash();
    // A scenario that stops or never starts shows as a difference, with more to go by than a status.
    (Transcripts::read(seen.path(), prefixes), log)
}
