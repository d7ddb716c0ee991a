CREATE TABLE clusters (
    name     TEXT PRIMARY KEY,
    revision BIGINT NOT NULL, -- rises with every write of its facts, in the same transaction
    removals BIGINT NOT NULL DEFAULT 0 -- rises when facts are taken back, which a reader cannot follow by adding
);

-- Each block is one batch of facts: JSON, compressed with zstd. Blocks never change, but small ones are merged.
CREATE TABLE blocks (
    digest      TEXT PRIMARY KEY, -- SHA-256 of the JSON, so that importing it again adds nothing
    cluster     TEXT NOT NULL REFERENCES clusters (name),
    revision    BIGINT NOT NULL,
    source      TEXT NOT NULL,
    starts      BIGINT NOT NULL, -- the period that it covers, in seconds since 1970
    ends        BIGINT NOT NULL,
    loose_since BIGINT, -- when a collector delivered it, until it is merged
    format      BIGINT NOT NULL,
    body        BLOB NOT NULL
);
CREATE INDEX blocks_by_revision ON blocks (cluster, revision);
CREATE INDEX loose_blocks ON blocks (cluster, loose_since) WHERE loose_since IS NOT NULL;

-- A node stored under two cluster names would be billed twice.
CREATE TABLE nodes (
    identity TEXT NOT NULL, -- its UID, or its provider's id or name with its creation
    block    TEXT NOT NULL REFERENCES blocks (digest),
    PRIMARY KEY (identity, block)
);
CREATE INDEX nodes_by_block ON nodes (block);

-- What people decided, as JSON.
CREATE TABLE settings (
    name     TEXT PRIMARY KEY,
    revision BIGINT NOT NULL,
    value    TEXT NOT NULL
);

INSERT INTO settings (name, revision, value) VALUES ('prices', 0, '{}');
