use gimbal_proto::v1::Usage;
use rustix::time::{ClockId, clock_gettime};

pub(crate) fn measure() -> Usage {
    let cpu = clock_gettime(ClockId::ProcessCPUTime);
    Usage {
        cpu_micros: cpu.tv_sec as u64 * 1_000_000 + cpu.tv_nsec as u64 / 1000,
        own_memory_bytes: anonymous_kib().unwrap_or(0) << 10,
    }
}

fn anonymous_kib() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let figure = status.lines().find_map(|line| line.strip_prefix("RssAnon:"))?;
    figure.split_whitespace().next()?.parse().ok()
}
