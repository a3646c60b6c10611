use super::*;

#[test]
fn a_refusal_gives_the_place_the_cause_and_the_remedy() {
    assert_eq!(
        sql("a = 1\r\nOR b = 'é' != 2").unwrap_err().to_string(),
        "line 2, column 12 of the filter: found `!=`, expected an operator or the end; write `<>`"
    );
    for (text, column, expected) in [
        ("", 1, "found the end, expected a property"),
        ("a LIKE 'b%'", 3, "write CONTAINS"),
        ("a not like 'b%'", 7, "write CONTAINS"),
        ("a == 1", 3, "write `=`"),
        ("(a = 1 && b = 2)", 8, "write AND"),
        ("a || b", 3, "write OR"),
        ("a = \"b\"", 5, "single quotes"),
        ("a + 1 = 2", 3, "no arithmetic"),
        ("a = 'b''", 5, "close the string"),
        ("a = 1 /* b", 7, "close the comment"),
        ("(a = 1", 7, "found the end, expected an operator or `)`"),
        ("a = 1 b = 2", 7, "found `b`"),
        ("a > 'b'", 5, "only numbers"),
        ("a <= TRUE", 6, "only numbers"),
        ("a BETWEEN NULL AND 1", 11, "only numbers"),
        ("NOT a > 1", 1, "write `NOT (...)`"),
        ("a = NULL", 5, "write IS NULL"),
        ("NULL <> a", 1, "write IS NULL"),
        ("TRUE = 1", 8, "expected a property or a condition"),
        ("a IS 1", 6, "expected NULL"),
        ("a BETWEEN 2 AND 1.5", 11, "found `2 AND 1.5`, expected the lower bound first"),
        ("a IN (1)", 7, "expected a string"),
        ("a IN ()", 7, "expected a string"),
        ("'a' IN ('a')", 1, "a property before IN"),
        ("a CONTAINS b", 12, "expected a string"),
        ("5", 1, "expected a condition"),
        ("a = 1 OR 'b'", 10, "expected a condition"),
        ("a = 9223372036854775808", 5, "64 bits"),
        ("a = - -9223372036854775808", 7, "a smaller number"),
    ] {
        let error = sql(text).unwrap_err().to_string();
        assert!(error.starts_with(&format!("line 1, column {column} ")), "{text}: {error}");
        assert!(error.contains(expected), "{text}: {error}");
    }
}

#[test]
fn a_tag_filter_needs_a_tag() {
    for (text, expected) in
        [("||", "expected at least one tag"), (" || || ", "expected at least one tag")]
    {
        let error = tags(text).unwrap_err().to_string();
        assert!(error.contains(expected), "{text}: {error}");
    }
}

#[test]
fn quoted_text_is_escaped_and_shortened() {
    let error = sql(&format!("a > '\n\u{1b}`\u{202e}{}'", "é".repeat(500))).unwrap_err();
    let expected = format!(r"found `'\n\u{{1b}}\`\u{{202e}}{}...`,", "é".repeat(27));
    assert!(error.to_string().contains(&expected), "{error}");
}

#[test]
fn length_and_depth_are_limited() {
    for parse in [sql, tags] {
        assert!(parse(&"a".repeat(65_536)).is_ok());
        assert!(parse(&"a".repeat(65_537)).unwrap_err().to_string().contains("limit is 65536"));
    }
    for (open, close) in [("(", ")"), ("NOT ", ""), ("- ", ""), ("+", "")] {
        let nest = |depth| sql(&format!("a = {}b{}", open.repeat(depth), close.repeat(depth)));
        assert!(nest(32).is_ok(), "{open}");
        for depth in [33, 4000] {
            assert!(nest(depth).unwrap_err().to_string().contains("at most 32 levels"), "{open}");
        }
    }
    assert!(sql(&["(a = -1)"; 100].join(" OR ")).is_ok());
}
