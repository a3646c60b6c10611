use super::Outcome::{False, Rejected, True, Unknown};
use super::*;
use crate::mark;

fn check(table: &[(&str, Outcome)]) {
    let properties = [
        ("n", "5"),
        ("ten", "10"),
        ("price", "1.5"),
        ("big", "9007199254740993"),
        ("city", "Zürich"),
        ("quote", "it's"),
        ("flag", "True"),
        ("empty", ""),
        ("padded", " 2.5f "),
        ("inf", "inf"),
        ("$_like9", "x"),
    ];
    let message = message("paid", &properties);
    for &(text, expected) in table {
        assert_eq!(outcome(text, &message), expected, "{text}");
    }
}

#[test]
fn tag_filters_compare_whole_tags() {
    for (text, tag, expected) in [
        ("*", "", true),
        (" * ", "a", true),
        ("", "a", true),
        ("a", "a", true),
        ("a", "A", false),
        ("a", "ab", false),
        ("a", "", false),
        ("a||", "", false),
        ("a*", "ab", false),
        ("c || a b ||||d", "a b", true),
        ("\u{feff}a\r\n", "a", true),
    ] {
        let filter = tags(text).unwrap();
        assert_eq!(filter.matches_tag(mark(tag)), Some(expected), "{text:?} on {tag:?}");
        assert_eq!(filter.matches(&message(tag, &[])), expected, "{text:?} on {tag:?}");
    }
    assert_eq!(Filter::parse(&FilterText::All).unwrap().matches_tag(0), Some(true));
    assert_eq!(sql("TAGS = 'a'").unwrap().matches_tag(mark("a")), None);
}

#[test]
fn a_property_takes_the_type_of_the_literal() {
    check(&[
        ("n = 5", True),
        ("n = 5.0", True),
        ("n = '5.0'", False),
        ("6L > n", True),
        ("n > -9223372036854775808", True),
        ("n = - -5", True),
        ("price = +15e-1 AND price > .5 AND price < 2.", True),
        ("price > 1", Rejected),
        ("city <> 1", Rejected),
        ("empty = 0", Rejected),
        ("big > 9007199254740992", True),
        ("padded = 2.5", True),
        ("inf > 1.0", Rejected),
        ("flag = TRUE", True),
        ("city = FALSE", True),
        ("n < ten AND price < n", True),
        ("n = ten", False),
        ("n < city", Rejected),
        ("-n = -5", Unknown),
    ]);
}

#[test]
fn logic_has_three_values_and_runs_left_to_right() {
    check(&[
        ("gone = 1", Unknown),
        ("n <> gone", True),
        ("gone <> n", Unknown),
        ("gone = other_gone", True),
        ("NOT (gone = 1)", Unknown),
        ("gone = 1 OR TRUE", True),
        ("gone = 1 OR FALSE", Unknown),
        ("gone = 1 AND TRUE", Unknown),
        ("gone = 1 AND FALSE", False),
        ("gone IS NULL AND empty IS NOT NULL", True),
        ("TRUE OR city > 1", True),
        ("city > 1 OR TRUE", Rejected),
        ("FALSE AND city > 1", False),
        ("NULL", Unknown),
    ]);
}

#[test]
fn operators_bind_as_in_rocketmq() {
    check(&[
        ("TRUE OR TRUE AND FALSE", True),
        ("(TRUE OR TRUE) AND FALSE", False),
        ("NOT n = 1", False),
        ("NOT (n = 1)", True),
        ("flag", False),
        ("n > 1 = ten > 1", True),
        ("gone = 1 IS NULL", True),
        ("n BETWEEN 1 AND 9 AND FALSE", False),
    ]);
}

#[test]
fn ranges_lists_and_substrings() {
    check(&[
        ("n BETWEEN 5 AND 5", True),
        ("n NOT BETWEEN -1 AND 4", True),
        ("n BETWEEN price AND ten", True),
        ("n BETWEEN gone AND 9", Unknown),
        ("n BETWEEN gone AND 4", False),
        ("n IN ('9', '7', '6', '5')", True),
        ("n NOT IN ('05')", True),
        ("gone NOT IN ('5')", Unknown),
        ("city CONTAINS 'ür' AND city STARTSWITH 'Z' AND city ENDSWITH 'ch'", True),
        ("city STARTSWITH 'ch' OR city ENDSWITH 'Z' OR city CONTAINS 'z'", False),
        ("city NOT CONTAINS 'x'", True),
        ("gone NOT CONTAINS 'x'", False),
        ("NOT (gone CONTAINS 'x')", True),
        ("city CONTAINS '' OR city NOT ENDSWITH ''", False),
    ]);
}

#[test]
fn spelling() {
    check(&[
        ("TAGS = 'paid'", True),
        ("tags = 'paid'", Unknown),
        ("n iS nOt NuLl and true", True),
        ("quote = 'it''s' AND empty = ''", True),
        ("$_like9='x'OR like='--'", True),
        ("\u{feff}n /* ' */ = -- five\r\n 5 -- the end", True),
    ]);
    assert_eq!(outcome("TAGS IS NULL", &message("", &[])), True);
}

#[test]
fn the_largest_filters_fit_a_small_stack() {
    let nested = "(FALSE OR TRUE AND TRUE = ".repeat(32) + "TRUE" + &")".repeat(32);
    let chains =
        ["a OR ", "TRUE AND ", "TRUE="].map(|link| link.repeat(16_380 / link.len()) + "TRUE");
    let run = move || {
        for text in chains.iter().chain([&nested]) {
            assert_eq!(outcome(text, &message("", &[])), True);
        }
    };
    // A quarter of what a thread gets by default.
    std::thread::Builder::new().stack_size(512 << 10).spawn(run).unwrap().join().unwrap();
}
