//! What the clients of one seed are like. Each seed has only some habits, which keeps it cheap and
//! lets each habit go further than it could among all the others.

use fastrand::Rng;
use gimbal_broker::simulation::settings;
use gimbal_delivery::{Retention, Settings};
use gimbal_store::record::{OnExhausted, Order};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mode {
    pub sync_acks: bool,
    pub sync_flush: bool,
}

impl Mode {
    pub const ALL: [Self; 4] = [
        Self { sync_acks: true, sync_flush: true },
        Self { sync_acks: true, sync_flush: false },
        Self { sync_acks: false, sync_flush: true },
        Self { sync_acks: false, sync_flush: false },
    ];
}

#[derive(Clone, Debug)]
pub(super) struct Workload {
    /// Of the plain messages.
    pub mode: Mode,
    pub settings: Settings,
    pub segment_bytes: u64,
    /// After this a client gives a call up.
    pub timeout_ms: u64,
    /// Producers miss answers, give up for good, and leave transactions undecided.
    pub is_careless: bool,
    /// Some sends are numbered, as the SDK's are.
    pub has_sessions: bool,
    /// Sends come in batches, faster than the consumer takes them.
    pub lags: bool,
    pub retry_ms: u64,
    pub on_exhausted: OnExhausted,
    pub order: Order,
    /// The operator also moves the consumer group.
    pub has_resets: bool,
    /// Two classic consumers compete for the queues' locks.
    pub has_locks: bool,
    /// One broker restarts with flags that ask for far less than the others', or for too much.
    pub has_stray_flags: bool,
}

impl Workload {
    /// Clients that never give up, and a consumer that keeps up.
    pub fn steady(mode: Mode, segment_bytes: u64) -> Self {
        Self {
            mode,
            settings: settings(),
            segment_bytes,
            timeout_ms: 3000,
            is_careless: false,
            has_sessions: false,
            lags: false,
            retry_ms: 50,
            on_exhausted: OnExhausted::RetryForever,
            order: Order::Key,
            has_resets: false,
            has_locks: false,
            has_stray_flags: false,
        }
    }

    pub fn of_seed(seed: u64) -> Self {
        let mut random = Rng::with_seed(!seed);
        let mut workload = Self::steady(Mode::ALL[(seed % 4) as usize], 1 << random.u32(10..16));
        workload.timeout_ms = random.u64(800..3000);
        workload.is_careless = true;
        workload.has_sessions = random.bool();
        workload.lags = random.u8(..16) == 0;
        workload.retry_ms = 50 << random.u32(..5);
        workload.on_exhausted = match random.u8(..4) {
            0 => OnExhausted::Park,
            1 => OnExhausted::DeadLetter,
            _ => OnExhausted::RetryForever,
        };
        workload.has_resets = random.u8(..4) == 0;
        workload.has_locks = random.bool();

        let settings = &mut workload.settings;
        settings.first_check_ms = random.u64(100..500);
        settings.check_interval_ms = random.u64(100..500);
        settings.max_checks = random.u32(1..3);
        // Messages expire sooner than timers fall due, and sooner than a broker comes back.
        if seed / 4 % 4 == 2 {
            workload.segment_bytes = 1 << random.u32(9..13);
            workload.lags = random.bool();
            let bytes = random.bool().then_some(16 * workload.segment_bytes);
            settings.retention = Retention { age_ms: random.u64(500..4000), bytes };
            // A small log then takes as many rounds to clear as a large one does.
            settings.expiry_effort = 64 << random.u32(..4);
        }
        workload.has_stray_flags = random.bool();
        workload.order = if random.u8(..4) == 0 { Order::Queue } else { Order::Key };
        workload
    }

    pub fn is_forgetful(&self) -> bool {
        self.settings.retention.age_ms < settings().retention.age_ms
    }
}
