//! What each client lacks. The flows pin each lack, and `docs/clients.md` tells users of it.

use crate::language::Language::{self, Go, Node, Python, Rust};

impl Language {
    pub fn has_push_consumer(self) -> bool {
        self != Rust
    }

    pub fn has_recall(self) -> bool {
        self != Rust
    }

    /// Otherwise the application has to write the prefix into each name.
    pub fn has_namespaces(self) -> bool {
        self != Rust
    }

    /// Otherwise a message is retried only when the time that it was received for runs out.
    pub fn changes_invisible_time(self) -> bool {
        self != Rust
    }

    /// Otherwise only a check-back can follow a commit or rollback, even one that failed.
    pub fn can_decide_twice(self) -> bool {
        self != Rust
    }

    /// Otherwise the poll time is also the call's deadline.
    pub fn allows_for_a_late_poll(self) -> bool {
        self != Rust
    }

    /// Otherwise a dead node fails calls, and the application must repeat them.
    pub fn hides_a_dead_node(self) -> bool {
        self != Rust
    }

    /// Otherwise a producer gets no more check-backs once its own node has died.
    pub fn is_checked_after_a_kill(self) -> bool {
        self != Rust
    }

    /// Otherwise its stream may be on a node that sees none of its calls, whose checks do not count.
    pub fn stays_with_one_node(self) -> bool {
        self != Rust
    }

    /// Otherwise a producer that has outlived every node may get no check-backs for minutes.
    pub fn reopens_telemetry(self) -> bool {
        !matches!(self, Go | Rust)
    }

    /// Otherwise its gRPC library refuses a reply of over 4 MiB.
    pub fn receives_the_largest_body(self) -> bool {
        !matches!(self, Node | Rust)
    }

    /// Otherwise delivery times are whole seconds.
    pub fn delays_to_the_millisecond(self) -> bool {
        !matches!(self, Python | Rust)
    }
}
