//! A namespace is a prefix of a topic's or group's name, `NS%name`. Classic clients write it
//! themselves, and gRPC clients send it beside the name.

use crate::rocketmq::Resource;
use crate::v1::DEAD_LETTER_PREFIX;

pub const SEPARATOR: char = '%';
/// These topics are named after a group, so the namespace goes in front of the group's name.
const GROUP_TOPIC_PREFIXES: [&str; 2] = [DEAD_LETTER_PREFIX, "%RETRY%"];

/// The broker's name for what a client in `namespace` calls `name`.
///
/// As with classic clients, a name that has the prefix already does not get it twice. An empty
/// name stays empty, and so stays illegal.
pub fn qualified(namespace: &str, name: &str) -> String {
    let (kind, own) = split(name);
    if namespace.is_empty() || own.is_empty() || strip(namespace, own).is_some() {
        return name.to_owned();
    }
    format!("{kind}{namespace}{SEPARATOR}{own}")
}

/// What a client in `namespace` calls the broker's `name`. A name from elsewhere stays whole.
pub fn unqualified(namespace: &str, name: &str) -> String {
    let (kind, own) = split(name);
    match strip(namespace, own) {
        Some(bare) => format!("{kind}{bare}"),
        None => name.to_owned(),
    }
}

/// The namespace of a resource in a call that has this `x-mq-namespace` header. Node's consumers,
/// and its route queries, leave the field empty.
pub fn of<'a>(resource: &'a Resource, header: &'a str) -> &'a str {
    if resource.resource_namespace.is_empty() { header } else { &resource.resource_namespace }
}

fn split(name: &str) -> (&str, &str) {
    let prefix = GROUP_TOPIC_PREFIXES.into_iter().find(|prefix| name.starts_with(prefix));
    name.split_at(prefix.map_or(0, str::len))
}

fn strip<'a>(namespace: &str, name: &'a str) -> Option<&'a str> {
    if namespace.is_empty() {
        return None;
    }
    name.strip_prefix(namespace)?.strip_prefix(SEPARATOR)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_gets_the_prefix_that_a_classic_client_writes_and_loses_it_again() {
        for (namespace, own, brokers) in [
            ("", "orders", "orders"),
            ("", "live%orders", "live%orders"),
            ("", "%orders", "%orders"),
            ("test", "orders", "test%orders"),
            ("test", "testing", "test%testing"),
            ("test", "live%orders", "test%live%orders"),
            ("test", "%DLQ%billing", "%DLQ%test%billing"),
            ("test", "%RETRY%billing", "%RETRY%test%billing"),
            ("test", "", ""),
            ("test", "%DLQ%", "%DLQ%"),
        ] {
            assert_eq!(qualified(namespace, own), brokers);
            assert_eq!(qualified(namespace, brokers), brokers, "the prefix is written once");
            assert_eq!(unqualified(namespace, brokers), own);
        }
        assert_eq!(unqualified("test", "live%orders"), "live%orders");
    }

    #[test]
    fn the_field_wins_over_the_header() {
        let resource =
            |field: &str| Resource { resource_namespace: field.into(), name: "orders".into() };
        assert_eq!(of(&resource("field"), "header"), "field");
        assert_eq!(of(&resource(""), "header"), "header");
    }
}
