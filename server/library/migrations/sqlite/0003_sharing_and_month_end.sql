-- Secrets are kept as their SHA-256 only.
CREATE TABLE sessions (
    hash      TEXT PRIMARY KEY,
    principal TEXT NOT NULL, -- JSON: a token's hash, or a person with their groups
    expires   BIGINT NOT NULL
);

CREATE TABLE links (
    hash       TEXT PRIMARY KEY,
    title      TEXT NOT NULL,
    subject    TEXT NOT NULL, -- JSON
    created    BIGINT NOT NULL,
    created_by TEXT NOT NULL,
    expires    BIGINT,
    page       BLOB -- a frozen link's HTML, compressed with zstd
);

CREATE TABLE saved_reports (
    id       TEXT PRIMARY KEY, -- follows from its owner and name
    owner    TEXT NOT NULL,
    saved_by TEXT NOT NULL,
    name     TEXT NOT NULL,
    query    TEXT NOT NULL
);

-- Written in the transaction of the change itself, and never altered.
CREATE TABLE changes (
    number INTEGER PRIMARY KEY,
    time   BIGINT NOT NULL,
    who    TEXT NOT NULL,
    what   TEXT NOT NULL
);

-- Bills and closed months: JSON, compressed with zstd. Their revisions are in `settings`.
CREATE TABLE papers (
    kind   TEXT NOT NULL REFERENCES settings (name),
    name   TEXT NOT NULL,
    format BIGINT NOT NULL,
    body   BLOB NOT NULL,
    PRIMARY KEY (kind, name)
);

INSERT INTO settings (name, revision, value) VALUES ('rules', 0, '[]'), ('bills', 0, ''), ('months', 0, '');
