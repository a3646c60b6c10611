CREATE TABLE IF NOT EXISTS gimbal_outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    topic TEXT NOT NULL,
    message_group TEXT,
    tag TEXT,
    message_keys TEXT,
    properties TEXT,
    deliver_at_ms INTEGER CHECK (typeof(deliver_at_ms) IN ('integer', 'null')),
    message_id TEXT NOT NULL DEFAULT (hex(randomblob(16))),
    created_ms INTEGER NOT NULL DEFAULT (CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)),
    sent_ms INTEGER,
    due_ms INTEGER NOT NULL DEFAULT 0,
    claim TEXT,
    attempts INTEGER NOT NULL DEFAULT 0,
    set_aside INTEGER NOT NULL DEFAULT 0,
    last_error TEXT,
    body BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS gimbal_outbox_sent ON gimbal_outbox (sent_ms, id);

CREATE TABLE IF NOT EXISTS gimbal_inbox (
    consumer TEXT NOT NULL,
    message_id TEXT NOT NULL,
    created_ms INTEGER NOT NULL DEFAULT (CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)),
    topics TEXT,
    PRIMARY KEY (consumer, message_id)
);
CREATE INDEX IF NOT EXISTS gimbal_inbox_age ON gimbal_inbox (consumer, created_ms);

CREATE TABLE IF NOT EXISTS gimbal_decisions (
    message_id TEXT NOT NULL,
    transaction_id TEXT NOT NULL,
    is_commit INTEGER NOT NULL,
    created_ms INTEGER NOT NULL DEFAULT (CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)),
    PRIMARY KEY (message_id, transaction_id)
);
CREATE INDEX IF NOT EXISTS gimbal_decisions_age ON gimbal_decisions (created_ms);
