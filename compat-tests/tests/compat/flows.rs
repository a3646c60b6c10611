//! Every kind of message, in every language, with and without faults.

mod basics;
mod dead_letters;
mod delayed;
mod filtered;
mod normal;
mod ordered;
mod push;
mod retried;
mod transactional;

use gimbal_chaos_tests::Cluster;

use crate::driver::Driver;
use crate::in_languages;
use crate::language::Language;
use crate::stage::{Faults, Script, Stage};

in_languages!(undisturbed: java = Java, python = Python, go = Go, node = Node; rust = Rust);
in_languages!(across_failovers: java = Java, go = Go; python = Python, node = Node, rust = Rust);

const KINDS: &[Script] = &[
    ("normal", normal::run),
    ("ordered", ordered::run),
    ("delayed", delayed::run),
    ("transactional", transactional::run),
    ("filtered", filtered::run),
    ("retried", retried::run),
    ("dead-letters", dead_letters::run),
];
const PUSH: &[Script] = &[
    ("slow-handler", push::a_message_is_kept),
    ("killed-member", push::a_member_is_killed),
    ("ordered-batches", ordered::in_batches),
];
const WITHOUT_PUSH: &[Script] = &[("no-push", push::is_not_offered)];

fn undisturbed(language: Language) {
    let only_here: &[Script] = &[
        ("every-field", basics::every_field_arrives_intact),
        ("slave-access-point", basics::a_slave_is_enough_of_an_access_point),
        ("independent-groups", basics::groups_are_independent),
        ("shared-work", basics::members_share_the_work),
        ("invisible-time", basics::invisible_time_can_be_changed),
        ("exhausted-checks", transactional::checks_run_out),
    ];
    let (cluster, driver) = (cluster(transactional::FEW_CHECKS), Driver::start(language));
    let stage = Stage::new(language, &driver, cluster);
    stage.play(Faults::None, &[KINDS, push_flows(language), only_here].concat());
    // By itself, since it keeps a client too busy for the timeouts of others.
    stage.play(Faults::None, &[("largest-body", basics::the_largest_body_arrives)]);
    drop(stage);
    basics::standalone_makes_the_topic_and_shares_it_with_the_command_line(&driver);
}

fn across_failovers(language: Language) {
    let (cluster, driver) = (cluster(1000), Driver::start(language));
    let stage = Stage::new(language, &driver, cluster);
    stage.play(Faults::Master, &[KINDS, push_flows(language)].concat());
    stage.play(
        Faults::EveryBroker,
        &[("own-node", normal::run), ("own-node-checks", transactional::after_its_node_dies)],
    );
}

fn push_flows(language: Language) -> &'static [Script] {
    if language.has_push_consumer() { PUSH } else { WITHOUT_PUSH }
}

fn cluster(max_checks: u32) -> Cluster {
    Cluster::start_with(&[
        "--transaction-first-check=1s",
        "--transaction-check-interval=1s",
        &format!("--transaction-max-checks={max_checks}"),
    ])
}
