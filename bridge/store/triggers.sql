-- These are made at each start, in memory, so they are no part of the format.

-- What one Change does to the tables. That is a dozen pages, so a turn commits only a row of the journal,
-- which is one, and many rows at a time go through here later: always before anything is read.
CREATE TEMP VIEW changes AS SELECT * FROM journal;

CREATE TEMP TRIGGER apply INSTEAD OF INSERT ON changes BEGIN
  INSERT INTO conversations (id, epoch) SELECT new.conversation, new.epoch WHERE new.conversation != '' ON CONFLICT DO NOTHING;
  UPDATE conversations SET epoch = new.epoch, seq = new.head, generation = new.generation, reset = new.reset, bytes = bytes + new.bytes
    WHERE id = new.conversation;
  INSERT INTO frames SELECT new.conversation, new.chunk_seq, new.head, new.size, new.bytes, new.crc, new.data
    WHERE new.size > 0 ON CONFLICT DO NOTHING;

  INSERT INTO entries SELECT new.conversation, new.type, new.id, new.seq, new.last_seq, new.at, new.owed, new.undecided, new.history,
      new.key, new.subject, new.status, new.cause, new.model, new.steps, new.tokens_in, new.tokens_out, new.cache_read,
      new.cache_creation, new.cost_usd, new.truncated, new.parts, new.text, new.reply
    WHERE new.type != '' AND new.conversation != ''
    ON CONFLICT (conversation, id) WHERE type = 'turn' DO UPDATE SET
      (seq, last_seq, owed, status, cause, model, steps, tokens_in, tokens_out, cache_read, cache_creation, cost_usd, parts, reply) =
      (new.seq, new.last_seq, new.owed, new.status, new.cause, new.model, new.steps, new.tokens_in, new.tokens_out, new.cache_read,
        new.cache_creation, new.cost_usd, new.parts, new.reply),
      (text, truncated) = (iif(new.text = '', text, new.text), iif(new.text = '', truncated, new.truncated));

  -- An entry has come, or has ended.
  UPDATE conversations SET created_at = coalesce(created_at, new.now), updated_at = new.now,
      turns = turns + (new.first_input NOT NULL), first_input = coalesce(nullif(first_input, ''), new.first_input)
    WHERE id = new.conversation AND (new.first_input NOT NULL OR new.last_seq > 0);
  INSERT INTO speakers SELECT new.conversation, new.subject, new.now WHERE new.first_input NOT NULL ON CONFLICT DO NOTHING;
  UPDATE speakers SET updated_at = new.now WHERE conversation = new.conversation AND (new.first_input NOT NULL OR new.last_seq > 0);

  -- A turn has ended.
  UPDATE conversations SET tokens_in = tokens_in + new.tokens_in, tokens_out = tokens_out + new.tokens_out,
      cache_read = cache_read + new.cache_read, cache_creation = cache_creation + new.cache_creation, cost_usd = cost_usd + new.cost_usd
    WHERE id = new.conversation AND new.cause != '';
  INSERT INTO usage SELECT new.subject, date(new.now / 1000000, 'unixepoch'), new.model, 1,
      new.tokens_in, new.tokens_out, new.cache_read, new.cache_creation, new.cost_usd
    WHERE new.cause NOT IN ('', 'command') AND new.status != 'rejected'
    ON CONFLICT DO UPDATE SET turns = turns + 1, tokens_in = tokens_in + new.tokens_in, tokens_out = tokens_out + new.tokens_out,
      cache_read = cache_read + new.cache_read, cache_creation = cache_creation + new.cache_creation, cost_usd = cost_usd + new.cost_usd;

  INSERT INTO events SELECT new.event_id, new.now, new.now, new.event WHERE new.event != '' ON CONFLICT DO NOTHING;
END;

-- What trimming spared goes once it is no longer owed.
CREATE TEMP TRIGGER settle AFTER UPDATE OF owed ON entries
WHEN old.owed AND NOT new.owed AND old.last_seq BETWEEN 1 AND (SELECT first_seq - 1 FROM conversations WHERE id = old.conversation) BEGIN
  DELETE FROM frames WHERE conversation = old.conversation AND last_seq = old.last_seq;
  DELETE FROM entries WHERE rowid = old.rowid;
END;

-- The sizes that have limits: of all transcripts, and of the texts of schedules and owed messages. See countTotals.
CREATE TEMP TABLE totals AS SELECT 0 AS history_bytes, 0 AS held_bytes;

CREATE TEMP TRIGGER count_history AFTER UPDATE OF bytes ON conversations WHEN new.bytes != old.bytes BEGIN
  UPDATE totals SET history_bytes = history_bytes + new.bytes - old.bytes;
END;
CREATE TEMP TRIGGER hold_schedule AFTER INSERT ON schedules BEGIN
  UPDATE totals SET held_bytes = held_bytes + octet_length(new.text) + octet_length(new.prompt) + 256;
END;
CREATE TEMP TRIGGER free_schedule AFTER DELETE ON schedules BEGIN
  UPDATE totals SET held_bytes = held_bytes - octet_length(old.text) - octet_length(old.prompt) - 256;
END;
CREATE TEMP TRIGGER hold_message AFTER INSERT ON entries WHEN new.owed AND new.type = 'message' BEGIN
  UPDATE totals SET held_bytes = held_bytes + octet_length(new.text) + 256;
END;
CREATE TEMP TRIGGER free_message AFTER UPDATE OF owed ON entries WHEN old.owed AND NOT new.owed AND old.type = 'message' BEGIN
  UPDATE totals SET held_bytes = held_bytes - octet_length(old.text) - 256;
END;
