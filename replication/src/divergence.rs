use gimbal_store::{Epoch, LogShape, Position};

/// Where two logs part. One master wrote each epoch, on top of one history, so the logs agree as
/// far as both have the newest epoch that they share.
pub(crate) fn common_end(ours: &LogShape, theirs: &LogShape) -> Option<Position> {
    let both = |epoch| Some(end_of(ours, epoch)?.min(end_of(theirs, epoch)?));
    ours.epochs.iter().rev().find_map(|start| both(start.epoch))
}

fn end_of(log: &LogShape, epoch: Epoch) -> Option<Position> {
    let index = log.epochs.binary_search_by_key(&epoch, |start| start.epoch).ok()?;
    Some(log.epochs.get(index + 1).map_or(log.end, |next| next.position))
}
