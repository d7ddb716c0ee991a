-- Every token and link that was revoked. A restore keeps these rows, and revokes them again.
CREATE TABLE revocations (
    kind TEXT NOT NULL, -- 'token' or 'link'
    id   TEXT NOT NULL, -- the first 12 characters of its hash
    PRIMARY KEY (kind, id)
);

-- Earlier releases kept only a line in the change log: "Revoked the token ID (NAME)". A backup is
-- migrated before it is restored, so this also covers old backups.
INSERT INTO revocations (kind, id)
SELECT 'token', SUBSTR(what, 19, 12) FROM changes WHERE SUBSTR(what, 1, 18) = 'Revoked the token '
UNION
SELECT 'link', SUBSTR(what, 18, 12) FROM changes WHERE SUBSTR(what, 1, 17) = 'Revoked the link ';
