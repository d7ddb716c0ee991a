-- Who held and who used one node's devices in an unbroken period: JSON, compressed with zstd. It outlasts the samples.
CREATE TABLE traces (
    cluster TEXT NOT NULL,
    node    TEXT NOT NULL,
    source  TEXT NOT NULL,
    starts  BIGINT NOT NULL,
    ends    BIGINT NOT NULL,
    format  BIGINT NOT NULL,
    body    BLOB NOT NULL
);
CREATE INDEX traces_by_node ON traces (cluster, node, ends);
CREATE INDEX traces_by_age ON traces (cluster, ends);

CREATE TABLE findings (
    id   TEXT PRIMARY KEY,
    body TEXT NOT NULL -- JSON
);

-- Its one row changes with `findings`, in the same transaction.
CREATE TABLE inspections (
    revision BIGINT NOT NULL,
    time     BIGINT NOT NULL
);
INSERT INTO inspections (revision, time) VALUES (0, 0);

-- Webhook messages, written with the findings that they tell of, until they are delivered.
CREATE TABLE messages (
    number   INTEGER PRIMARY KEY,
    id       TEXT NOT NULL,
    target   TEXT NOT NULL, -- not the URL's path, which can be a secret
    body     TEXT NOT NULL,
    created  BIGINT NOT NULL,
    attempts BIGINT NOT NULL,
    due      BIGINT NOT NULL
);
CREATE INDEX messages_by_target ON messages (target, number);

INSERT INTO settings (name, revision, value) VALUES ('budgets', 0, '[]'), ('marks', 0, '[]');
