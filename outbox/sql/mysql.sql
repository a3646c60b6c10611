CREATE TABLE IF NOT EXISTS gimbal_outbox (
    id BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    topic TEXT NOT NULL,
    body LONGBLOB NOT NULL,
    message_group TEXT,
    tag TEXT,
    message_keys TEXT,
    properties MEDIUMTEXT,
    deliver_at_ms BIGINT,
    message_id VARCHAR(256) NOT NULL DEFAULT (UUID()),
    created_ms BIGINT NOT NULL DEFAULT (UNIX_TIMESTAMP(NOW(3)) * 1000),
    sent_ms BIGINT,
    due_ms BIGINT NOT NULL DEFAULT 0,
    claim CHAR(32),
    attempts INT NOT NULL DEFAULT 0,
    set_aside SMALLINT NOT NULL DEFAULT 0,
    last_error TEXT,
    body_bytes BIGINT AS (LENGTH(body)) STORED,
    KEY gimbal_outbox_sent (sent_ms, id)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_bin;

CREATE TABLE IF NOT EXISTS gimbal_inbox (
    consumer VARBINARY(256) NOT NULL,
    message_id VARBINARY(256) NOT NULL,
    created_ms BIGINT NOT NULL DEFAULT (UNIX_TIMESTAMP(NOW(3)) * 1000),
    topics MEDIUMBLOB,
    PRIMARY KEY (consumer, message_id),
    KEY gimbal_inbox_age (consumer, created_ms)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS gimbal_decisions (
    message_id VARBINARY(256) NOT NULL,
    transaction_id VARBINARY(256) NOT NULL,
    is_commit SMALLINT NOT NULL,
    created_ms BIGINT NOT NULL DEFAULT (UNIX_TIMESTAMP(NOW(3)) * 1000),
    PRIMARY KEY (message_id, transaction_id),
    KEY gimbal_decisions_age (created_ms)
) ENGINE = InnoDB;
