use gimbal_proto::limits::{MAX_GROUP_NAME_BYTES, MAX_TOPIC_NAME_BYTES};
use gimbal_proto::v1::{Code, Failure};

const PUNCTUATION: &[u8] = b"_-%|";
const RESERVED_TOPIC_PREFIXES: [&str; 2] = ["%DLQ%", "%RETRY%"];

pub(super) fn check_topic(name: &str) -> Result<(), Failure> {
    check_name("a topic's name", name, MAX_TOPIC_NAME_BYTES, PUNCTUATION)
        .map_err(|problem| Failure::new(Code::IllegalTopic, problem))
}

/// For a topic that is created or sent to.
pub(super) fn check_user_topic(name: &str) -> Result<(), Failure> {
    check_topic(name)?;
    match RESERVED_TOPIC_PREFIXES.iter().find(|prefix| name.starts_with(*prefix)) {
        Some(prefix) => Err(Failure::new(
            Code::IllegalTopic,
            format!(
                "only the broker writes to topics that start with {prefix}; choose another name"
            ),
        )),
        None => Ok(()),
    }
}

pub(super) fn check_group(name: &str) -> Result<(), Failure> {
    check_name("a consumer group's name", name, MAX_GROUP_NAME_BYTES, PUNCTUATION)
        .map_err(|problem| Failure::new(Code::IllegalGroup, problem))
}

pub(crate) fn check_name(
    what: &str,
    name: &str,
    max_bytes: usize,
    punctuation: &[u8],
) -> Result<(), String> {
    let is_legal = |letter: &char| {
        letter.is_ascii_alphanumeric()
            || letter.is_ascii() && punctuation.contains(&(*letter as u8))
    };
    let problem = match name.chars().find(|letter| !is_legal(letter)) {
        _ if name.is_empty() => "is empty".into(),
        _ if name.len() > max_bytes => format!("is {} bytes long", name.len()),
        Some(letter) => format!("{name:?} has {letter:?} in it"),
        None => return Ok(()),
    };
    let punctuation = String::from_utf8_lossy(punctuation);
    Err(format!(
        "{what} {problem}; use 1 to {max_bytes} ASCII letters, digits or any of {punctuation}"
    ))
}
