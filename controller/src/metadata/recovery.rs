//! Rebuilds the metadata of a cluster that has lost every controller, from what its brokers know.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use gimbal_proto::v1::{
    BrokerInfo, ClusterView, ConsumerGroup, Deletion, Failure, RecoveredLog, Recovery,
    Registration, ReplicaGroup, Report, Testimony, Topic, WaitingBroker,
};

use super::registration::MAX_REPLICA_GROUPS;
use super::{Metadata, OLD_COPY, REBUILD, Replica, Standing, refusal};

/// The lost controllers may have gone further than any broker here has heard.
pub(super) const EPOCH_MARGIN: u32 = 1000;
/// A cluster may be recovered twice from the same state, and two logs must not share an epoch. So
/// it skips a random number more, below this.
const EPOCH_SPREAD: u64 = 1 << 16;
const VERSION_MARGIN: u64 = 1 << 32;
/// Otherwise a version rises by one, so from here it cannot overflow.
const MAX_RECOVERED_VERSION: u64 = 1 << 63;

/// A testimony that is complete.
struct Witness<'a> {
    report: &'a Report,
    registration: &'a Registration,
    view: &'a ClusterView,
    testimony: &'a Testimony,
}

impl Metadata {
    /// Whether no replica group has started under these controllers.
    pub fn is_unused(&self) -> bool {
        self.retired_epoch == 0 && self.groups.values().all(|group| group.epoch == 0)
    }

    /// Each group is left without a master until all its witnesses have stopped writing.
    pub(super) fn recover(&mut self, view: &ClusterView) -> Result<(), Failure> {
        // A log of version 1 may hold such a command, and its replay must end as it did then.
        if !self.is_unused() && self.format_version < 2 {
            return Err(refusal("these controllers already run a cluster"));
        }
        let is_partial = self.runs_cluster(view.cluster_id);
        let is_version_1 = self.format_version < 2;
        if is_partial {
            self.catalog.add(&view.topics, &view.consumer_groups);
        } else {
            self.forget_cluster();
            self.catalog.restore(&view.topics, &view.consumer_groups);
            self.deletions = (!is_version_1).then(Default::default);
            self.ended_sessions = view.ended_sessions.clone();
        }
        (self.cluster_id, self.version) = (view.cluster_id, view.version.max(self.version + 1));
        if !is_version_1 {
            self.revisions.begin_at(self.version);
        }
        view.elections.iter().for_each(|election| self.history.push(election.clone()));
        for member in view.waiting_brokers.iter().filter_map(|it| it.member.as_ref()) {
            self.displace(member.directory);
        }
        for found in &view.replica_groups {
            self.displace_group(&found.name);
            let group = self.groups.entry(found.name.clone()).or_default();
            group.epoch = found.epoch;
            group.min_in_sync = found.agreed_min_in_sync.max(found.min_in_sync);
            group.agreed_min_in_sync = group.min_in_sync;
            group.number = found.number;
            let electable = found.brokers.iter().filter(|info| !info.observer);
            group.witnesses.clear();
            for member in electable.filter_map(|info| info.member.as_ref()) {
                let directory = if is_version_1 { 0 } else { member.directory };
                group.witnesses.insert(Replica { directory, ..member.into() });
            }
            let next_epoch = found.epoch.saturating_add(1);
            let recovered_log = found.recovered_log.clone();
            group.recovered_log = recovered_log.map(|it| RecoveredLog { next_epoch, ..it });
            self.next_group_number = self.next_group_number.max(found.number.saturating_add(1));
            // A group that was not heard may come back empty, and must not repeat its epochs.
            self.retired_epoch = self.retired_epoch.max(found.epoch);
        }
        for newcomer in self.groups.values_mut().filter(|it| it.epoch == 0 && !is_partial) {
            newcomer.number = self.next_group_number;
            self.next_group_number = self.next_group_number.saturating_add(1);
        }
        Ok(())
    }

    fn runs_cluster(&self, cluster_id: u64) -> bool {
        self.cluster_id == cluster_id && !self.is_unused()
    }

    /// Empty brokers may have founded one before those with the lost cluster's logs were heard.
    fn forget_cluster(&mut self) {
        for name in Vec::from_iter(self.groups.keys().cloned()) {
            self.displace_group(&name);
        }
        self.groups.retain(|_, group| group.epoch == 0);
        (self.next_group_number, self.history) = Default::default();
    }

    pub fn plan_recovery<'a>(
        &self,
        testimonies: impl Iterator<Item = &'a Testimony>,
    ) -> Result<Recovery, Failure> {
        let mut witnesses = Vec::from_iter(testimonies.filter_map(Witness::new));
        let ahead = witnesses.iter().find(|it| self.standing(it.report) == Standing::Ahead);
        if let Some(member) = ahead.and_then(|it| it.registration.member.as_ref()) {
            let id = &member.broker;
            return Err(refusal(format!("broker {id:?} waits, since {OLD_COPY}; {REBUILD}")));
        }
        witnesses.retain(|it| matches!(self.standing(it.report), Standing::AwaitsRecovery(_)));
        if witnesses.is_empty() {
            return Err(refusal(
                "there is nothing to recover, as no broker waits with a log that these controllers \
                 do not know; start the brokers that still have their data, with these as \
                 --controllers, and try again",
            ));
        }
        let cluster_id = only_cluster(&witnesses)?;
        let (mut witnesses, passed_over): (Vec<_>, Vec<_>) =
            witnesses.into_iter().partition(|it| it.registration.cluster_id == cluster_id);
        check_ids_differ(&witnesses)?;
        let outdated = take_outdated(&mut witnesses);
        let is_partial = self.runs_cluster(cluster_id);
        let mut views = Vec::from_iter(witnesses.iter().map(|witness| witness.view));
        views.sort_by_key(|view| Reverse(view.version));
        let elected = longest_logs(&witnesses);
        let deleted_topics = deletions(&elected, |it| &it.deleted_topics);
        let deleted_groups = deletions(&elected, |it| &it.deleted_groups);
        check_topics_agree(&witnesses, &deleted_topics)?;

        let revisions = views.iter().flat_map(|view| {
            let topics = view.topics.iter().map(|it| it.revision);
            topics.chain(view.consumer_groups.iter().map(|it| it.revision))
        });
        let deleted = witnesses.iter().flat_map(|Witness { testimony, .. }| {
            testimony.deleted_topics.iter().chain(&testimony.deleted_groups).map(|it| it.revision)
        });
        let version = revisions.chain(deleted).fold(views[0].version, u64::max);
        if version > MAX_RECOVERED_VERSION {
            return Err(refusal(format!(
                "a broker reports version {version} of the metadata, which no cluster reaches; \
                 stop the broker whose directory is damaged, and try again in ten seconds"
            )));
        }

        let waiting = |it: &Witness| WaitingBroker {
            member: it.registration.member.clone(),
            ..WaitingBroker::default()
        };
        // New controllers have drawn an id, which the recovered cluster's is about to replace. From
        // then on, the epochs that they skipped stand for it.
        let random = if is_partial { self.retired_epoch.into() } else { self.cluster_id };
        // The newest view may be of controllers that ran from an old copy of their data.
        let is_in_heard_logs = |topic: &Topic| {
            let is_heard =
                |name: &String| elected.iter().any(|it| it.registration.replica_group == *name);
            !topic.replica_groups.is_empty() && topic.replica_groups.iter().all(is_heard)
        };
        let mut view = ClusterView {
            cluster_id,
            version: version + VERSION_MARGIN,
            replica_groups: replica_groups(&witnesses, &views, random),
            topics: surviving(&views, &deleted_topics, is_in_heard_logs),
            consumer_groups: surviving::<ConsumerGroup>(&views, &deleted_groups, |_| false),
            elections: views[0].elections.clone(),
            ended_sessions: views[0].ended_sessions.clone(),
            waiting_brokers: passed_over.iter().map(waiting).collect(),
            ..ClusterView::default()
        };
        let has_backup = witnesses.iter().any(|it| it.registration.restored);
        let mut plan = Recovery { is_partial, has_backup, outdated, ..Recovery::default() };
        if is_partial {
            let logs = elected.iter().map(|it| (&it.registration.replica_group, it.report));
            let unknown = logs.filter(|(group, report)| !self.knows_log(group, report));
            let unknown = Vec::from_iter(unknown.map(|(group, _)| group));
            self.fit_replica_groups(&mut view, &unknown);
            plan.deleted_topics = self.fit_topics(&mut view, &unknown)?;
            plan.deleted_groups = self.fit_consumer_groups(&mut view, &unknown);
            self.renew(&mut view, &deleted_topics, &deleted_groups);
            view.elections.clear();
        }
        let replica_groups = &view.replica_groups;
        if let Some(group) = replica_groups.iter().find(|group| group.epoch == u32::MAX) {
            return Err(refusal(format!(
                "replica group {} is too near the last epoch, {}, for those that a recovery \
                 skips; stop its brokers to recover the other groups",
                group.name,
                u32::MAX
            )));
        }
        let heard: BTreeSet<&String> = replica_groups.iter().flat_map(ids).collect();
        // Older views may name brokers that have been removed since. Brokers that have restarted
        // all have version 0, and each remembers its own group.
        let newest = views.iter().filter(|it| it.version == views[0].version);
        let groups = newest.flat_map(|it| &it.replica_groups);
        let known = groups.filter(|it| !is_partial || view.replica_group(&it.name).is_some());
        let missing = known.flat_map(ids).filter(|id| !heard.contains(id));
        let missing = BTreeSet::from_iter(missing.cloned()).into_iter().collect();
        Ok(Recovery { view: Some(view), missing, ..plan })
    }
}

impl<'a> Witness<'a> {
    fn new(testimony: &'a Testimony) -> Option<Self> {
        let (report, view) = (testimony.report.as_ref()?, testimony.view.as_ref()?);
        Some(Self { report, registration: report.registration.as_ref()?, view, testimony })
    }
}

fn check_ids_differ(witnesses: &[Witness]) -> Result<(), Failure> {
    let mut ids = BTreeSet::new();
    for member in witnesses.iter().filter_map(|it| it.registration.member.as_ref()) {
        if !ids.insert(&member.broker) {
            return Err(refusal(format!(
                "two brokers with the id {:?} have called, from different data directories; stop \
                 one, or restore with another --id, and try again in ten seconds",
                member.broker
            )));
        }
    }
    Ok(())
}

/// Controllers that ran from an old copy may have made a topic again. Whichever the catalog got, a
/// log would delete or hide the other.
fn check_topics_agree(witnesses: &[Witness], deleted: &BTreeMap<&str, u64>) -> Result<(), Failure> {
    let mut held = BTreeMap::new();
    for Witness { registration, view, .. } in
        witnesses.iter().filter(|it| !it.registration.restored)
    {
        let Registration { replica_group: group, member, .. } = registration;
        let id = member.as_ref().map_or("", |it| &it.broker);
        for Topic { name, created, replica_groups, .. } in &view.topics {
            let last_deleted = deleted.get(name.as_str()).copied().unwrap_or(0);
            if *created <= last_deleted || !replica_groups.contains(group) {
                continue;
            }
            let (other, other_created) = *held.entry((group, name)).or_insert((id, created));
            if other_created != created {
                return Err(refusal(format!(
                    "brokers {other:?} and {id:?} know different topics named {name:?}; stop the \
                     one whose log is not wanted (`gimbal inspect` shows each), and try again in \
                     ten seconds"
                )));
            }
        }
    }
    Ok(())
}

/// Leaves out, and names, those whose log an earlier recovery may have cut. They go on waiting.
fn take_outdated(witnesses: &mut Vec<Witness>) -> Vec<String> {
    let epoch_of = |it: &Witness| (it.registration.replica_group.clone(), it.report.log_epoch);
    let elected = BTreeMap::from_iter(longest_logs(witnesses).into_iter().map(epoch_of));
    let outdated = witnesses.extract_if(.., |Witness { report, registration, .. }| {
        let behind = elected[&registration.replica_group].saturating_sub(report.log_epoch);
        report.log_end > 0 && behind >= EPOCH_MARGIN
    });
    outdated.filter_map(|it| Some(it.registration.member.as_ref()?.broker.clone())).collect()
}

/// A cluster that has no topic was founded by mistake, and is no rival.
fn only_cluster(witnesses: &[Witness]) -> Result<u64, Failure> {
    let mut clusters = BTreeMap::<u64, Vec<&Witness>>::new();
    for witness in witnesses {
        clusters.entry(witness.registration.cluster_id).or_default().push(witness);
    }
    let has_topics = |witness: &Witness| !witness.view.topics.is_empty();
    if witnesses.iter().any(has_topics) {
        clusters.retain(|_, brokers| brokers.iter().any(|it| has_topics(it)));
    }
    if let [only] = Vec::from_iter(clusters.keys())[..] {
        return Ok(*only);
    }
    let mut described = Vec::new();
    for brokers in clusters.values() {
        let members = brokers.iter().filter_map(|it| it.registration.member.as_ref());
        let ids = Vec::from_iter(members.map(|member| member.broker.as_str())).join(", ");
        let bytes = brokers.iter().map(|it| it.report.log_end).max().unwrap_or(0);
        described.push(format!("{ids}, to which {bytes} bytes were written"));
    }
    Err(refusal(format!(
        "brokers of several clusters have called ({}); stop those that do not belong, and try \
         again in ten seconds",
        described.join("; ")
    )))
}

/// `views` has the newest first.
fn replica_groups(witnesses: &[Witness], views: &[&ClusterView], random: u64) -> Vec<ReplicaGroup> {
    let mut groups = BTreeMap::<&String, ReplicaGroup>::new();
    for Witness { report, registration, view, .. } in witnesses {
        let Registration { replica_group: name, member, .. } = registration;
        let seen = view.replica_group(name);
        let listed = member.as_ref().and_then(|it| seen?.broker(&it.broker));
        let epoch = seen.map_or(0, |it| it.epoch).max(report.epoch);
        let group = groups.entry(name).or_default();
        let restored = member.as_ref().filter(|_| registration.restored);
        let spread = ((random ^ restored.map_or(0, |it| it.directory)) % EPOCH_SPREAD) as u32;
        group.epoch = group.epoch.max(epoch.saturating_add(EPOCH_MARGIN + spread));
        group.name = name.clone();
        group.brokers.push(BrokerInfo {
            member: member.clone(),
            damaged: registration.lost_synced_data || listed.is_some_and(|it| it.damaged),
            observer: registration.observer,
            ..BrokerInfo::default()
        });
    }
    // No controller gave out a larger number, so one comes from a damaged `cluster.json`.
    let is_possible = |number: &u32| *number < MAX_REPLICA_GROUPS;
    let all_seen = views.iter().flat_map(|view| &view.replica_groups).map(|it| it.number);
    let mut unused = all_seen.filter(is_possible).max().map_or(0, |last| last + 1)..;
    let mut taken = BTreeSet::new();
    for group in groups.values_mut() {
        let seen = views.iter().filter_map(|view| view.replica_group(&group.name));
        let known = seen.map(|it| it.number).find(is_possible);
        let kept = known.filter(|number| taken.insert(*number));
        group.number = kept.or_else(|| unused.next()).expect("the range has no end");
        find_min_in_sync(group, witnesses);
    }
    for Witness { report, registration, .. } in longest_logs(witnesses) {
        let Report { log_epoch, log_end, .. } = **report;
        let group = groups.get_mut(&registration.replica_group).expect("it has this witness");
        group.recovered_log = Some(RecoveredLog { log_epoch, log_end, ..RecoveredLog::default() });
    }
    groups.into_values().collect()
}

/// The group goes on with what the log to be elected has agreed. Its `min_in_sync` here is the least
/// that may have been in force, which tells whether missing brokers may have the only copies.
fn find_min_in_sync(group: &mut ReplicaGroup, witnesses: &[Witness]) {
    let is_of_group = |it: &&Witness| it.registration.replica_group == group.name;
    let flags = witnesses.iter().filter(is_of_group).map(|it| it.registration.min_in_sync);
    let mut elected = longest_logs(witnesses).into_iter().filter(is_of_group);
    let logged = elected.find_map(|it| it.testimony.agreed_min_in_sync);
    let agreed = logged.or(flags.clone().max()).expect("the group has a witness");
    (group.agreed_min_in_sync, group.min_in_sync) = (agreed, flags.fold(agreed, u32::min));
}

/// Those whose log each group will elect. A definition in any log came from the controllers, but a
/// deletion begins in a log, and one that only a deposed master has never took effect.
fn longest_logs<'a, 'b>(witnesses: &'b [Witness<'a>]) -> Vec<&'b Witness<'a>> {
    let rank = |it: &Witness| (!it.registration.observer, it.report.log_epoch, it.report.log_end);
    let mut best = BTreeMap::new();
    for witness in witnesses {
        let known = best.entry(&witness.registration.replica_group).or_insert(rank(witness));
        *known = rank(witness).max(*known);
    }
    witnesses.iter().filter(|it| rank(it) == best[&it.registration.replica_group]).collect()
}

/// Each name with the last revision at which it was deleted.
fn deletions<'a>(
    witnesses: &[&Witness<'a>],
    list: impl Fn(&'a Testimony) -> &'a Vec<Deletion>,
) -> BTreeMap<&'a str, u64> {
    let mut last = BTreeMap::new();
    for Deletion { name, revision } in witnesses.iter().flat_map(|it| list(it.testimony)) {
        let known = last.entry(name.as_str()).or_insert(0);
        *known = (*revision).max(*known);
    }
    last
}

/// A topic or a consumer group.
trait Definition: Clone {
    fn all(view: &ClusterView) -> &[Self];
    fn name(&self) -> &str;
    fn revision(&self) -> u64;
    /// What a log notes when it deletes this.
    fn deleted_as(&self) -> u64;
}

impl Definition for Topic {
    fn all(view: &ClusterView) -> &[Self] {
        &view.topics
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn revision(&self) -> u64 {
        self.revision
    }

    fn deleted_as(&self) -> u64 {
        self.created
    }
}

impl Definition for ConsumerGroup {
    fn all(view: &ClusterView) -> &[Self] {
        &view.consumer_groups
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn revision(&self) -> u64 {
        self.revision
    }

    fn deleted_as(&self) -> u64 {
        self.revision
    }
}

/// The logs know what came after the newest view. Of what that view lacks and is older, only that
/// survives whose deletion the logs would show.
fn surviving<T: Definition>(
    views: &[&ClusterView],
    deleted: &BTreeMap<&str, u64>,
    would_show: impl Fn(&T) -> bool,
) -> Vec<T> {
    let later = views[1..].iter().flat_map(|view| T::all(view));
    let later = later.filter(|it| it.revision() > views[0].version || would_show(it));
    let mut found = Vec::from_iter(T::all(views[0]).iter().chain(later));
    found.sort_by_key(|it| (it.name(), Reverse(it.revision())));
    found.dedup_by_key(|it| it.name());
    found.retain(|it| deleted.get(it.name()).is_none_or(|last| it.deleted_as() > *last));
    found.into_iter().cloned().collect()
}

fn ids(group: &ReplicaGroup) -> impl Iterator<Item = &String> {
    group.brokers.iter().filter_map(|info| Some(&info.member.as_ref()?.broker))
}
