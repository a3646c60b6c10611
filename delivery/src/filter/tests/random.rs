//! Random filters against a model that shares no code with the real evaluator.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::Outcome::{False, Rejected, True, Unknown};
use super::*;

const NAMES: [&str; 4] = ["a", "b", "$c", "TAGS"];
const TEXTS: [&str; 9] = ["-1", "0", "1", "2", "1.5", "x", "x'y", "é--x", ""];

enum Node {
    Or(Box<Node>, Box<Node>),
    And(Box<Node>, Box<Node>),
    Not(Box<Node>),
    Test { name: &'static str, is_negated: bool, test: Test },
}

enum Test {
    Null,
    Number { operator: &'static str, literal: i8, is_float: bool },
    Between(i8, i8),
    Equals(&'static str),
    In(Vec<&'static str>),
    Substring(&'static str, &'static str),
}

fn pick(rng: &mut Rng, choices: &[&'static str]) -> &'static str {
    choices[rng.usize(..choices.len())]
}

fn generate(rng: &mut Rng, depth: u8) -> Node {
    let child = |rng: &mut Rng| Box::new(generate(rng, depth - 1));
    let test = match rng.u8(..if depth == 0 { 6 } else { 15 }) {
        0 => Test::Null,
        1 => Test::Number {
            operator: pick(rng, &["=", "<>", "<", "<=", ">", ">="]),
            literal: rng.i8(-1..3),
            is_float: rng.bool(),
        },
        2 => Test::Between(rng.i8(-1..=1), rng.i8(1..3)),
        3 => Test::Equals(pick(rng, &TEXTS)),
        4 => Test::In((0..rng.u8(1..6)).map(|_| pick(rng, &TEXTS)).collect()),
        5 => Test::Substring(pick(rng, &["CONTAINS", "STARTSWITH", "ENDSWITH"]), pick(rng, &TEXTS)),
        6..9 => return Node::Or(child(rng), child(rng)),
        9..12 => return Node::And(child(rng), child(rng)),
        _ => return Node::Not(child(rng)),
    };
    let is_negated = rng.bool() && !matches!(test, Test::Number { .. });
    Node::Test { name: pick(rng, &NAMES), is_negated, test }
}

/// Mostly leaves out the parentheses that binding makes needless, so that binding is tested.
fn print(node: &Node, context: u8, rng: &mut Rng) -> String {
    let gap = pick(rng, &[" ", "\r\n", "/* ' */", " -- )\n"]);
    let (binding, text) = match node {
        Node::Or(a, b) => (0, format!("{} or{gap}{}", print(a, 0, rng), print(b, 0, rng))),
        Node::And(a, b) => (1, format!("{}{gap}AND {}", print(a, 1, rng), print(b, 1, rng))),
        Node::Not(a) => (3, format!("Not{gap}{}", print(a, 3, rng))),
        Node::Test { name, is_negated, test } => {
            (2, format!("{name}{gap}{}", print_test(test, *is_negated)))
        }
    };
    if binding < context || rng.u8(..8) == 0 { format!("({text})") } else { text }
}

fn print_test(test: &Test, is_negated: bool) -> String {
    let not = if is_negated { "NOT " } else { "" };
    let quote = |text: &&str| format!("'{}'", text.replace('\'', "''"));
    match test {
        Test::Null => format!("IS {not}NULL"),
        Test::Number { operator, literal, is_float } => {
            format!("{operator}{literal}{}", if *is_float { ".0" } else { "" })
        }
        Test::Between(low, high) => format!("{not}BETWEEN {low} AND {high}L"),
        Test::Equals(text) => format!("{} {}", if is_negated { "<>" } else { "=" }, quote(text)),
        Test::In(list) => format!("{not}IN ({})", Vec::from_iter(list.iter().map(quote)).join(",")),
        Test::Substring(keyword, pattern) => format!("{not}{keyword} {}", quote(pattern)),
    }
}

/// With false < unknown < true, AND is the minimum and OR the maximum.
fn model(node: &Node, values: &BTreeMap<&str, &str>) -> Outcome {
    match node {
        Node::Or(a, b) => match model(a, values) {
            done @ (True | Rejected) => done,
            left => left.max(model(b, values)),
        },
        Node::And(a, b) => match (model(a, values), model(b, values)) {
            (done @ (False | Rejected), _) | (_, done @ Rejected) => done,
            (left, right) => left.min(right),
        },
        Node::Not(a) => match model(a, values) {
            True => False,
            False => True,
            other => other,
        },
        Node::Test { name, is_negated, test } => model_test(test, *is_negated, values.get(name)),
    }
}

fn model_test(test: &Test, is_negated: bool, value: Option<&&str>) -> Outcome {
    let holds = match (test, value) {
        (Test::Null, _) => value.is_none(),
        (Test::Substring(..), None) | (Test::Substring(_, ""), _) => return False,
        (_, None) => return Unknown,
        (Test::Substring("CONTAINS", pattern), Some(value)) => value.contains(pattern),
        (Test::Substring("STARTSWITH", pattern), Some(value)) => value.starts_with(pattern),
        (Test::Substring(_, pattern), Some(value)) => value.ends_with(pattern),
        (Test::Equals(text), Some(value)) => text == value,
        (Test::In(list), Some(value)) => list.contains(value),
        (Test::Between(low, high), Some(value)) => match value.parse() {
            Ok(number) => (*low..=*high).contains(&number),
            Err(_) => return Rejected,
        },
        (Test::Number { operator, literal, is_float }, Some(value)) => match value.parse::<f32>() {
            Ok(number) if *is_float || !value.contains('.') => {
                let literal = f32::from(*literal);
                operator.contains('<') && number < literal
                    || operator.contains('=') && number == literal
                    || operator.contains('>') && number > literal
            }
            _ => return Rejected,
        },
    };
    if holds != is_negated { True } else { False }
}

#[test]
fn printed_filters_evaluate_like_the_model() {
    let mut seen = BTreeMap::<Outcome, u32>::new();
    for seed in 0..4000 {
        let rng = &mut Rng::with_seed(seed);
        let node = generate(rng, 4);
        let text = print(&node, 0, rng);
        let mut values = BTreeMap::from(NAMES.map(|name| (name, pick(rng, &TEXTS))));
        values.retain(|&name, value| rng.u8(..4) > 0 && (name, *value) != ("TAGS", ""));
        let expected = model(&node, &values);

        let tag = values.remove("TAGS").unwrap_or_default();
        let message = message(tag, &Vec::from_iter(values));
        assert_eq!(outcome(&text, &message), expected, "seed {seed}: {text:?} on {message:?}");
        *seen.entry(expected).or_default() += 1;
    }
    assert!(seen.len() == 4 && seen.values().all(|&count| count > 200), "{seen:?}");
}

#[test]
fn any_text_parses_or_is_refused_in_one_short_line() {
    let pieces = Vec::from_iter(
        "(,),',\",-,+,--,/*,*/,*,||,=,<,.,e,9,a, ,\n,\0,é, NOT , IN , IS , NULL , AND ".split(','),
    );
    let message = message("x", &[("a", "1"), ("b", "é")]);
    let (mut parsed, mut refused) = (0, 0);
    for seed in 0..6000 {
        let rng = &mut Rng::with_seed(seed);
        let mut text = match seed % 3 {
            0 => (0..rng.u8(..12)).map(|_| pick(rng, &pieces)).collect(),
            _ => print(&generate(rng, 2), 0, rng),
        };
        for _ in 0..rng.u8(1..3) {
            let start = text.floor_char_boundary(rng.usize(..=text.len()));
            let end = text.floor_char_boundary(start + rng.usize(..4));
            let stray = rng.char(..).to_string();
            text.replace_range(start..end, [pick(rng, &pieces), "", &stray][rng.usize(..3)]);
        }
        for (result, weight) in [(sql(&text), 1), (tags(&text), 0)] {
            match result.map_err(|error| error.to_string()) {
                Ok(filter) => {
                    filter.matches(&message);
                    parsed += weight;
                }
                Err(error) => {
                    let is_tidy = error.len() < 600 && !error.contains(char::is_control);
                    assert!(is_tidy, "seed {seed}: {error:?}");
                    refused += weight;
                }
            }
        }
    }
    assert!(parsed > 200 && refused > 200, "SQL: {parsed} parsed, {refused} refused");
}
