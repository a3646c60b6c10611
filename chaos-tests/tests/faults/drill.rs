//! Kills the master while something stands at every step of a life, such as a transaction's.
//!
//! Each subject lives the whole life. Some are held at a step for a kill, and a seeded stream of
//! others runs freely into it.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, SystemTime};

use gimbal_chaos_tests::{Cluster, PATIENCE, Payload, block_on, wait_for};
use gimbal_client::Client;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

/// Held at each step for each kill: each of the two variants through each broker.
pub const HELD_PER_STEP: usize = 6;
pub const THREE_KILLS: [Kill; 3] = [Kill::Stalled, Kill::Sudden, Kill::Stalled];
const MAX_STREAMED: usize = 3000;
const MAX_STREAM_PAUSE_MS: u64 = 40;
/// Well within the second after which the master would go on without the slave.
const STALL: Duration = Duration::from_millis(200);

pub trait Step: Copy + Debug + Ord + Send + Sync + 'static {}
impl<S: Copy + Debug + Ord + Send + Sync + 'static> Step for S {}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kill {
    /// A slave is paused just before, so calls are written and replicated but not answered, and
    /// those that go through that slave never reach the old master.
    Stalled,
    Sudden,
}

/// One life.
pub struct Subject<S> {
    pub payload: Payload,
    pub client: Client,
    /// Picks between two ways to live. Both are held at each step.
    pub variant: bool,
    /// `None` in the stream.
    pub held_at: Option<S>,
    pub seed: u64,
    round: Arc<Round>,
    spans: Arc<Mutex<Vec<Span<S>>>>,
}

struct Round {
    arrived: AtomicUsize,
    phase: watch::Sender<Phase>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Phase {
    Gathering,
    AboutToKill,
    FailedOver,
}

/// A time for which a subject is known to have been at a step.
struct Span<S> {
    step: S,
    streamed: bool,
    from: SystemTime,
    to: SystemTime,
}

impl<S: Step> Subject<S> {
    /// The subject is between two calls. If held here, it stays until there is a new master.
    pub async fn rest(&self, step: S) {
        self.rest_until(step, SystemTime::now() + 10 * PATIENCE).await;
    }

    /// Like [`Subject::rest`], at a step that ends by itself.
    pub async fn rest_until(&self, step: S, end: SystemTime) {
        if self.held_at == Some(step) {
            let from = SystemTime::now();
            self.arrive();
            self.wait_for(Phase::FailedOver).await;
            self.was_at(step, from, end.min(SystemTime::now()));
        }
    }

    /// If the subject is held here, `call` begins just before the kill.
    pub async fn during<T>(&self, step: S, call: impl Future<Output = T>) -> T {
        if self.held_at == Some(step) {
            self.arrive();
            self.wait_for(Phase::AboutToKill).await;
        }
        let from = SystemTime::now();
        let result = call.await;
        self.was_at(step, from, SystemTime::now());
        result
    }

    /// Tells the drill that it need not wait for this subject any longer.
    pub fn arrive(&self) {
        self.round.arrived.fetch_add(1, Ordering::SeqCst);
    }

    pub fn has_failed_over(&self) -> bool {
        *self.round.phase.borrow() == Phase::FailedOver
    }

    pub fn was_at(&self, step: S, from: SystemTime, to: SystemTime) {
        let streamed = self.held_at.is_none();
        self.spans.lock().unwrap().push(Span { step, streamed, from, to });
    }

    async fn wait_for(&self, phase: Phase) {
        self.round.phase.subscribe().wait_for(|now| *now >= phase).await.unwrap();
    }
}

/// Returns when every life has ended. Before each kill the waves of steps fill up in turn, so steps
/// that end by themselves belong in the last.
pub fn run<S: Step, F: Future<Output = ()> + Send + 'static>(
    cluster: &mut Cluster,
    kills: &[Kill],
    waves: &[&[S]],
    life: impl Fn(Subject<S>) -> F + Send + Sync + 'static,
) {
    let nursery = Arc::new(Nursery {
        clients: cluster.client_per_broker(),
        life,
        lives: Mutex::default(),
        spans: Arc::default(),
    });
    let streaming = Round::new();
    let mut stream = JoinSet::new();
    block_on(async { stream.spawn(nursery.clone().stream(streaming.clone())) });

    let mut deaths = Vec::new();
    for (number, &kill) in kills.iter().enumerate() {
        let (round, mut held) = (Round::new(), 0);
        for wave in waves {
            for (&step, copy) in wave.iter().flat_map(|it| (0..HELD_PER_STEP).map(move |n| (it, n)))
            {
                let id = format!("kill{number}-{step:?}-{copy}");
                block_on(async { nursery.start(id, copy, Some(step), &round) });
                held += 1;
            }
            wait_for("the subjects to reach their steps", || {
                nursery.reap();
                let arrived = round.arrived.load(Ordering::SeqCst);
                (arrived == held).then_some(()).ok_or_else(|| format!("{arrived} of {held}"))
            });
        }
        deaths.push(fail_over(cluster, kill, &round));
    }

    streaming.phase.send_replace(Phase::FailedOver);
    block_on(stream.join_all());
    wait_for("every life to end", || match nursery.reap() {
        0 => Ok(()),
        living => Err(format!("{living} go on")),
    });
    assert_hit(&waves.concat(), &nursery.spans.lock().unwrap(), kills, &deaths);
}

/// Returns the times just before the signal and just after the exit.
fn fail_over(cluster: &mut Cluster, kill: Kill, round: &Round) -> [SystemTime; 2] {
    let group = cluster.wait_for_full_sync_set();
    let master = cluster.master_of(&group);
    let stalled = (kill == Kill::Stalled).then(|| cluster.slaves_of(&group)[0]);
    stalled.inspect(|slave| cluster.pause(slave));
    round.phase.send_replace(Phase::AboutToKill);
    thread::sleep(if stalled.is_some() { STALL } else { Duration::from_millis(2) });
    let before = SystemTime::now();
    cluster.kill(master);
    let after = SystemTime::now();
    stalled.inspect(|slave| cluster.resume(slave));
    cluster.wait_for_epoch_after(group.epoch);
    round.phase.send_replace(Phase::FailedOver);
    cluster.wait_until_out_of_sync(master);
    cluster.rejoin(master);
    [before, after]
}

/// Whether a call is in flight at a sudden kill is luck; at a stalled one every step must be hit.
fn assert_hit<S: Step>(steps: &[S], spans: &[Span<S>], kills: &[Kill], deaths: &[[SystemTime; 2]]) {
    let mut streamed = 0;
    for (kill, [before, after]) in kills.iter().zip(deaths) {
        let mut hits = BTreeMap::<S, usize>::new();
        for span in spans.iter().filter(|span| span.from < *before && *after < span.to) {
            *hits.entry(span.step).or_default() += 1;
            streamed += usize::from(span.streamed);
        }
        eprintln!("{kill:?} kill hit {hits:?}");
        let missed: Vec<_> = steps.iter().filter(|step| !hits.contains_key(step)).collect();
        assert!(*kill == Kill::Sudden || missed.is_empty(), "the kill found nothing at {missed:?}");
    }
    eprintln!("{streamed} calls of the stream spanned a kill");
    assert!(streamed > 0, "no call of the stream spanned a kill");
}

struct Nursery<S, L> {
    clients: Vec<Client>,
    life: L,
    lives: Mutex<JoinSet<()>>,
    spans: Arc<Mutex<Vec<Span<S>>>>,
}

impl<S: Step, L: Fn(Subject<S>) -> F, F: Future<Output = ()> + Send + 'static> Nursery<S, L> {
    fn start(&self, id: String, number: usize, held_at: Option<S>, round: &Arc<Round>) {
        let life = (self.life)(Subject {
            payload: Payload::new(&id),
            client: self.clients[number % self.clients.len()].clone(),
            variant: number.is_multiple_of(2),
            held_at,
            seed: number as u64,
            round: round.clone(),
            spans: self.spans.clone(),
        });
        self.lives.lock().unwrap().spawn(async move {
            timeout(PATIENCE, life).await.unwrap_or_else(|_| panic!("{id} is stuck"));
        });
    }

    async fn stream(self: Arc<Self>, round: Arc<Round>) {
        let mut random = fastrand::Rng::with_seed(1);
        for number in (0..MAX_STREAMED).take_while(|_| *round.phase.borrow() == Phase::Gathering) {
            self.start(format!("stream-{number}"), number, None, &round);
            sleep(Duration::from_millis(random.u64(..=MAX_STREAM_PAUSE_MS))).await;
        }
    }

    /// Fails the test if a life has failed. Returns how many go on.
    fn reap(&self) -> usize {
        let mut lives = self.lives.lock().unwrap();
        while let Some(end) = lives.try_join_next() {
            end.expect("a subject failed");
        }
        lives.len()
    }
}

impl Round {
    fn new() -> Arc<Self> {
        Arc::new(Self { arrived: AtomicUsize::new(0), phase: watch::Sender::new(Phase::Gathering) })
    }
}
