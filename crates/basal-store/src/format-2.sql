-- One row, which tells whether the database and its log are the ones that were last used together.
CREATE TABLE identity (
    file         BLOB,             -- the id of the file that this database was last opened in
    is_copy      INTEGER NOT NULL, -- that id has changed, and the operator has not said why
    log_number   INTEGER NOT NULL, -- counts the logs: each checkpoint ends one
    log_tag      INTEGER NOT NULL, -- random; also in the database's header, as `application_id`
    previous_tag INTEGER NOT NULL  -- of the log before
) STRICT;
INSERT INTO identity VALUES (NULL, 0, 0, 0, 0);

-- When the event arrived, in Unix milliseconds.
ALTER TABLE events ADD COLUMN at INTEGER NOT NULL DEFAULT 0;
