//! Requests that were held up on their way.

use std::time::Duration;

use futures_util::stream;
use gimbal_proto::v1::change_request::Change;
use gimbal_proto::v1::controller_client::ControllerClient;
use gimbal_proto::v1::{
    self, ChangeOrigin, ConsumerGroup, ControllerInfo, Handover, Named, Report, Topic,
};
use tokio::time::sleep;
use tonic::Code;

use crate::harness::{Cluster, registration};

fn update(name: &str, max_attempts: u32) -> Change {
    Change::UpdateGroup(ConsumerGroup { name: name.into(), max_attempts, ..Default::default() })
}

fn delete(name: &str) -> Change {
    Change::DeleteGroup(Named { name: name.into(), created: 0 })
}

#[tokio::test]
async fn a_change_that_was_given_up_is_refused_also_by_the_next_leader() {
    let mut cluster = Cluster::started(3).await;
    cluster.create_group("g").await;
    let [old, ..] = cluster.roles().await;
    let patient = cluster.origin(old).await.unwrap();
    cluster.stop(old).await;
    sleep(Duration::from_secs(1)).await;
    let before = cluster.view().await;
    let leader = before.controller_leader.unwrap();

    let topic = Topic { name: "t".into(), ..Topic::default() };
    let changes = [
        update("g", 3),
        delete("g"),
        Change::CreateGroup(ConsumerGroup { name: "new".into(), ..Default::default() }),
        Change::CreateTopic(topic.clone()),
        Change::UpdateTopic(topic.clone()),
        Change::DeleteTopic(topic),
        Change::ForceElection(Handover::default()),
        Change::RemoveController(ControllerInfo { id: old, ..Default::default() }),
    ];
    for change in changes {
        let given_up = ChangeOrigin { wait_ms: 1000, ..patient };
        let refusal = cluster.ask_from(leader, change, given_up).await.unwrap_err();
        assert_eq!(refusal.code(), Code::DeadlineExceeded, "{refusal}");
    }
    let after = cluster.view().await;
    assert_eq!((after.version, after.controllers.len()), (before.version, 3));
    assert_eq!(cluster.ask_from(leader, delete("g"), patient).await.unwrap().failure, None);
}

#[tokio::test]
async fn a_change_that_was_held_up_undoes_no_later_one() {
    let cluster = Cluster::started(1).await;
    for name in ["updated", "deleted", "untouched"] {
        cluster.create_group(name).await;
    }
    let origin = cluster.origin(1).await.unwrap();
    cluster.change(update("updated", 4)).await;
    cluster.change(delete("deleted")).await;
    // Its broker has yet to hear of the change before it.
    let prompt = ChangeOrigin { seen_version: 0, ..cluster.origin(1).await.unwrap() };
    assert_eq!(cluster.ask_from(1, update("updated", 5), prompt).await.unwrap().failure, None);

    sleep(Duration::from_millis(2100)).await;
    let changed = Some(v1::Code::Changed);
    let cases = [
        (update("updated", 3), changed),
        (delete("updated"), changed),
        (update("deleted", 3), changed),
        (update("updated", 5), None),
        (delete("deleted"), None),
        (update("untouched", 3), None),
        (update("untouched", 3), None),
    ];
    for (change, expected) in cases {
        let reply = cluster.ask_from(1, change.clone(), origin).await.unwrap();
        assert_eq!(reply.failure.map(|it| it.code()), expected, "{change:?}");
    }
    let groups = cluster.view().await.consumer_groups;
    assert_eq!(Vec::from_iter(groups.iter().map(|it| it.max_attempts)), [3, 5]);
}

#[tokio::test]
async fn an_old_registration_does_not_displace_the_running_broker() {
    let cluster = Cluster::started(1).await;
    cluster.view().await;
    let heard = cluster.origin(1).await.unwrap().since;
    let _running = cluster.attach(registration("a", 1, 2)).await.unwrap();
    sleep(Duration::from_millis(3100)).await;

    let late = Report { registration: Some(registration("a", 1, 1)), heard, ..Report::default() };
    let refusal = ControllerClient::new(cluster.channel(1)).attach(stream::iter([late])).await;
    assert_eq!(refusal.unwrap_err().code(), Code::Unavailable);
    let view = cluster.view().await;
    assert_eq!(view.replica_groups[0].brokers[0].member.as_ref().unwrap().incarnation, 2);
}
