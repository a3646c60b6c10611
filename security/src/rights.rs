//! What a key may do.

/// What a call asks of its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need<'a> {
    AnyKey,
    Admin,
    /// To see counts and the state of the cluster, but no message.
    Monitor,
    Send(&'a str),
    Consume {
        topic: &'a str,
        group: &'a str,
    },
    /// To consume this topic, in whichever group.
    Read(&'a str),
    /// To send to this topic, or to consume it.
    Topic(&'a str),
    Group(&'a str),
}

/// Each list holds patterns.
#[derive(Default)]
pub(crate) struct Rights {
    pub admin: bool,
    pub monitor: bool,
    pub send: Vec<String>,
    pub consume: Vec<String>,
    pub groups: Vec<String>,
}

impl Rights {
    /// The error completes "this key may not".
    pub fn check(&self, need: Need<'_>) -> Result<(), String> {
        let lacks = |what, name: &str, setting| {
            let name = String::from_iter(name.chars().take(127));
            Err(format!("{what} {name:?}; add it to the key's `{setting}`"))
        };
        match need {
            _ if self.admin => Ok(()),
            Need::Admin => Err("do this; use a key with `admin = true`".into()),
            Need::Monitor if !self.monitor => {
                Err("see this; use a key with `monitor = true` or `admin = true`".into())
            }
            Need::Send(topic) if !has_topic(&self.send, topic) => lacks("send to", topic, "send"),
            Need::Consume { topic, .. } | Need::Read(topic) if !has_topic(&self.consume, topic) => {
                lacks("consume", topic, "consume")
            }
            Need::Consume { group, .. } | Need::Group(group)
                if !self.groups.iter().any(|pattern| matches(pattern, group)) =>
            {
                lacks("use the group", group, "groups")
            }
            Need::Topic(topic)
                if !has_topic(&self.send, topic) && !has_topic(&self.consume, topic) =>
            {
                lacks("use the topic", topic, "send` or `consume")
            }
            Need::AnyKey
            | Need::Monitor
            | Need::Send(_)
            | Need::Consume { .. }
            | Need::Read(_)
            | Need::Topic(_)
            | Need::Group(_) => Ok(()),
        }
    }
}

/// A group's dead letters come from any topic, so only a pattern that means them matches them.
fn has_topic(patterns: &[String], topic: &str) -> bool {
    patterns.iter().any(|it| it.starts_with('%') == topic.starts_with('%') && matches(it, topic))
}

/// `*` stands for any text.
fn matches(pattern: &str, name: &str) -> bool {
    let Some((first, others)) = pattern.split_once('*') else { return pattern == name };
    let (middle, last) = others.rsplit_once('*').unwrap_or(("", others));
    let Some(rest) = name.strip_prefix(first).and_then(|it| it.strip_suffix(last)) else {
        return false;
    };
    middle.split('*').try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_text() {
        for (pattern, yes, no) in [
            ("orders", "orders", "orders2"),
            ("orders", "orders", "Orders"),
            ("orders*", "orders", "order"),
            ("*-eu", "orders-eu", "orders-eu2"),
            ("ab*ba", "abba", "aba"),
            ("a*b*c*d", "axbxcxd", "axcxbxd"),
            ("*", "anything", "%DLQ%billing"),
            ("*ing", "billing", "%DLQ%billing"),
            ("%DLQ%*", "%DLQ%billing", "billing"),
        ] {
            let patterns = [pattern.to_owned()];
            assert!(has_topic(&patterns, yes) && !has_topic(&patterns, no), "{pattern}");
        }
    }
}
