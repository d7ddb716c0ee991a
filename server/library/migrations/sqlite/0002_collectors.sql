CREATE TABLE tokens (
    hash    TEXT PRIMARY KEY, -- SHA-256
    name    TEXT NOT NULL,
    role    TEXT NOT NULL, -- JSON
    created BIGINT NOT NULL
);

-- In the tables below, `node` is empty for a cluster's watch.
CREATE TABLE collectors (
    cluster TEXT NOT NULL,
    node    TEXT NOT NULL,
    seen    BIGINT NOT NULL, -- by the server's clock
    made    BIGINT NOT NULL, -- the time of the delivery that gave the status
    status  TEXT NOT NULL,
    refused BIGINT,
    refusal TEXT,
    PRIMARY KEY (cluster, node)
);

-- Each row is an unbroken run of deliveries that have been stored, and the period that they cover.
CREATE TABLE receipts (
    cluster     TEXT NOT NULL,
    node        TEXT NOT NULL,
    epoch       BIGINT NOT NULL,
    first       BIGINT NOT NULL,
    last        BIGINT NOT NULL,
    starts      BIGINT NOT NULL,
    ends        BIGINT NOT NULL,
    last_digest TEXT NOT NULL,
    PRIMARY KEY (cluster, node, epoch, first)
);

-- What collectors declared that they would never deliver.
CREATE TABLE gaps (
    cluster TEXT NOT NULL,
    node    TEXT NOT NULL,
    cause   TEXT NOT NULL,
    starts  BIGINT NOT NULL,
    ends    BIGINT NOT NULL,
    PRIMARY KEY (cluster, node, cause, starts)
);

-- Nodes' deliveries as they came, until they are packed into `usage`.
CREATE TABLE inbox (
    cluster  TEXT NOT NULL,
    node     TEXT NOT NULL,
    received BIGINT NOT NULL,
    epoch    BIGINT NOT NULL,
    sequence BIGINT NOT NULL,
    body     BLOB NOT NULL,
    PRIMARY KEY (cluster, node, received, epoch, sequence)
);

-- One node's samples for an unbroken period, in compressed columns.
CREATE TABLE usage (
    cluster TEXT NOT NULL,
    node    TEXT NOT NULL,
    source  TEXT NOT NULL,
    starts  BIGINT NOT NULL,
    ends    BIGINT NOT NULL,
    format  BIGINT NOT NULL,
    body    BLOB NOT NULL
);
CREATE INDEX usage_by_node ON usage (cluster, node, ends);
