use gimbal_proto::limits::{MAX_CLIENT_ID_BYTES, MAX_GROUP_NAME_BYTES, MAX_TOPIC_NAME_BYTES};
use gimbal_proto::v1::{Code, DEAD_LETTER_PREFIX, Failure};

const PUNCTUATION: &[u8] = b"_-%|";
/// RocketMQ clients could not use a topic or group with one of RocketMQ's own prefixes.
const RESERVED_TOPIC_PREFIXES: [&str; 3] = [DEAD_LETTER_PREFIX, "%RETRY%", "rmq_sys_"];
const RESERVED_GROUP_PREFIX: &str = "CID_RMQ_SYS_";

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

pub(super) fn check_client(id: &str) -> Result<(), Failure> {
    if id.len() > MAX_CLIENT_ID_BYTES || id.contains(char::is_control) {
        let problem = format!(
            "a client id is printable text of at most {MAX_CLIENT_ID_BYTES} bytes; choose another"
        );
        return Err(Failure::new(Code::BadRequest, problem));
    }
    Ok(())
}

pub(super) fn check_group(name: &str) -> Result<(), Failure> {
    if name.starts_with(RESERVED_GROUP_PREFIX) {
        let problem = format!(
            "groups that start with {RESERVED_GROUP_PREFIX} are the broker's own; choose another name"
        );
        return Err(Failure::new(Code::IllegalGroup, problem));
    }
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
