-- A cluster's revision rises with every write of its facts, in the same transaction.
CREATE TABLE clusters (
    name     TEXT PRIMARY KEY,
    revision BIGINT NOT NULL
);

-- Each block is one batch of facts: JSON, compressed with zstd. Blocks never change.
CREATE TABLE blocks (
    digest   TEXT PRIMARY KEY, -- SHA-256 of the JSON, so that importing it again adds nothing
    cluster  TEXT NOT NULL REFERENCES clusters (name),
    revision BIGINT NOT NULL,
    starts   BIGINT NOT NULL, -- the period that it covers, in seconds since 1970
    ends     BIGINT NOT NULL,
    format   BIGINT NOT NULL,
    body     BLOB NOT NULL
);

-- A node stored under two cluster names would be billed twice.
CREATE TABLE nodes (
    uid   TEXT NOT NULL,
    block TEXT NOT NULL REFERENCES blocks (digest),
    PRIMARY KEY (uid, block)
);

-- What people decided, as JSON.
CREATE TABLE settings (
    name     TEXT PRIMARY KEY,
    revision BIGINT NOT NULL,
    value    TEXT NOT NULL
);

INSERT INTO settings (name, revision, value) VALUES ('prices', 0, '{}');
