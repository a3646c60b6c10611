//! The metadata as the sections of a snapshot.

use std::io;

use gimbal_proto::consensus::section::Kind;
use gimbal_proto::consensus::{self as schema};

use super::{Broker, Group, Metadata, Process, Replica};
use crate::format::{Encoded, known_version, optional, present, required, unsupported};

impl Encoded for Metadata {
    type Schema = schema::Metadata;

    fn to_schema(&self) -> schema::Metadata {
        let mut kinds = vec![
            Kind::Counters(schema::Counters {
                cluster_id: self.cluster_id,
                version: self.version,
                format_version: self.format_version,
                next_group_number: self.next_group_number,
                retired_epoch: self.retired_epoch,
                displaced_directories: self.displaced.clone(),
            }),
            Kind::Catalog(schema::Catalog {
                topics: self.catalog.topics().cloned().collect(),
                consumer_groups: self.catalog.consumer_groups().cloned().collect(),
            }),
            Kind::History(schema::History {
                elections: self.history.elections().cloned().collect(),
            }),
            Kind::Revisions(self.revisions.to_schema()),
        ];
        for (name, group) in &self.groups {
            kinds.push(Kind::ReplicaGroup(schema::ReplicaGroup {
                name: name.clone(),
                number: group.number,
                epoch: group.epoch,
                first_epoch: group.first_epoch,
                forced_epoch: group.forced_epoch,
                master: group.master.as_ref().map(Process::to_schema),
                sync_set_version: group.sync_set_version,
                sync_set: group.sync_set.iter().map(Into::into).collect(),
                min_in_sync: group.min_in_sync,
                agreed_min_in_sync: group.agreed_min_in_sync,
                brokers: group.brokers.values().map(Broker::to_schema).collect(),
                witnesses: group.witnesses.iter().map(Into::into).collect(),
                recovered_log: group.recovered_log.clone(),
            }));
        }
        kinds.extend(self.deletions.clone().map(Kind::Deletions));
        kinds.extend(self.ended_sessions.clone().map(Kind::EndedSessions));
        let sections = kinds.into_iter().map(|kind| schema::Section { kind: Some(kind) });
        schema::Metadata { sections: sections.collect() }
    }

    fn from_schema(stored: schema::Metadata) -> io::Result<Self> {
        let mut metadata = Self::default();
        for section in stored.sections {
            match section.kind.ok_or_else(|| unsupported("section of a snapshot"))? {
                Kind::Counters(counters) => {
                    metadata.cluster_id = counters.cluster_id;
                    metadata.version = counters.version;
                    metadata.format_version = known_version(counters.format_version)?;
                    metadata.next_group_number = counters.next_group_number;
                    metadata.retired_epoch = counters.retired_epoch;
                    metadata.displaced = counters.displaced_directories;
                }
                Kind::Catalog(it) => metadata.catalog.restore(&it.topics, &it.consumer_groups),
                Kind::History(history) => {
                    history.elections.into_iter().for_each(|it| metadata.history.push(it));
                }
                Kind::Revisions(revisions) => metadata.revisions = Encoded::from_schema(revisions)?,
                Kind::Deletions(deletions) => metadata.deletions = Some(deletions),
                Kind::EndedSessions(ended) => metadata.ended_sessions = Some(ended),
                Kind::ReplicaGroup(group) => {
                    metadata.groups.insert(group.name.clone(), group_of(group)?);
                }
            }
        }
        Ok(metadata)
    }
}

fn group_of(stored: schema::ReplicaGroup) -> io::Result<Group> {
    let mut group = Group {
        number: stored.number,
        epoch: stored.epoch,
        first_epoch: stored.first_epoch,
        forced_epoch: stored.forced_epoch,
        master: optional(stored.master)?,
        sync_set_version: stored.sync_set_version,
        sync_set: stored.sync_set.iter().map(Replica::from).collect(),
        min_in_sync: stored.min_in_sync,
        agreed_min_in_sync: stored.agreed_min_in_sync,
        brokers: Default::default(),
        witnesses: stored.witnesses.iter().map(Replica::from).collect(),
        recovered_log: stored.recovered_log,
    };
    for broker in stored.brokers {
        let broker = Broker::from_schema(broker)?;
        group.brokers.insert(broker.process.broker.clone(), broker);
    }
    Ok(group)
}

impl Encoded for Broker {
    type Schema = schema::Broker;

    fn to_schema(&self) -> schema::Broker {
        schema::Broker {
            process: Some(self.process.to_schema()),
            client_address: self.client_address.clone(),
            peer_address: self.peer_address.clone(),
            remoting_address: self.remoting_address.clone(),
            suspect: self.suspect,
            damaged: self.damaged,
            observer: self.observer,
            versions: Some(self.versions),
            flags: self.flags.clone(),
            recovered: self.recovered,
        }
    }

    fn from_schema(stored: schema::Broker) -> io::Result<Self> {
        Ok(Self {
            process: required(stored.process)?,
            client_address: stored.client_address,
            peer_address: stored.peer_address,
            remoting_address: stored.remoting_address,
            suspect: stored.suspect,
            damaged: stored.damaged,
            observer: stored.observer,
            versions: present(stored.versions)?,
            flags: stored.flags,
            recovered: stored.recovered,
        })
    }
}
