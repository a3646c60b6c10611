//! Makes one outcome of the answers of several masters.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::join_all;
use gimbal_proto::limits::MAX_FRAME_BYTES;
use gimbal_proto::v1::{Code, Failure};
use tokio::time::timeout;

use super::BRIEFLY;
use crate::router::Router;

/// What one master gives in a page, and so what a page from several may hold.
const MAX_LISTED: usize = 1000;
const MAX_PAGE_BYTES: usize = 3 << 20;

pub(super) struct Gathered<T> {
    pub answers: Vec<T>,
    pub missing: Vec<String>,
    /// Why the first of those is missing.
    cause: Option<Failure>,
}

impl<T> Gathered<T> {
    /// For a caller that cannot tell its own that a part is missing.
    pub fn complete(self) -> Result<Vec<T>, Failure> {
        self.cause.map_or(Ok(self.answers), Err)
    }
}

/// For a change. If it took effect in some parts only, the whole cannot be called undone.
pub(super) async fn all_or_unknown<T>(
    answers: Vec<impl Future<Output = Result<T, Failure>>>,
) -> Result<Vec<T>, Failure> {
    let (mut done, mut failures) = (Vec::with_capacity(answers.len()), Vec::new());
    for outcome in join_all(answers).await {
        match outcome {
            Ok(answer) => done.push(answer),
            Err(failure) => failures.push(failure),
        }
    }
    match failures.into_iter().min_by_key(|failure| failure.code() != Code::OutcomeUnknown) {
        None => Ok(done),
        Some(failure) if done.is_empty() => Err(failure),
        Some(failure) => Err(partly_done(failure)),
    }
}

pub(super) fn partly_done(failure: Failure) -> Failure {
    if failure.code() == Code::OutcomeUnknown {
        return failure;
    }
    let problem = format!("done only in part, and safe to repeat; the rest: {failure}");
    Failure::new(Code::OutcomeUnknown, problem)
}

/// Gives up once the replica group is down, but not before `patience` is over.
pub(super) async fn unless_down<T>(
    router: Router,
    answer: impl Future<Output = Result<T, Failure>>,
    patience: Duration,
) -> Result<T, Failure> {
    let mut answer = pin!(answer);
    if !patience.is_zero()
        && let Ok(outcome) = timeout(patience, &mut answer).await
    {
        return outcome;
    }
    router.unless_down(answer).await
}

/// Leaves out the replica groups that are down. One whose disks are full counts as down, yet its
/// master still reports, so each is waited for briefly.
pub(super) async fn gather_reports<T>(
    asked: Vec<(Router, impl Future<Output = Result<T, Failure>>)>,
) -> Result<Gathered<T>, Failure> {
    gather(asked, BRIEFLY).await
}

/// The same, but some replica group must answer. If only one is asked, it is waited for.
pub(super) async fn gather_some_reports<T>(
    asked: Vec<(Router, impl Future<Output = Result<T, Failure>>)>,
) -> Result<Gathered<T>, Failure> {
    gather_at_least_one(asked, BRIEFLY).await
}

/// The same for a request that writes, which a replica group that is down cannot serve.
pub(super) async fn gather_some<T>(
    asked: Vec<(Router, impl Future<Output = Result<T, Failure>>)>,
) -> Result<Gathered<T>, Failure> {
    gather_at_least_one(asked, Duration::ZERO).await
}

async fn gather<T>(
    asked: Vec<(Router, impl Future<Output = Result<T, Failure>>)>,
    patience: Duration,
) -> Result<Gathered<T>, Failure> {
    let (routers, answers): (Vec<_>, Vec<_>) = asked.into_iter().unzip();
    let answers =
        routers.iter().zip(answers).map(|(router, it)| unless_down(router.clone(), it, patience));
    let outcomes = join_all(answers.collect::<Vec<_>>()).await;
    let mut gathered = Gathered { answers: Vec::new(), missing: Vec::new(), cause: None };
    for (router, outcome) in routers.iter().zip(outcomes) {
        match outcome {
            Ok(answer) => gathered.answers.push(answer),
            Err(failure) if is_passing(&failure) => {
                gathered.missing.push(router.replica_group().into());
                gathered.cause.get_or_insert(failure);
            }
            Err(refusal) => return Err(refusal),
        }
    }
    Ok(gathered)
}

async fn gather_at_least_one<T>(
    mut asked: Vec<(Router, impl Future<Output = Result<T, Failure>>)>,
    patience: Duration,
) -> Result<Gathered<T>, Failure> {
    if asked.len() == 1 {
        let answer = asked.remove(0).1.await?;
        return Ok(Gathered { answers: vec![answer], missing: Vec::new(), cause: None });
    }
    match gather(asked, patience).await? {
        Gathered { answers, cause: Some(cause), .. } if answers.is_empty() => Err(cause),
        gathered => Ok(gathered),
    }
}

/// Whether it tells of a replica group's state, and not of the request.
pub(super) fn is_passing(failure: &Failure) -> bool {
    matches!(failure.code(), Code::Unavailable | Code::OutcomeUnknown | Code::Overloaded)
}

/// Keeps a list within a count and a size. A larger message goes alone.
pub(super) struct Page {
    room: usize,
    bytes: usize,
    max_bytes: usize,
}

impl Page {
    pub fn new() -> Self {
        Self { room: MAX_LISTED, bytes: 0, max_bytes: MAX_PAGE_BYTES }
    }

    /// For a list that has no next page, and so takes what it safely can.
    pub fn large(room: usize) -> Self {
        Self { room, bytes: 0, max_bytes: MAX_FRAME_BYTES / 2 }
    }

    pub fn is_full(&self) -> bool {
        self.room == 0
    }

    /// Says whether there was room. After a first no, there is none for anything.
    pub fn take(&mut self, message: &[u8]) -> bool {
        self.take_bytes(message.len())
    }

    pub fn take_bytes(&mut self, bytes: usize) -> bool {
        let bytes = self.bytes + bytes;
        let fits = self.room > 0 && (self.bytes == 0 || bytes <= self.max_bytes);
        (self.room, self.bytes) = if fits { (self.room - 1, bytes) } else { (0, self.bytes) };
        fits
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use futures_util::future::ready;

    use super::*;

    #[test]
    fn a_change_is_undone_only_if_no_part_may_have_made_it() {
        use Code::{OutcomeUnknown, Overloaded, Unavailable};
        let whole = |parts: [Option<Code>; 2]| {
            let part = |code: Option<_>| ready(code.map_or(Ok(()), |it| Err(Failure::new(it, ""))));
            let outcome = all_or_unknown(parts.map(part).into()).now_or_never().unwrap();
            outcome.err().map(|failure| failure.code())
        };
        assert_eq!(whole([None, None]), None);
        assert_eq!(whole([Some(Unavailable), Some(Overloaded)]), Some(Unavailable));
        assert_eq!(whole([Some(Unavailable), Some(OutcomeUnknown)]), Some(OutcomeUnknown));
        assert_eq!(whole([None, Some(Unavailable)]), Some(OutcomeUnknown));
        assert_eq!(whole([Some(Overloaded), None]), Some(OutcomeUnknown));
    }
}
