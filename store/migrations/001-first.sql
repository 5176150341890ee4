-- Which store this is, and which run of its server may write to it.
CREATE TABLE store (id TEXT NOT NULL, epoch BIGINT NOT NULL, restored BIGINT);

-- A conductor's side. Records are JSON; the other columns exist to find them.
CREATE TABLE jobs (
    ticket TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    id TEXT NOT NULL,
    submitted BIGINT NOT NULL,
    ended BOOLEAN NOT NULL,
    settled BOOLEAN NOT NULL,
    revision BIGINT NOT NULL,
    record TEXT NOT NULL,
    state TEXT NOT NULL,
    changed BIGINT NOT NULL,
    UNIQUE (owner, id)
);
CREATE INDEX jobs_by_age ON jobs (owner, submitted);
CREATE INDEX jobs_unsettled ON jobs (owner, submitted) WHERE NOT settled;
CREATE INDEX jobs_by_ending ON jobs (owner, state, submitted) WHERE ended;
CREATE INDEX jobs_by_change ON jobs (owner, changed);

-- A job's name and each of its labels. `ending` is its final state, or empty until it has one.
CREATE TABLE tags (
    owner TEXT NOT NULL,
    tag TEXT NOT NULL,
    submitted BIGINT NOT NULL,
    ending TEXT NOT NULL,
    PRIMARY KEY (owner, tag, submitted)
);
CREATE INDEX tags_by_ending ON tags (owner, tag, ending, submitted);

-- The jobs that do the work of another: a workflow's steps and an array's allocations.
CREATE TABLE children (
    ticket TEXT PRIMARY KEY,
    root TEXT NOT NULL,
    settled BOOLEAN NOT NULL,
    revision BIGINT NOT NULL,
    record TEXT NOT NULL
);
CREATE INDEX children_by_root ON children (root);
CREATE INDEX children_unsettled ON children (ticket) WHERE NOT settled;

CREATE TABLE envelopes (
    ticket TEXT NOT NULL,
    revision BIGINT NOT NULL,
    envelope TEXT NOT NULL,
    PRIMARY KEY (ticket, revision)
);

CREATE TABLE output (
    ticket TEXT NOT NULL,
    position BIGINT NOT NULL,
    attempt BIGINT NOT NULL,
    rank BIGINT NOT NULL,
    is_stderr BOOLEAN NOT NULL,
    data BLOB NOT NULL,
    step TEXT,
    PRIMARY KEY (ticket, position)
);

-- A site's side.
CREATE TABLE parts (
    placement TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    job TEXT NOT NULL,
    revision BIGINT NOT NULL,
    step TEXT NOT NULL DEFAULT '',
    subjob TEXT NOT NULL,
    attempt BIGINT NOT NULL,
    used BOOLEAN NOT NULL,
    settled BOOLEAN NOT NULL,
    record TEXT NOT NULL
);
CREATE INDEX parts_by_job ON parts (owner, job, step, subjob, attempt);
CREATE INDEX parts_unsettled ON parts (placement) WHERE NOT settled;

CREATE TABLE part_envelopes (placement TEXT PRIMARY KEY, envelope TEXT NOT NULL);

-- Reports that a conductor has not acknowledged yet.
CREATE TABLE reports (
    conductor TEXT NOT NULL,
    sequence BIGINT NOT NULL,
    event TEXT NOT NULL,
    PRIMARY KEY (conductor, sequence)
);

-- Small records of either side, such as what is known of a peer.
CREATE TABLE notes (
    topic TEXT NOT NULL,
    name TEXT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (topic, name)
);

-- Arrays' tasks, in runs. A site keeps the positions that it was leased, from `start` to before
-- `beyond`; a conductor keeps those that failed, by their highest index.
CREATE TABLE used_tasks (
    owner TEXT NOT NULL,
    job TEXT NOT NULL,
    step TEXT NOT NULL,
    attempt BIGINT NOT NULL,
    start BIGINT NOT NULL,
    beyond BIGINT NOT NULL,
    PRIMARY KEY (owner, job, step, attempt, start)
);

CREATE TABLE failed_tasks (
    ticket TEXT NOT NULL,
    last BIGINT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (ticket, last)
);

-- What each part that ran has used, at either side.
CREATE TABLE usage (
    site TEXT NOT NULL,
    placement TEXT NOT NULL,
    owner TEXT NOT NULL,
    job TEXT NOT NULL,
    ended BIGINT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (site, placement)
);
CREATE INDEX usage_by_job ON usage (job);

-- Their sums over stretches of days. Times are in seconds; `held` is cores times `wall`.
CREATE TABLE usage_sums (
    stretch BIGINT NOT NULL,
    owner TEXT NOT NULL,
    project TEXT NOT NULL,
    site TEXT NOT NULL,
    attempts BIGINT NOT NULL,
    wall FLOAT NOT NULL,
    held FLOAT NOT NULL,
    cpu FLOAT NOT NULL,
    peak BIGINT NOT NULL,
    PRIMARY KEY (stretch, owner, project, site)
);

-- Mail. A letter that is sent or given up stays, with no `due`, so that it is not written again.
CREATE TABLE outbox (name TEXT PRIMARY KEY, due BIGINT, record TEXT NOT NULL);
CREATE INDEX outbox_due ON outbox (due) WHERE due IS NOT NULL;
