//! Adds and removes controllers for an operator. [`crate::membership`] gives a new one its vote.

use std::collections::BTreeSet;
use std::time::Duration;

use gimbal_proto::v1::{ChangeOrigin, Code, ControllerInfo, Failure};
use openraft::ChangeMembers;
use tokio::time::{Instant, sleep};
use tonic::Status;

use crate::node::{CONTACT_TIMEOUT, Node};
use crate::raft::{NodeId, Seat};

const MAX_CONTROLLERS: usize = 9;

/// After an outer error the change may or may not take effect, and may be repeated.
type Outcome = Result<Result<(), Failure>, Status>;

/// Returns once the controller is a learner.
pub async fn add(node: &Node, wanted: ControllerInfo, origin: &ChangeOrigin) -> Outcome {
    let ControllerInfo { id, address, .. } = wanted;
    let _one_at_a_time = node.reseating.lock().await;
    node.catch_up().await?;
    node.votes().then_some(()).ok_or_else(|| node.not_leading())?;
    let seated = node.controllers_in(&node.storage.membership());
    if let Some(known) = seated.iter().find(|it| it.id == id) {
        if known.address == address {
            return Ok(Ok(()));
        }
        let message = format!("controller {id} exists, at {}; choose a new id", known.address);
        return Ok(Err(Failure::new(Code::AlreadyExists, message)));
    }
    if seated.len() >= MAX_CONTROLLERS {
        return refuse(format!(
            "a cluster has at most {MAX_CONTROLLERS} controllers; remove one first"
        ));
    }
    let seat = Seat { address, added: true };
    let (address, configured) = (&seat.address, node.peers.address(id, &seat));
    if configured != address {
        return refuse(format!(
            "the --peers of controller {} has controller {id} at {configured}; give that address, \
             or choose a new id",
            node.id.id
        ));
    }
    let found = match node.peers.identify(address, node.identity()).await {
        Ok(found) => found,
        Err(status) => {
            return refuse(format!(
                "no controller answers at {address:?} ({}); start controller {id} there first",
                status.message()
            ));
        }
    };
    if found.id != id {
        return refuse(format!("controller {} answers at {address}; check the id", found.id));
    }
    if ![0, node.storage.cluster_id()].contains(&found.cluster_id) {
        return refuse(format!(
            "controller {id} belongs to another cluster; start it on an empty directory, with \
             this cluster's controllers in its --peers"
        ));
    }
    node.check_in_time(origin).await?;
    let learner = NodeId { id, directory: found.directory };
    node.raft.add_learner(learner, seat, false).await.map_err(|_| node.not_leading())?;
    tracing::info!(controller = id, "added a controller; copying to it");
    Ok(Ok(()))
}

pub async fn remove(node: &Node, id: u64, origin: &ChangeOrigin) -> Outcome {
    let _one_at_a_time = node.reseating.lock().await;
    node.catch_up().await?;
    node.votes().then_some(()).ok_or_else(|| node.not_leading())?;
    let membership = node.storage.membership();
    if membership.get_joint_config().len() > 1 {
        return Err(Status::unavailable("an earlier change of the controllers is unfinished"));
    }
    let learners = BTreeSet::from_iter(membership.learner_ids().filter(|it| it.id == id));
    let (leaving, staying): (BTreeSet<_>, BTreeSet<_>) =
        membership.voter_ids().partition(|it| it.id == id);
    if staying.is_empty() {
        return refuse(format!("controller {id} is the only one that votes; add another first"));
    }
    let is_too_few =
        || !leaving.is_empty() && node.silent(staying.iter().copied()).len() * 2 >= staying.len();
    // A new leader has not heard from everyone yet.
    let heard_by = Instant::now() + CONTACT_TIMEOUT;
    while is_too_few() && Instant::now() < heard_by {
        sleep(Duration::from_millis(50)).await;
    }
    if is_too_few() {
        let silent = node.silent(staying.iter().copied());
        return refuse(format!(
            "without controller {id} no majority would be left, as {:?} do not answer; start or \
             remove those first",
            Vec::from_iter(silent.iter().map(|it| it.id))
        ));
    }
    node.check_in_time(origin).await?;
    // The learner goes first, or it would be given the vote that its old disk had.
    let changes = [
        (!learners.is_empty()).then_some(ChangeMembers::RemoveNodes(learners)),
        (!leaving.is_empty()).then_some(ChangeMembers::RemoveVoters(leaving)),
    ];
    for change in changes.into_iter().flatten() {
        node.raft.change_membership(change, false).await.map_err(|_| node.not_leading())?;
        tracing::info!(controller = id, "removed a controller");
    }
    Ok(Ok(()))
}

fn refuse(message: String) -> Outcome {
    Ok(Err(Failure::new(Code::BadRequest, message)))
}
