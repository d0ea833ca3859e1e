-- One row. `commits` changes so that a commit with nothing else in it still has a page to sync.
CREATE TABLE meta (
    commits       INTEGER NOT NULL,
    uptime        INTEGER NOT NULL,
    heads_through INTEGER NOT NULL, -- runs.head is right for every journal row up to this one
    swept_at      INTEGER
) STRICT;
INSERT INTO meta VALUES (0, 0, 0, NULL);

CREATE TABLE code (
    hash      TEXT PRIMARY KEY,
    manifest  TEXT NOT NULL,
    script    TEXT NOT NULL,
    libraries TEXT NOT NULL -- JSON
) STRICT;

CREATE TABLE flows (
    number INTEGER PRIMARY KEY,
    record TEXT NOT NULL -- JSON
) STRICT;

CREATE TABLE installs (
    number    INTEGER PRIMARY KEY,
    flow      INTEGER NOT NULL,
    version   INTEGER NOT NULL,
    code_hash TEXT NOT NULL,
    binding   TEXT NOT NULL, -- JSON
    card_id   TEXT NOT NULL,
    state     TEXT NOT NULL  -- JSON
) STRICT;
CREATE INDEX installs_by_version ON installs (flow, version);

CREATE TABLE cards (
    number INTEGER PRIMARY KEY,
    id     TEXT NOT NULL UNIQUE,
    record TEXT NOT NULL -- JSON
) STRICT;

CREATE TABLE runs (
    number      INTEGER PRIMARY KEY,
    tag         INTEGER NOT NULL,
    flow        INTEGER NOT NULL,
    install     INTEGER NOT NULL,
    -- 0 succeeded, 1 failed, 2 cancelled, 3 queued, 4 running, 5 waiting, 6 needs_reconcile,
  -- 7 needs_approval
    state       INTEGER NOT NULL,
    admitted_at INTEGER NOT NULL,
    head        INTEGER NOT NULL, -- its last journal row
    paused      INTEGER NOT NULL,
    deadline    INTEGER NOT NULL, -- milliseconds left if paused, else an uptime
    wake_at     INTEGER,
    ended_at    INTEGER,
    end         BLOB              -- postcard
) STRICT;
CREATE INDEX runs_by_flow ON runs (flow);
CREATE INDEX runs_by_state ON runs (state) WHERE state > 0;

-- Append-only and without an index, so that a commit touches few pages however many runs it holds.
-- Each row points back to its run's row before.
CREATE TABLE journal (
    id       INTEGER PRIMARY KEY,
    run      INTEGER NOT NULL,
    back     INTEGER NOT NULL, -- 0 in a run's first row
    uptime   INTEGER NOT NULL,
    checksum INTEGER NOT NULL,
    entries  BLOB NOT NULL     -- postcard, one after another
) STRICT;

CREATE TABLE receipts (
    flow INTEGER NOT NULL,
    key  TEXT NOT NULL,
    run  INTEGER NOT NULL,
    tag  INTEGER NOT NULL,
    at   INTEGER NOT NULL,
    PRIMARY KEY (flow, key)
) STRICT, WITHOUT ROWID;

CREATE TABLE kv (
    flow       INTEGER NOT NULL,
    epoch      INTEGER NOT NULL,
    key        TEXT NOT NULL,
    expires_at INTEGER,
    value      TEXT NOT NULL,
    UNIQUE (flow, epoch, key)
) STRICT;
CREATE INDEX kv_by_expiry ON kv (expires_at) WHERE expires_at IS NOT NULL;

-- Only those that an unfinished run may wait for.
CREATE TABLE events (
    number   INTEGER PRIMARY KEY,
    last_run INTEGER NOT NULL,
    module   TEXT NOT NULL,
    name     TEXT NOT NULL,
    record   TEXT NOT NULL -- JSON
) STRICT;
CREATE INDEX events_by_name ON events (module, name);
CREATE INDEX events_by_run ON events (last_run);

CREATE TABLE waits (
    run      INTEGER NOT NULL,
    position INTEGER NOT NULL,
    module   TEXT NOT NULL,
    name     TEXT NOT NULL,
    anchor   TEXT NOT NULL,
    filter   TEXT NOT NULL, -- JSON
    PRIMARY KEY (run, position)
) STRICT, WITHOUT ROWID;
CREATE INDEX waits_by_anchor ON waits (module, name, anchor);

CREATE TABLE outbox (
    number  INTEGER PRIMARY KEY AUTOINCREMENT,
    at      INTEGER NOT NULL,
    kind    INTEGER NOT NULL, -- 0 card, 1 failed, 2 disabled, 3 notice, 4 wake
    agent   TEXT NOT NULL,
    card_id TEXT,
    record  TEXT NOT NULL     -- JSON
) STRICT;
CREATE INDEX outbox_by_kind ON outbox (kind, agent);

CREATE TABLE channels (
    name    TEXT PRIMARY KEY,
    through INTEGER NOT NULL
) STRICT;

-- Unread items only.
CREATE TABLE inbox (
    number      INTEGER PRIMARY KEY AUTOINCREMENT,
    agent       TEXT NOT NULL,
    flow_id     TEXT NOT NULL,
    replace_key TEXT,
    record      TEXT NOT NULL -- JSON
) STRICT;
CREATE INDEX inbox_by_agent ON inbox (agent);
CREATE UNIQUE INDEX inbox_by_key ON inbox (agent, flow_id, replace_key)
    WHERE replace_key IS NOT NULL;

CREATE TABLE statuses (
    agent   TEXT NOT NULL,
    flow_id TEXT NOT NULL,
    text    TEXT NOT NULL,
    at      INTEGER NOT NULL,
    PRIMARY KEY (agent, flow_id)
) STRICT;

CREATE TABLE requests (
    id     TEXT PRIMARY KEY,
    at     INTEGER NOT NULL, -- an uptime
    answer TEXT NOT NULL, -- JSON
    run    INTEGER -- that its caller waits for
) STRICT;
CREATE INDEX requests_by_age ON requests (at);
