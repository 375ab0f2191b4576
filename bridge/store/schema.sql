-- Format 2. Times are microseconds since 1970 in UTC. A change here needs a new format number and a migration.

-- One row. A conversation that has nothing stored yet takes its epoch from it.
CREATE TABLE store (epoch TEXT NOT NULL) STRICT;
INSERT INTO store VALUES (hex(randomblob(8)));

CREATE TABLE conversations (
  id               TEXT PRIMARY KEY,
  epoch            TEXT NOT NULL,
  seq              INTEGER NOT NULL DEFAULT 0, -- of its latest frame
  first_seq        INTEGER NOT NULL DEFAULT 1, -- earlier frames are trimmed, unless they are owed
  generation       INTEGER NOT NULL DEFAULT 0, -- how often it has begun afresh at the agent
  first_generation INTEGER NOT NULL DEFAULT 0, -- earlier ones were deleted
  reset            INTEGER NOT NULL DEFAULT 0, -- its next use of the agent begins afresh
  created_at       INTEGER,                    -- NULL once deleted: only the columns above outlive that
  updated_at       INTEGER,
  turns            INTEGER NOT NULL DEFAULT 0,
  bytes            INTEGER NOT NULL DEFAULT 0, -- the sum of frames.bytes from first_seq on
  tokens_in INTEGER NOT NULL DEFAULT 0, tokens_out INTEGER NOT NULL DEFAULT 0,
  cache_read INTEGER NOT NULL DEFAULT 0, cache_creation INTEGER NOT NULL DEFAULT 0, cost_usd REAL NOT NULL DEFAULT 0,
  owner            TEXT,
  title            TEXT,
  first_input      TEXT                        -- stands in for a title
) STRICT;
CREATE INDEX latest ON conversations (updated_at, id) WHERE updated_at NOT NULL;
CREATE INDEX latest_owned ON conversations (owner, updated_at, id) WHERE owner NOT NULL;
CREATE INDEX largest ON conversations (bytes) WHERE bytes > 0;

-- Who has spoken where. updated_at is the conversation's.
CREATE TABLE speakers (
  conversation TEXT NOT NULL, subject TEXT NOT NULL, updated_at INTEGER NOT NULL, PRIMARY KEY (conversation, subject)
) STRICT, WITHOUT ROWID;
CREATE INDEX latest_spoken ON speakers (subject, updated_at, conversation);

-- Turns and messages.
CREATE TABLE entries (
  conversation TEXT NOT NULL,
  type         TEXT NOT NULL,    -- turn or message
  id           TEXT NOT NULL,
  seq          INTEGER NOT NULL, -- of its first frame; 0 while it waits
  last_seq     INTEGER NOT NULL, -- of its result or message frame; 0 until it ends
  at           INTEGER NOT NULL,
  owed         INTEGER NOT NULL, -- 1 until a client shows that it has that frame; 2 once a full-stream socket began past it
  undecided    INTEGER NOT NULL, -- a message that may yet go to the fallback
  history      TEXT NOT NULL,    -- a message's way into the agent's history: due, waiting, written, or '' for none
  key          TEXT NOT NULL,    -- a message's key for /verbatim, or a digest of a turn's input
  subject TEXT NOT NULL, status TEXT NOT NULL, cause TEXT NOT NULL, model TEXT NOT NULL, steps INTEGER NOT NULL,
  tokens_in INTEGER NOT NULL, tokens_out INTEGER NOT NULL,
  cache_read INTEGER NOT NULL, cache_creation INTEGER NOT NULL, cost_usd REAL NOT NULL,
  truncated    INTEGER NOT NULL, -- text is only the start of the input
  parts        TEXT NOT NULL,    -- JSON, or ''
  text         TEXT NOT NULL,
  reply        TEXT NOT NULL
) STRICT;
CREATE INDEX in_order ON entries (conversation, seq);
CREATE INDEX by_age ON entries (at) WHERE last_seq > 0 AND NOT owed;
CREATE UNIQUE INDEX turn_ids ON entries (conversation, id) WHERE type = 'turn';
CREATE INDEX unfinished ON entries (conversation) WHERE last_seq = 0;
CREATE INDEX owed ON entries (conversation, last_seq, type) WHERE owed;
CREATE INDEX undecided ON entries (conversation, seq) WHERE undecided;
CREATE INDEX unwritten ON entries (conversation, seq, history) WHERE history IN ('due', 'waiting');
CREATE INDEX pending ON entries (at) WHERE owed OR history IN ('due', 'waiting');

-- The transcripts, in chunks. A result or a message ends its chunk.
CREATE TABLE frames (
  conversation TEXT NOT NULL,
  seq          INTEGER NOT NULL,
  last_seq     INTEGER NOT NULL,
  size         INTEGER NOT NULL, -- as a socket gets them
  bytes        INTEGER NOT NULL, -- on disk, with the entry that was written with them
  crc          INTEGER NOT NULL, -- CRC-32 of data
  data         BLOB NOT NULL     -- an S2 block of JSON lines, which lack their seq
) STRICT;
CREATE UNIQUE INDEX by_seq ON frames (conversation, last_seq);

-- Changes that are committed, and have yet to be copied into the other tables. See triggers.sql.
CREATE TABLE journal (
  now, conversation, epoch, head, generation, reset, first_input, event_id, event, chunk_seq, size, bytes, crc, data,
  type, id, seq, last_seq, at, owed, undecided, history, key, subject, status, cause, model, steps,
  tokens_in, tokens_out, cache_read, cache_creation, cost_usd, truncated, parts, text, reply
);

-- The ids of the last day's posted messages. Both digests are the first 16 bytes of a SHA-256.
CREATE TABLE posts (
  key BLOB PRIMARY KEY, -- of the conversation, a NUL and the id
  digest BLOB NOT NULL, -- of the text
  at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
CREATE INDEX posts_by_age ON posts (at);

CREATE TABLE schedules (
  conversation TEXT NOT NULL, id TEXT NOT NULL, subject TEXT NOT NULL,
  next       TEXT NOT NULL,    -- RFC 3339, in its zone
  due_at     INTEGER NOT NULL, -- when the timer looks at it; 0 for a prompt whose time has come
  planned_at INTEGER NOT NULL, -- when next was worked out
  started    INTEGER NOT NULL, -- its prompt has gone to the agent
  removed    INTEGER NOT NULL, -- while its prompt ran
  timezone TEXT NOT NULL, cron TEXT NOT NULL, text TEXT NOT NULL, prompt TEXT NOT NULL,
  PRIMARY KEY (conversation, id)
) STRICT;
CREATE INDEX soonest ON schedules (due_at, conversation);
CREATE INDEX recurring ON schedules (planned_at) WHERE cron != '';
CREATE INDEX recurring_prompts ON schedules (id) WHERE cron != '' AND prompt != '';
CREATE INDEX schedules_of ON schedules (subject);

-- How far each of the agent's cron jobs has been followed, as JSON.
CREATE TABLE cron_jobs (job TEXT PRIMARY KEY, bookmark TEXT NOT NULL) STRICT;

CREATE TABLE usage (
  subject TEXT NOT NULL, day TEXT NOT NULL, model TEXT NOT NULL, turns INTEGER NOT NULL,
  tokens_in INTEGER NOT NULL, tokens_out INTEGER NOT NULL,
  cache_read INTEGER NOT NULL, cache_creation INTEGER NOT NULL, cost_usd REAL NOT NULL,
  PRIMARY KEY (subject, day, model)
) STRICT, WITHOUT ROWID;
CREATE INDEX usage_by_day ON usage (day);

CREATE TABLE subjects (subject TEXT PRIMARY KEY, monthly_usd REAL, revoked_at INTEGER) STRICT;

-- Events that TTY_EVENTS_URL has yet to take.
CREATE TABLE events (id TEXT PRIMARY KEY, at INTEGER NOT NULL, due_at INTEGER NOT NULL, body TEXT NOT NULL) STRICT;
CREATE INDEX next_events ON events (due_at);

PRAGMA user_version = 2;
