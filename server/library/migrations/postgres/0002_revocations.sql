-- Explained in ../sqlite/0006_revocations.sql.
CREATE TABLE revocations (
    kind TEXT COLLATE "C" NOT NULL,
    id   TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (kind, id)
);

INSERT INTO revocations (kind, id)
SELECT 'token', SUBSTR(what, 19, 12) FROM changes WHERE SUBSTR(what, 1, 18) = 'Revoked the token '
UNION
SELECT 'link', SUBSTR(what, 18, 12) FROM changes WHERE SUBSTR(what, 1, 17) = 'Revoked the link ';
