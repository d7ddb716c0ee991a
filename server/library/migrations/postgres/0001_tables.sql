-- The tables of ../sqlite, where each is explained. Names sort by their bytes, as they do there.

CREATE TABLE clusters (
    name     TEXT COLLATE "C" PRIMARY KEY,
    revision BIGINT NOT NULL,
    removals BIGINT NOT NULL DEFAULT 0
);

CREATE TABLE blocks (
    digest      TEXT COLLATE "C" NOT NULL,
    cluster     TEXT COLLATE "C" NOT NULL REFERENCES clusters (name),
    revision    BIGINT NOT NULL,
    source      TEXT COLLATE "C" NOT NULL,
    starts      BIGINT NOT NULL,
    ends        BIGINT NOT NULL,
    loose_since BIGINT,
    format      BIGINT NOT NULL,
    body        BYTEA NOT NULL,
    PRIMARY KEY (cluster, digest)
);
CREATE INDEX blocks_by_digest ON blocks (digest);
CREATE INDEX blocks_by_revision ON blocks (cluster, revision);
CREATE INDEX loose_blocks ON blocks (cluster, loose_since) WHERE loose_since IS NOT NULL;

CREATE TABLE nodes (
    identity TEXT COLLATE "C" NOT NULL,
    block    TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (identity, block)
);
CREATE INDEX nodes_by_block ON nodes (block);

CREATE TABLE settings (
    name     TEXT COLLATE "C" PRIMARY KEY,
    revision BIGINT NOT NULL,
    value    TEXT NOT NULL
);

INSERT INTO settings (name, revision, value) VALUES ('prices', 0, '{}');

CREATE TABLE tokens (
    hash    TEXT COLLATE "C" PRIMARY KEY,
    name    TEXT COLLATE "C" NOT NULL,
    role    TEXT NOT NULL,
    created BIGINT NOT NULL
);

CREATE TABLE collectors (
    cluster TEXT COLLATE "C" NOT NULL,
    node    TEXT COLLATE "C" NOT NULL,
    seen    BIGINT NOT NULL,
    made    BIGINT NOT NULL,
    status  TEXT NOT NULL,
    refused BIGINT,
    refusal TEXT,
    PRIMARY KEY (cluster, node)
);

CREATE TABLE receipts (
    cluster     TEXT COLLATE "C" NOT NULL,
    node        TEXT COLLATE "C" NOT NULL,
    epoch       BIGINT NOT NULL,
    first       BIGINT NOT NULL,
    last        BIGINT NOT NULL,
    starts      BIGINT NOT NULL,
    ends        BIGINT NOT NULL,
    last_digest TEXT NOT NULL,
    PRIMARY KEY (cluster, node, epoch, first)
);

CREATE TABLE gaps (
    cluster TEXT COLLATE "C" NOT NULL,
    node    TEXT COLLATE "C" NOT NULL,
    cause   TEXT COLLATE "C" NOT NULL,
    starts  BIGINT NOT NULL,
    ends    BIGINT NOT NULL,
    PRIMARY KEY (cluster, node, cause, starts)
);

CREATE TABLE inbox (
    cluster  TEXT COLLATE "C" NOT NULL,
    node     TEXT COLLATE "C" NOT NULL,
    received BIGINT NOT NULL,
    epoch    BIGINT NOT NULL,
    sequence BIGINT NOT NULL,
    body     BYTEA NOT NULL,
    PRIMARY KEY (cluster, node, received, epoch, sequence)
);

CREATE TABLE usage (
    cluster TEXT COLLATE "C" NOT NULL,
    node    TEXT COLLATE "C" NOT NULL,
    source  TEXT COLLATE "C" NOT NULL,
    starts  BIGINT NOT NULL,
    ends    BIGINT NOT NULL,
    format  BIGINT NOT NULL,
    body    BYTEA NOT NULL
) PARTITION BY RANGE (ends);
CREATE INDEX usage_by_node ON usage (cluster, node, ends);

CREATE TABLE sessions (
    hash      TEXT COLLATE "C" PRIMARY KEY,
    principal TEXT NOT NULL,
    expires   BIGINT NOT NULL
);

CREATE TABLE links (
    hash       TEXT COLLATE "C" PRIMARY KEY,
    title      TEXT COLLATE "C" NOT NULL,
    subject    TEXT NOT NULL,
    created    BIGINT NOT NULL,
    created_by TEXT NOT NULL,
    expires    BIGINT,
    page       BYTEA
);

CREATE TABLE saved_reports (
    id       TEXT COLLATE "C" PRIMARY KEY,
    owner    TEXT NOT NULL,
    saved_by TEXT NOT NULL,
    name     TEXT COLLATE "C" NOT NULL,
    query    TEXT NOT NULL
);

CREATE TABLE changes (
    number BIGINT PRIMARY KEY,
    time   BIGINT NOT NULL,
    who    TEXT NOT NULL,
    what   TEXT NOT NULL
);

CREATE TABLE papers (
    kind   TEXT COLLATE "C" NOT NULL REFERENCES settings (name),
    name   TEXT COLLATE "C" NOT NULL,
    format BIGINT NOT NULL,
    body   BYTEA NOT NULL,
    PRIMARY KEY (kind, name)
);

INSERT INTO settings (name, revision, value) VALUES ('rules', 0, '[]'), ('bills', 0, ''), ('months', 0, '');

CREATE TABLE rollups (
    cluster  TEXT COLLATE "C" NOT NULL,
    day      BIGINT NOT NULL,
    node     TEXT COLLATE "C" NOT NULL,
    source   TEXT COLLATE "C" NOT NULL,
    grain    BIGINT NOT NULL,
    revision BIGINT NOT NULL,
    format   BIGINT NOT NULL,
    body     BYTEA NOT NULL,
    PRIMARY KEY (cluster, day, node, source)
) PARTITION BY RANGE (day);
CREATE INDEX rollups_by_revision ON rollups (cluster, revision);
CREATE INDEX rollups_by_grain ON rollups (cluster, grain, day);

CREATE TABLE rollup_states (
    cluster    TEXT COLLATE "C" PRIMARY KEY,
    revision   BIGINT NOT NULL,
    erasures   BIGINT NOT NULL,
    newest_day BIGINT NOT NULL
);

CREATE INDEX usage_by_age ON usage (cluster, ends);

CREATE TABLE traces (
    cluster TEXT COLLATE "C" NOT NULL,
    node    TEXT COLLATE "C" NOT NULL,
    source  TEXT COLLATE "C" NOT NULL,
    starts  BIGINT NOT NULL,
    ends    BIGINT NOT NULL,
    format  BIGINT NOT NULL,
    body    BYTEA NOT NULL
) PARTITION BY RANGE (ends);
CREATE INDEX traces_by_node ON traces (cluster, node, ends);
CREATE INDEX traces_by_age ON traces (cluster, ends);

CREATE TABLE findings (
    id   TEXT COLLATE "C" PRIMARY KEY,
    body TEXT NOT NULL
);

CREATE TABLE inspections (
    revision BIGINT NOT NULL,
    time     BIGINT NOT NULL
);
INSERT INTO inspections (revision, time) VALUES (0, 0);

CREATE TABLE messages (
    number   BIGINT PRIMARY KEY,
    id       TEXT COLLATE "C" NOT NULL,
    target   TEXT COLLATE "C" NOT NULL,
    body     TEXT NOT NULL,
    created  BIGINT NOT NULL,
    attempts BIGINT NOT NULL,
    due      BIGINT NOT NULL
);
CREATE INDEX messages_by_target ON messages (target, number);

INSERT INTO settings (name, revision, value) VALUES ('budgets', 0, '[]'), ('marks', 0, '[]');

-- Samples, traces and rollups have a partition for each 28 days. Attaching, unlike creating in place, waits for no reader.
CREATE FUNCTION make_partitions(moment BIGINT) RETURNS VOID LANGUAGE plpgsql AS $$
DECLARE
    first_day BIGINT := moment / 86400 / 28 * 28;
    parent TEXT;
    unit BIGINT;
    part TEXT;
BEGIN
    FOR parent, unit IN VALUES ('usage', 86400), ('traces', 86400), ('rollups', 1) LOOP
        part := parent || '_' || to_char(DATE '1970-01-01' + first_day::INTEGER, 'YYYYMMDD');
        IF to_regclass(part) IS NULL THEN
            EXECUTE format('CREATE TABLE %I (LIKE %I)', part, parent);
            EXECUTE format('ALTER TABLE %I ATTACH PARTITION %I FOR VALUES FROM (%s) TO (%s)',
                parent, part, first_day * unit, (first_day + 28) * unit);
        END IF;
    END LOOP;
END
$$;
