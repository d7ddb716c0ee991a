-- What one source measured of one node in one day. `node` is empty for a cluster's inference servers.
CREATE TABLE rollups (
    cluster  TEXT NOT NULL,
    day      BIGINT NOT NULL, -- since 1970, UTC
    node     TEXT NOT NULL,
    source   TEXT NOT NULL,
    grain    BIGINT NOT NULL, -- the most seconds that one of its stretches has
    revision BIGINT NOT NULL,
    format   BIGINT NOT NULL,
    body     BLOB NOT NULL,
    PRIMARY KEY (cluster, day, node, source)
);
CREATE INDEX rollups_by_revision ON rollups (cluster, revision);
CREATE INDEX rollups_by_grain ON rollups (cluster, grain, day);

CREATE TABLE rollup_states (
    cluster    TEXT PRIMARY KEY,
    revision   BIGINT NOT NULL, -- rises with every write of its rollups, in the same transaction
    erasures   BIGINT NOT NULL, -- rises when some are deleted, which a reader cannot follow by adding
    newest_day BIGINT NOT NULL -- from which their age is counted
);

CREATE INDEX usage_by_age ON usage (cluster, ends);
