use gimbal_proto::v1::controller_client::ControllerClient;
use gimbal_proto::v1::raft_client::RaftClient;
use gimbal_proto::v1::{self, ChangeRequest, Empty, RaftIdentity, Registration, VersionRange};
use tonic::Code;

use crate::harness::{Cluster, eventually, registration};

#[tokio::test]
async fn ranges_that_overlap_get_along_and_are_shown() {
    let cluster = Cluster::started(3).await;
    let newer = Registration { oldest_version: 2, newest_version: 3, ..registration("a", 1, 1) };
    let _broker = cluster.attach(newer).await.unwrap();
    let view = eventually("every controller's range", async || {
        let view = cluster.view().await;
        view.controllers.iter().all(|it| it.versions == Some(VersionRange::OWN)).then_some(view)
    })
    .await;
    assert_eq!(view.format_version, Some(2));
    let range = view.replica_groups[0].brokers[0].versions;
    assert_eq!(range, Some(VersionRange { oldest: 2, newest: 3 }));

    let mut peer = RaftClient::new(cluster.channel(1));
    for (oldest_version, newest_version, fits) in [(0, 1, false), (2, 3, true), (3, 4, false)] {
        let identity = RaftIdentity { oldest_version, newest_version, ..Default::default() };
        assert_eq!(peer.identify(identity).await.is_ok(), fits);
    }
}

#[tokio::test]
async fn an_unknown_change_is_unsupported_and_its_connection_lives_on() {
    let cluster = Cluster::started(1).await;
    cluster.view().await;
    let mut client = ControllerClient::new(cluster.channel(1));
    // This is what a change of a later release decodes to.
    let failure = client.change(ChangeRequest::default()).await.unwrap().into_inner().failure;
    let failure = failure.unwrap();
    assert!(failure.code() == v1::Code::NotImplemented && failure.message.contains("unsupported"));
    client.greet(Empty {}).await.unwrap();
}

#[tokio::test]
async fn an_old_broker_is_refused_for_good_only_by_a_cluster_that_runs() {
    let cluster = Cluster::started(1).await;
    cluster.view().await;
    let old = Registration { newest_version: 1, ..registration("old", 9, 9) };
    let mut client = ControllerClient::new(cluster.channel(1));
    let first = v1::Report { registration: Some(old.clone()), ..Default::default() };
    let held_off = client.attach(futures_util::stream::iter([first])).await.unwrap_err();
    assert_eq!(held_off.code(), Code::Unavailable);
    let greeting = client.greet(Empty {}).await.unwrap().into_inner();
    assert!(!greeting.may_upgrade && greeting.old_nodes == ["broker old"], "{greeting:?}");

    let _a = cluster.attach(registration("a", 1, 1)).await.unwrap();
    let mut b = cluster.attach(registration("b", 2, 2)).await.unwrap();
    b.view_where(|view| view.replica_groups[0].epoch > 0).await;
    let refusal = cluster.attach(old).await.unwrap_err();
    assert_eq!(refusal.code(), Code::FailedPrecondition);
    assert!(refusal.message().contains("start the new release"), "{refusal}");
}
