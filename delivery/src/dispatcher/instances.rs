//! Whether several consumers use one client id. One that reconnects leaves its old instance behind
//! for good; two come back by turns.

const MAX_REMEMBERED: usize = 8;
/// A receive that was held up during a reconnect makes two.
const TELLING_RETURNS: u32 = 3;
/// Twice the longest wait of a receive.
const QUIET_MS: u64 = 120_000;

#[derive(Default)]
pub(super) struct Instances {
    /// The newest is last.
    recent: Vec<u64>,
    returns: u32,
    returned_ms: u64,
}

impl Instances {
    pub fn note(&mut self, instance: u64, now_ms: u64) {
        if instance == 0 || self.recent.last() == Some(&instance) {
            return;
        }
        if let Some(place) = self.recent.iter().position(|known| *known == instance) {
            self.recent.remove(place);
            self.returns = self.recent_returns(now_ms).saturating_add(1);
            self.returned_ms = now_ms;
        } else if self.recent.len() == MAX_REMEMBERED {
            self.recent.remove(0);
        }
        self.recent.push(instance);
    }

    pub fn take_turns(&self, now_ms: u64) -> bool {
        self.recent_returns(now_ms) >= TELLING_RETURNS
    }

    fn recent_returns(&self, now_ms: u64) -> u32 {
        if now_ms.abs_diff(self.returned_ms) < QUIET_MS { self.returns } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(receives: impl IntoIterator<Item = u64>) -> Instances {
        let mut instances = Instances::default();
        receives.into_iter().for_each(|instance| instances.note(instance, 0));
        instances
    }

    #[test]
    fn turns_are_told_from_reconnects_and_forgotten_once_they_stop() {
        assert!(after([1, 2, 1, 2, 1]).take_turns(QUIET_MS - 1));
        assert!(after([1, 2, 3, 1, 2, 3]).take_turns(0));
        assert!(!after([1, 2, 1, 2, 1]).take_turns(QUIET_MS));
        assert!(!after([1, 1, 2, 1, 2, 2, 3, 3]).take_turns(0));
        assert!(!after([1, 0, 1, 0, 1, 0, 1]).take_turns(0));
        let restless = after(1..100);
        assert!(!restless.take_turns(0) && restless.recent.len() == MAX_REMEMBERED);
    }
}
