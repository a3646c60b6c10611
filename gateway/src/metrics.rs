//! `/metrics`. `docs/metrics.md` lists the series.

mod exposition;
mod master;
mod process;
mod security;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use gimbal_broker::{Broker, Deadline, Health};
use gimbal_proto::v1::{
    ClientInfo, ClusterView, Measure, ReplicaGroup, Reply, Request, StatusQuery, Subscription,
    VersionRange,
};

use self::exposition::Exposition;
pub use self::exposition::Metric;
use crate::acceptor;

/// For each of two calls, well within Prometheus's usual 10 s.
const TIMEOUT: Duration = Duration::from_secs(2);
/// Clients name their own language and version.
const MAX_CLIENT_KINDS: usize = 50;

/// RocketMQ's dashboards and alerts select by this label. No topic or group here is the broker's own.
const NOT_SYSTEM: (&str, &str) = ("is_system", "false");

const SERVING: Metric = Metric("gimbal_serving", "1 if /healthz answers 200.");
const ELECTIONS: Metric = Metric("gimbal_elections_total", "The replica group's epoch.");
const AWAITING_RECOVERY: Metric =
    Metric("gimbal_brokers_awaiting_recovery", "Brokers whose log waits for `gimbal recover`.");

pub async fn of_broker(id: &str, broker: &Broker) -> String {
    let status = Request::Status(StatusQuery { without_catalog: true });
    let view = match broker.call(status, Deadline::after(TIMEOUT)).await {
        Ok(Reply::Status(view)) => view,
        _ => ClusterView { controller_leader: None, ..broker.view().without_catalog() },
    };
    let group = view.replica_groups.iter().find(|group| group.broker(id).is_some());
    let mut out = Exposition::new(&[
        ("cluster", &cluster_name(&view)),
        ("node_type", "broker"),
        ("node_id", id),
        ("replica_group", group.map_or("", |group| &group.name)),
    ]);
    process::add(&mut out);
    add_versions(&mut out, view.format_version);
    add_connections(&mut out, &broker.roster().list());
    let health = broker.health().borrow().clone();
    out.add_flag(SERVING, &[], health == Health::Serving);
    let step = Metric("gimbal_writer_longest_step_seconds", "Of the last one to two minutes.");
    out.add(step, &[], broker.longest_step().as_secs_f64());
    let reached = Metric("gimbal_controllers_reached", "1 if the controllers' leader answers.");
    out.add_flag(reached, &[], view.controller_leader.is_some());
    if view.controller_leader.is_some() {
        out.add(AWAITING_RECOVERY, &[], view.waiting_brokers.len());
    }

    let Some(group) = group else { return out.into_text() };
    // One that is cut off has probably been replaced, and would be counted twice.
    let is_master = !health.is_cut_off() && group.master.as_ref().is_some_and(|it| it.broker == id);
    out.add(ELECTIONS, &[], group.epoch);
    group.broker(id).into_iter().for_each(|it| security::add(&mut out, id, &it.security_files));
    out.add_flag(Metric("gimbal_master", "1 on the master."), &[], is_master);
    let is_member = group.sync_set.iter().any(|member| member.broker == id);
    out.add_flag(Metric("gimbal_in_sync", "1 on a member of the sync set."), &[], is_member);
    if is_master {
        master::add_replicas(&mut out, group);
        let refused =
            Metric("gimbal_refused_clients", "Recent refusals that applications may not see.");
        group.summary.iter().for_each(|_| out.add(refused, &[], view.refused_clients.len()));
        // A controller need not have an HTTP port.
        view.controllers.iter().for_each(|it| security::add_controller(&mut out, it));
        let measure =
            Request::Measure(Measure { replica_group: group.name.clone(), ..Measure::default() });
        let measured = match broker.call(measure, Deadline::after(TIMEOUT)).await {
            Ok(Reply::Measurements(measured)) if measured.missing.is_empty() => Some(measured),
            _ => None,
        };
        let flag = Metric("gimbal_measured", "0 while the master's series of traffic are missing.");
        out.add_flag(flag, &[], measured.is_some());
        if let Some(measured) = measured {
            master::add_traffic(&mut out, &measured);
        }
    }
    out.into_text()
}

pub fn of_controller(id: u64, has_leader: bool, view: &ClusterView) -> String {
    let mut out = Exposition::new(&[
        ("cluster", &cluster_name(view)),
        ("node_type", "controller"),
        ("node_id", &id.to_string()),
    ]);
    process::add(&mut out);
    add_versions(&mut out, view.format_version);
    out.add_flag(SERVING, &[], has_leader);
    if let Some(own) = view.controllers.iter().find(|controller| controller.id == id) {
        security::add_controller(&mut out, own);
    }
    let leads = view.controller_leader == Some(id);
    out.add_flag(Metric("gimbal_controller_leader", "1 on the controllers' leader."), &[], leads);
    for group in &view.replica_groups {
        out.add(ELECTIONS, &[("replica_group", &group.name)], group.epoch);
    }
    // Only the leader knows who is alive.
    if leads {
        out.add(Metric("rocketmq_topic_number", "Topics."), &[], view.topics.len());
        out.add(AWAITING_RECOVERY, &[], view.waiting_brokers.len());
        view.replica_groups.iter().for_each(|group| add_liveness(&mut out, group));
        for controller in &view.controllers {
            let live = Metric("gimbal_controller_live", "1 if the leader hears from it.");
            out.add_flag(live, &[("controller", &controller.id.to_string())], controller.live);
        }
    }
    out.into_text()
}

pub fn of_relay(values: Vec<(Metric, f64)>) -> String {
    let mut out = Exposition::new(&[("node_type", "relay")]);
    process::add(&mut out);
    values.into_iter().for_each(|(metric, value)| out.add(metric, &[], value));
    out.into_text()
}

pub fn of_waiting_node() -> String {
    let mut out = Exposition::new(&[("node_type", "waiting")]);
    process::add(&mut out);
    add_versions(&mut out, None);
    out.add_flag(SERVING, &[], false);
    out.into_text()
}

fn add_versions(out: &mut Exposition, of_cluster: Option<u32>) {
    if let Some(version) = of_cluster {
        out.add(
            Metric("gimbal_format_version", "The version that the cluster uses."),
            &[],
            version,
        );
    }
    let oldest = Metric("gimbal_oldest_format_version", "The oldest that this node can run.");
    out.add(oldest, &[], VersionRange::OWN.oldest);
    let newest = Metric("gimbal_newest_format_version", "The newest that this node can run.");
    out.add(newest, &[], VersionRange::OWN.newest);
}

fn add_liveness(out: &mut Exposition, group: &ReplicaGroup) {
    for broker in &group.brokers {
        let id = broker.member.as_ref().map_or("", |member| &member.broker);
        let live = Metric("gimbal_broker_live", "1 if the controllers' leader hears from it.");
        out.add_flag(live, &[("replica_group", &group.name), ("broker", id)], broker.live);
    }
}

fn add_connections(out: &mut Exposition, clients: &[ClientInfo]) {
    out.add(Metric("gimbal_connections", "Clients that have made a call."), &[], clients.len());
    let refused = Metric("gimbal_refused_connections_total", "Closed at --max-connections.");
    out.add(refused, &[], acceptor::REFUSED.load(Ordering::Relaxed));
    let mut kinds = BTreeMap::<[String; 3], Connections>::new();
    for client in clients {
        let protocol = if client.version.starts_with("classic ") { "remoting" } else { "grpc" };
        let mut kind = [&client.language, &client.version, protocol].map(str::to_lowercase);
        if kinds.len() >= MAX_CLIENT_KINDS && !kinds.contains_key(&kind) {
            kind = ["other", "", protocol].map(str::to_owned);
        }
        let connections = kinds.entry(kind).or_default();
        connections.producers += usize::from(!client.topics.is_empty());
        for group in &client.groups {
            *connections.consumers.entry(group).or_default() += 1;
        }
    }
    for ([language, version, protocol], connections) in &kinds {
        let labels = [("language", &**language), ("version", version), ("protocol_type", protocol)];
        let sending = Metric("rocketmq_producer_connections", "Connections that have sent.");
        out.add(sending, &labels, connections.producers);
        for (group, count) in &connections.consumers {
            let consuming =
                Metric("rocketmq_consumer_connections", "Connections that have consumed.");
            let labels = [&labels[..], &[("consumer_group", group), NOT_SYSTEM]].concat();
            out.add(consuming, &labels, count);
        }
    }
}

/// Those of one kind of client.
#[derive(Default)]
struct Connections<'a> {
    producers: usize,
    /// By consumer group.
    consumers: BTreeMap<&'a str, usize>,
}

fn cluster_name(view: &ClusterView) -> String {
    format!("{:016x}", view.cluster_id)
}

/// The messages that are not settled.
pub fn lag_of(it: &Subscription) -> u64 {
    it.backlog + it.in_flight + it.retrying + it.set_aside + it.parked_keys
}

pub fn unix_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |it| it.as_millis() as u64)
}
