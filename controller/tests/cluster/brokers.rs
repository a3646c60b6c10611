use gimbal_proto::v1::change_request::Change;
use gimbal_proto::v1::{self, ClusterView, Registration, Report, SyncSetChange, Topic};
use tonic::Code;

use crate::harness::{Cluster, registration, within};

fn master(view: &ClusterView) -> Option<&str> {
    Some(&view.replica_groups[0].master.as_ref()?.broker)
}

fn log(log_end: u64) -> Report {
    Report { epoch: 1, log_epoch: 1, log_end, ..Report::default() }
}

#[tokio::test]
async fn a_broken_stream_elects_the_member_with_the_longest_log() {
    let cluster = Cluster::started(3).await;
    let mut a = cluster.attach(registration("a", 1, 1)).await.unwrap();
    let first = a.view_where(|_| true).await;
    assert!(first.replica_groups[0].broker("a").unwrap().live);
    assert!(first.replica_groups[0].waiting_for.contains("more brokers"));
    let mut b = cluster.attach(registration("b", 2, 1)).await.unwrap();
    b.view_where(|view| master(view) == Some("a")).await;
    a.report.send_replace(log(100));
    b.report.send_replace(Report { master_progress_age_ms: Some(0), ..log(80) });
    let c = cluster.attach(registration("c", 3, 1)).await.unwrap();
    c.report.send_replace(log(90));

    let group = cluster.view().await.replica_groups.remove(0);
    let members = group.brokers.into_iter().filter_map(|broker| broker.member).collect();
    let version = group.sync_set_version;
    let grow = SyncSetChange { replica_group: group.name, epoch: 1, version, members };
    assert_eq!(cluster.change(Change::SyncSet(grow.clone())).await.failure, None);
    let repeat = cluster.change(Change::SyncSet(grow)).await;
    assert!(repeat.failure.is_some());
    assert_eq!(repeat.view.unwrap().replica_groups[0].sync_set.len(), 3);

    drop(a);
    let vetoed = b.view_where(|view| !view.replica_groups[0].broker("a").unwrap().live).await;
    assert_eq!(master(&vetoed), Some("a"));
    b.report.send_replace(log(80));
    let view = b.view_where(|view| view.replica_groups[0].epoch == 2).await;
    assert_eq!(master(&view), Some("c"));
    let sync_set = view.replica_groups[0].sync_set.iter().map(|member| member.broker.as_str());
    assert_eq!(sync_set.collect::<Vec<_>>(), ["b", "c"]);
}

#[tokio::test]
async fn a_lone_broker_is_elected_again_after_an_unclean_stop() {
    let mut cluster = Cluster::started(1).await;
    for run in 1..=2 {
        let lone =
            Registration { min_in_sync: 1, unclean_stop: run > 1, ..registration("a", 1, run) };
        let mut broker = cluster.attach(lone).await.unwrap();
        let view = broker.view_where(|view| master(view).is_some()).await;
        let group = &view.replica_groups[0];
        assert_eq!(
            (u64::from(group.epoch), group.master.as_ref().unwrap().incarnation),
            (run, run)
        );
        cluster.stop_and_move().await;
        cluster.start(1).await;
    }
}

#[tokio::test]
async fn a_second_stream_replaces_the_first_and_changes_nothing() {
    let cluster = Cluster::started(1).await;
    let mut old = cluster.attach(registration("a", 1, 1)).await.unwrap();
    let before = old.view_where(|_| true).await;
    let mut new = cluster.attach(registration("a", 1, 1)).await.unwrap();
    assert_eq!(new.view_where(|_| true).await, before);
    assert_eq!(old.ending().await.code(), Code::Unavailable);
    within("a keepalive", async {
        while new.updates.message().await.unwrap().unwrap().view.is_some() {}
    })
    .await;
    assert_eq!(cluster.view().await, before);
}

#[tokio::test]
async fn an_id_passes_to_a_new_disk_only_when_its_broker_is_gone() {
    let cluster = Cluster::started(1).await;
    let mut witness =
        cluster.attach(Registration { min_in_sync: 3, ..registration("w", 9, 1) }).await.unwrap();
    let a = |directory| Registration { min_in_sync: 3, ..registration("a", directory, directory) };
    let holder = cluster.attach(a(1)).await.unwrap();
    let cases = [
        (a(2), "in use by a running broker"),
        (Registration { oldest_version: 98, newest_version: 99, ..a(1) }, "version 98 to 99"),
    ];
    for (registration, words) in cases {
        let status = cluster.attach(registration).await.unwrap_err();
        assert_eq!(status.code(), Code::FailedPrecondition);
        assert!(status.message().contains(words), "{status}");
    }
    let foreign = cluster.attach(Registration { cluster_id: 5, ..a(1) }).await.unwrap_err();
    assert!(foreign.code() == Code::Aborted && foreign.message().contains("gimbal recover"));
    witness.view_where(|view| view.replica_groups[0].broker("a").is_some_and(|it| it.live)).await;
    drop(holder);
    witness.view_where(|view| !view.replica_groups[0].broker("a").unwrap().live).await;
    let view = cluster.attach(a(2)).await.unwrap().view_where(|_| true).await;
    assert!(view.replica_groups[0].broker("a").unwrap().damaged);
}

#[tokio::test]
async fn topics_reach_attached_brokers() {
    let cluster = Cluster::started(1).await;
    let create = async |name: &str, queues| {
        let topic = Topic { name: name.to_owned(), queues, ..Topic::default() };
        cluster.change(Change::CreateTopic(topic)).await.failure.map(|failure| failure.code())
    };
    assert_eq!(create("orders", 8).await, Some(v1::Code::Unavailable));
    let mut broker = cluster.attach(registration("a", 1, 1)).await.unwrap();
    assert_eq!(create("orders", 8).await, None);
    assert_eq!(create("orders", 4).await, Some(v1::Code::AlreadyExists));
    assert_eq!(create(&"x".repeat(5 << 20), 4).await, Some(v1::Code::RequestTooLarge));
    let view = broker.view_where(|view| !view.topics.is_empty()).await;
    assert_eq!((view.topics[0].queues, view.topics[0].replica_groups[0].as_str()), (8, "g1"));
}
