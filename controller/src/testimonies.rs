//! What the brokers that wait for a recovery have told the controllers.

use std::collections::BTreeMap;
use std::time::Duration;

use gimbal_proto::v1::{Failure, Recovery, Testimony};
use tokio::time::Instant;

use crate::metadata::{MAX_BROKERS, Metadata, Replica};

/// A broker testifies every second.
const KEPT_FOR: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Testimonies(BTreeMap<Replica, (Testimony, Instant)>);

impl Testimonies {
    pub fn add(&mut self, testimony: Testimony) {
        self.forget_old();
        let member =
            testimony.report.as_ref().and_then(|it| it.registration.as_ref()?.member.as_ref());
        if let Some(member) = member.filter(|_| self.0.len() <= MAX_BROKERS) {
            self.0.insert(member.into(), (testimony, Instant::now()));
        }
    }

    /// The plan, and the ids of its witnesses.
    pub fn plan(&mut self, metadata: &Metadata) -> Result<(Recovery, Vec<String>), Failure> {
        self.forget_old();
        let plan = metadata.plan_recovery(self.0.values().map(|(testimony, _)| testimony))?;
        let groups = plan.view.iter().flat_map(|view| &view.replica_groups);
        let members = groups.flat_map(|it| &it.brokers).filter_map(|info| info.member.as_ref());
        let mut witnesses = Vec::from_iter(members.map(|member| member.broker.clone()));
        witnesses.sort();
        Ok((plan, witnesses))
    }

    /// One of these brokers that has testified, but not since then.
    pub fn silent_since(&self, since: Instant, brokers: &[String]) -> Option<String> {
        let last = |id: &String| {
            self.0.iter().filter(|(it, _)| it.broker == *id).map(|(_, (_, heard))| *heard).max()
        };
        brokers.iter().find(|id| last(id).is_some_and(|heard| heard < since)).cloned()
    }

    fn forget_old(&mut self) {
        self.0.retain(|_, (_, heard)| heard.elapsed() < KEPT_FOR);
    }
}
