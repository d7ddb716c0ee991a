-- These three tables are derived from `blocks`. They are in no backup, and emptying them loses nothing.

-- Where a cluster's history has got to: the list of its segments, and the facts that are in none yet.
CREATE TABLE heads (
    cluster    TEXT PRIMARY KEY,
    generation BIGINT NOT NULL, -- new with every write, so that of several servers one wins
    revision   BIGINT NOT NULL, -- of the last block that it has taken
    removals   BIGINT NOT NULL, -- it is void once the cluster's are more
    format     BIGINT NOT NULL, -- and so it is under other rules
    body       BLOB NOT NULL
);

CREATE TABLE segments (
    id      TEXT PRIMARY KEY, -- a hash of its facts
    cluster TEXT, -- set while that cluster's head lists it
    touched BIGINT NOT NULL -- when it was written, or last listed
);

-- A segment's nodes, its pods, and for some settings its summary and its sums, compressed with zstd.
CREATE TABLE segment_parts (
    segment TEXT NOT NULL,
    part    TEXT NOT NULL,
    written BIGINT NOT NULL,
    body    BLOB NOT NULL,
    PRIMARY KEY (segment, part)
);

-- The facts before this time have expired, or are about to.
ALTER TABLE clusters ADD COLUMN kept_since BIGINT NOT NULL DEFAULT 0;
