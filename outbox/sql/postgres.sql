CREATE TABLE IF NOT EXISTS gimbal_outbox (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    topic text NOT NULL,
    body bytea NOT NULL,
    message_group text,
    tag text,
    message_keys text,
    properties text,
    deliver_at_ms bigint,
    message_id text NOT NULL DEFAULT gen_random_uuid()::text,
    created_ms bigint NOT NULL DEFAULT (date_part('epoch', statement_timestamp()) * 1000)::bigint,
    sent_ms bigint,
    due_ms bigint NOT NULL DEFAULT 0,
    claim text,
    attempts integer NOT NULL DEFAULT 0,
    set_aside smallint NOT NULL DEFAULT 0,
    last_error text
);
CREATE INDEX IF NOT EXISTS gimbal_outbox_unsent ON gimbal_outbox (id) WHERE sent_ms IS NULL;
CREATE INDEX IF NOT EXISTS gimbal_outbox_sent ON gimbal_outbox (sent_ms) WHERE sent_ms IS NOT NULL;

CREATE TABLE IF NOT EXISTS gimbal_inbox (
    consumer text NOT NULL,
    message_id text NOT NULL,
    created_ms bigint NOT NULL DEFAULT (date_part('epoch', statement_timestamp()) * 1000)::bigint,
    topics text,
    PRIMARY KEY (consumer, message_id)
);
CREATE INDEX IF NOT EXISTS gimbal_inbox_age ON gimbal_inbox (consumer, created_ms);

CREATE TABLE IF NOT EXISTS gimbal_decisions (
    message_id text NOT NULL,
    transaction_id text NOT NULL,
    is_commit smallint NOT NULL,
    created_ms bigint NOT NULL DEFAULT (date_part('epoch', statement_timestamp()) * 1000)::bigint,
    PRIMARY KEY (message_id, transaction_id)
);
CREATE INDEX IF NOT EXISTS gimbal_decisions_age ON gimbal_decisions (created_ms);
