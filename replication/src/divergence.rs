use gimbal_store::{Epoch, LogShape, Position};

/// Where two logs part. One master wrote each epoch, on top of one history, so the logs agree as
/// far as both have the newest epoch that they share.
pub(crate) fn common_end(ours: &LogShape, theirs: &LogShape) -> Option<Position> {
    let both = |epoch| Some(end_of(ours, epoch)?.min(end_of(theirs, epoch)?));
    // Controllers that ran from an old copy may have given one epoch out twice.
    let is_one = |epoch: &Epoch| {
        start_of(ours, *epoch).zip(start_of(theirs, *epoch)).is_none_or(|(one, other)| one == other)
    };
    ours.epochs.iter().rev().map(|start| start.epoch).filter(is_one).find_map(both)
}

/// `None` also if it may have begun in what has expired.
fn start_of(log: &LogShape, epoch: Epoch) -> Option<Position> {
    let index = log.epochs.binary_search_by_key(&epoch, |start| start.epoch).ok()?;
    Some(log.epochs[index].position).filter(|position| *position > log.start)
}

fn end_of(log: &LogShape, epoch: Epoch) -> Option<Position> {
    let index = log.epochs.binary_search_by_key(&epoch, |start| start.epoch).ok()?;
    Some(log.epochs.get(index + 1).map_or(log.end, |next| next.position))
}
