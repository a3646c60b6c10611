//! Reads format version 1, which is postcard: fields and variants go by position, so the
//! declarations here must never change. Each value is given back in today's schema.

use std::collections::BTreeMap;
use std::io;

use gimbal_proto::consensus::command::Kind;
use gimbal_proto::consensus::{self as schema, entry, section};
use gimbal_proto::v1::{Empty, Member, VersionRange};
use prost::Message;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::invalid;

/// An encoded message of `gimbal.v1`.
type Protobuf = Vec<u8>;
/// The id and the directory.
type NodeId = (u64, u64);
/// The term, the leader and the index.
type LogId = (u64, NodeId, u64);
/// The sets of voters, and each node with its address and whether it was added.
type Membership = (Vec<Vec<NodeId>>, Vec<(NodeId, String, bool)>);
/// The broker, its directory and its incarnation.
type Process = (String, u64, u64);
/// The Unix time in milliseconds, and the reason.
type Note = (u64, String);

#[derive(Deserialize)]
enum Payload {
    Blank,
    Command(Command),
    Membership(Membership),
}

#[derive(Deserialize)]
enum Command {
    Form(u64),
    Register(Protobuf),
    Start { group: String, master: Process, members: Vec<Process>, note: Note },
    Elect(Elect),
    ChangeSyncSet(Protobuf),
    CreateTopic(Protobuf),
    CreateConsumerGroup(Protobuf),
    Force { group: String, epoch: u32, broker: String, note: Note },
    Recover(Protobuf),
    UpdateTopic(Protobuf),
    UpdateConsumerGroup(Protobuf),
    DeleteTopic { name: String, created: u64 },
    DeleteConsumerGroup(String),
    RemoveBroker(Process),
}

#[derive(Deserialize)]
struct Elect {
    group: String,
    epoch: u32,
    sync_set_version: u64,
    candidate: Process,
    candidate_is_suspect: bool,
    old_master_is_gone: bool,
    note: Note,
}

#[derive(Deserialize)]
struct Snapshot {
    last_log_id: Option<LogId>,
    membership_log_id: Option<LogId>,
    membership: Membership,
    _name: String,
    metadata: Vec<u8>,
}

#[derive(Deserialize)]
struct Metadata {
    cluster_id: u64,
    version: u64,
    groups: BTreeMap<String, Group>,
    next_group_number: u32,
    retired_epoch: u32,
    topics: BTreeMap<String, Protobuf>,
    consumer_groups: BTreeMap<String, Protobuf>,
    _catalog_bytes: u64,
    elections: Vec<Protobuf>,
}

#[derive(Deserialize)]
struct Group {
    number: u32,
    epoch: u32,
    master: Option<Process>,
    sync_set_version: u64,
    /// Brokers with their directories.
    sync_set: Vec<(String, u64)>,
    min_in_sync: u32,
    brokers: BTreeMap<String, Broker>,
    witnesses: Vec<String>,
}

#[derive(Deserialize)]
struct Broker {
    process: Process,
    client_address: String,
    peer_address: String,
    remoting_address: String,
    suspect: bool,
    damaged: bool,
    observer: bool,
}

/// A row of the table `state`.
pub fn state(key: &str, bytes: &[u8]) -> io::Result<Vec<u8>> {
    Ok(match key {
        "cluster_id" => read::<u64>(bytes)?.encode_to_vec(),
        "vote" => {
            let (term, candidate, committed) = read(bytes)?;
            schema::Vote { term, candidate: Some(node_id(candidate)), committed }.encode_to_vec()
        }
        "committed" => {
            schema::Progress { last: read::<Option<LogId>>(bytes)?.map(log_id) }.encode_to_vec()
        }
        "purged" => log_id(read(bytes)?).encode_to_vec(),
        "snapshot" => {
            let old: Snapshot = read(bytes)?;
            let snapshot = schema::Snapshot {
                last_log_id: old.last_log_id.map(log_id),
                membership_log_id: old.membership_log_id.map(log_id),
                membership: Some(membership(old.membership)),
                metadata: metadata(&old.metadata)?.into(),
            };
            snapshot.encode_to_vec()
        }
        _ => return Err(invalid(format!("unknown key {key:?}"))),
    })
}

/// A row of the table `log`.
pub fn entry(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let (id, old) = read(bytes)?;
    let payload = match old {
        Payload::Blank => entry::Payload::Blank(Empty {}),
        Payload::Command(old) => entry::Payload::Command(command(old)?),
        Payload::Membership(old) => entry::Payload::Membership(membership(old)),
    };
    Ok(schema::Entry { log_id: Some(log_id(id)), payload: Some(payload) }.encode_to_vec())
}

fn command(old: Command) -> io::Result<schema::Command> {
    let kind = match old {
        Command::Form(cluster_id) => Kind::Form(cluster_id),
        Command::Register(report) => Kind::Register(message(report)?),
        Command::Start { group, master, members, note: why } => Kind::Start(schema::StartGroup {
            group,
            master: Some(member(master)),
            members: members.into_iter().map(member).collect(),
            note: Some(note(why)),
        }),
        Command::Elect(old) => Kind::Elect(schema::Elect {
            group: old.group,
            epoch: old.epoch,
            sync_set_version: old.sync_set_version,
            candidate: Some(member(old.candidate)),
            candidate_is_suspect: old.candidate_is_suspect,
            old_master_is_gone: old.old_master_is_gone,
            note: Some(note(old.note)),
        }),
        Command::ChangeSyncSet(change) => Kind::ChangeSyncSet(message(change)?),
        Command::CreateTopic(topic) => Kind::CreateTopic(message(topic)?),
        Command::CreateConsumerGroup(group) => Kind::CreateConsumerGroup(message(group)?),
        Command::Force { group, epoch, broker, note: why } => {
            Kind::Force(schema::Force { group, epoch, broker, note: Some(note(why)) })
        }
        Command::Recover(view) => Kind::Recover(message(view)?),
        Command::UpdateTopic(topic) => Kind::UpdateTopic(message(topic)?),
        Command::UpdateConsumerGroup(group) => Kind::UpdateConsumerGroup(message(group)?),
        Command::DeleteTopic { name, created } => {
            Kind::DeleteTopic(schema::DeleteTopic { name, created })
        }
        Command::DeleteConsumerGroup(name) => Kind::DeleteConsumerGroup(name),
        Command::RemoveBroker(process) => Kind::RemoveBroker(member(process)),
    };
    Ok(schema::Command { kind: Some(kind), seen_version: None })
}

fn metadata(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let old: Metadata = read(bytes)?;
    let mut kinds = vec![
        section::Kind::Counters(schema::Counters {
            cluster_id: old.cluster_id,
            version: old.version,
            format_version: 0,
            next_group_number: old.next_group_number,
            retired_epoch: old.retired_epoch,
            displaced_directories: Vec::new(),
        }),
        section::Kind::Catalog(schema::Catalog {
            topics: messages(old.topics.into_values())?,
            consumer_groups: messages(old.consumer_groups.into_values())?,
        }),
        section::Kind::History(schema::History { elections: messages(old.elections)? }),
    ];
    for (name, old) in old.groups {
        let replica = |(broker, directory)| member((broker, directory, 0));
        kinds.push(section::Kind::ReplicaGroup(schema::ReplicaGroup {
            name,
            number: old.number,
            epoch: old.epoch,
            master: old.master.map(member),
            sync_set_version: old.sync_set_version,
            sync_set: old.sync_set.into_iter().map(replica).collect(),
            min_in_sync: old.min_in_sync,
            agreed_min_in_sync: old.min_in_sync,
            brokers: old.brokers.into_values().map(broker).collect(),
            witnesses: old.witnesses.into_iter().map(|broker| replica((broker, 0))).collect(),
            first_epoch: 0,
            forced_epoch: 0,
            recovered_log: None,
        }));
    }
    let sections = kinds.into_iter().map(|kind| schema::Section { kind: Some(kind) }).collect();
    Ok(schema::Metadata { sections }.encode_to_vec())
}

fn broker(old: Broker) -> schema::Broker {
    schema::Broker {
        process: Some(member(old.process)),
        client_address: old.client_address,
        peer_address: old.peer_address,
        remoting_address: old.remoting_address,
        suspect: old.suspect,
        damaged: old.damaged,
        observer: old.observer,
        // No other was admitted, so replaying its registration gives the same.
        versions: Some(VersionRange { oldest: 1, newest: 1 }),
        flags: Vec::new(),
        recovered: false,
    }
}

fn membership((voters, seats): Membership) -> schema::Membership {
    let set =
        |nodes: Vec<NodeId>| schema::Voters { nodes: nodes.into_iter().map(node_id).collect() };
    let seat = |(node, address, added)| schema::Seat { node: Some(node_id(node)), address, added };
    schema::Membership {
        voters: voters.into_iter().map(set).collect(),
        seats: seats.into_iter().map(seat).collect(),
    }
}

fn node_id((id, directory): NodeId) -> schema::NodeId {
    schema::NodeId { id, directory }
}

fn log_id((term, leader, index): LogId) -> schema::LogId {
    schema::LogId { term, leader: Some(node_id(leader)), index }
}

fn member((broker, directory, incarnation): Process) -> Member {
    Member { broker, directory, incarnation }
}

fn note((at_ms, reason): Note) -> schema::Note {
    schema::Note { at_ms, reason }
}

fn read<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    match postcard::take_from_bytes(bytes).map_err(invalid)? {
        (value, []) => Ok(value),
        _ => Err(invalid("a value of format version 1 is too long")),
    }
}

fn message<T: Message + Default>(bytes: Protobuf) -> io::Result<T> {
    T::decode(bytes.as_slice()).map_err(invalid)
}

fn messages<T: Message + Default>(all: impl IntoIterator<Item = Protobuf>) -> io::Result<Vec<T>> {
    all.into_iter().map(message).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::{decode, encode};
    use crate::metadata as today;

    /// Encoded commands, and the snapshot after the last.
    type Log = (Vec<Vec<u8>>, Vec<u8>);

    /// Version 1 wrote `released-1.bin`, with every kind of command. It is never written again.
    #[test]
    fn logs_of_version_1_lead_to_their_snapshots() {
        let logs: Vec<Log> = read(include_bytes!("released-1.bin")).unwrap();
        assert!(!logs.is_empty());
        for (commands, snapshot) in logs {
            let mut replayed = today::Metadata::default();
            for bytes in commands {
                let migrated = command(read(&bytes).unwrap()).unwrap().encode_to_vec();
                let command: today::Command = decode(&migrated).unwrap();
                assert_eq!(encode(&command), migrated);
                // A log has the refused ones too.
                _ = replayed.apply(&command);
            }
            assert_eq!(replayed, decode(&metadata(&snapshot).unwrap()).unwrap());
            assert_eq!(replayed, decode(&encode(&replayed)).unwrap());
        }
    }
}
