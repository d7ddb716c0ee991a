-- Explained in ../sqlite/0007_segments.sql.
CREATE TABLE heads (
    cluster    TEXT COLLATE "C" PRIMARY KEY,
    generation BIGINT NOT NULL,
    revision   BIGINT NOT NULL,
    removals   BIGINT NOT NULL,
    format     BIGINT NOT NULL,
    body       BYTEA NOT NULL
);

CREATE TABLE segments (
    id      TEXT COLLATE "C" PRIMARY KEY,
    cluster TEXT COLLATE "C",
    touched BIGINT NOT NULL
);

CREATE TABLE segment_parts (
    segment TEXT COLLATE "C" NOT NULL,
    part    TEXT COLLATE "C" NOT NULL,
    written BIGINT NOT NULL,
    body    BYTEA NOT NULL,
    PRIMARY KEY (segment, part)
);

ALTER TABLE clusters ADD COLUMN kept_since BIGINT NOT NULL DEFAULT 0;
