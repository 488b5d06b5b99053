-- A feed is a hook with no target. The nil uuid in `tenant` stands for all tenants, and an empty
-- `events` for all events.
ALTER TABLE webhooks
    ADD COLUMN is_feed boolean NOT NULL DEFAULT false,
    ADD COLUMN omit_cerfa boolean NOT NULL DEFAULT false,
    ADD COLUMN is_disabled boolean NOT NULL DEFAULT false,
    -- Counts the owner's changes, so that a late 410 from an old URL does not disable the new one.
    ADD COLUMN revision integer NOT NULL DEFAULT 0,
    -- The highest `position` and `queued_at` that retention has deleted from a feed.
    ADD COLUMN trimmed_position bigint NOT NULL DEFAULT 0,
    ADD COLUMN trimmed_time timestamptz NOT NULL DEFAULT 'epoch';

-- A feed's event is a delivery that is never due. Reading it writes nothing.
ALTER TABLE deliveries
    -- Whose event it is. Null in older rows, and in the test of a hook for all tenants.
    ADD COLUMN tenant uuid,
    -- These two are set in feeds only.
    ADD COLUMN position bigint,
    ADD COLUMN queued_at timestamptz;
CREATE INDEX deliveries_in_feeds ON deliveries (hook, position) WHERE position IS NOT NULL;

-- With a cache, a later write could draw a lower position. The first value is spent so that
-- `last_value` is always below the next one.
CREATE SEQUENCE feed_positions CACHE 1 MAXVALUE 281474976710655;
SELECT nextval('feed_positions');

-- As in the API's DeliveryState: pending, delivered or failed.
CREATE FUNCTION delivery_state(due_at timestamptz, answer smallint) RETURNS integer LANGUAGE sql IMMUTABLE
AS 'SELECT CASE WHEN due_at IS NOT NULL THEN 1 WHEN answer / 100 = 2 THEN 2 ELSE 3 END';

-- Wraps write_jobs: queues the deliveries whose cause is one of the fences written, and returns those.
-- One with no due time is for a feed.
DROP FUNCTION queue_deliveries;
CREATE FUNCTION queue_deliveries(
    written bigint[], causes bigint[], ids uuid[], hooks uuid[], tenants uuid[], due timestamptz[],
    events smallint[], bodies bytea[]
) RETURNS bigint[] LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
    IF array_position(due, NULL) IS NOT NULL THEN
        -- Nobody waits for this lock. Its key, a 16-bit tag and a position, is a message to feed_horizon:
        -- until this transaction ends, events above that position may still appear.
        PERFORM pg_advisory_xact_lock_shared(x'6665'::bigint << 48 | last_value) FROM feed_positions;
    END IF;
    INSERT INTO deliveries (id, hook, tenant, due_at, event, body, position, queued_at)
    SELECT ids[i], hooks[i], tenants[i], due[i], events[i], bodies[i],
        CASE WHEN due[i] IS NULL THEN nextval('feed_positions') END,
        CASE WHEN due[i] IS NULL THEN clock_timestamp() END
    FROM generate_series(1, cardinality(ids)) i
    WHERE causes[i] = ANY (written);
    RETURN written;
END $$;

-- A position up to which every event is visible to any later statement, or was rolled back.
--
-- The order matters. A position up to `drawn` was drawn before the locks are read, so its transaction
-- either shows there, with a lower key, or has ended.
CREATE FUNCTION feed_horizon() RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    drawn bigint := (SELECT last_value FROM feed_positions);
BEGIN
    RETURN least(drawn, (
        SELECT min((classid::bigint & 65535) << 32 | objid::bigint) FROM pg_locks
        WHERE locktype = 'advisory' AND objsubid = 1 AND classid::bigint >> 16 = x'6665'::bigint
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())));
END $$;

-- A row with no id, which tells how far the feed is trimmed, then the events after a cursor. The body is
-- null for those that are past the horizon (`is_held`) or past `most_bytes`. The first row is missing if
-- the feed is gone.
CREATE FUNCTION read_feed(feed uuid, after_position bigint, after_time timestamptz, most integer, most_bytes bigint)
RETURNS TABLE (
    id uuid, tenant uuid, event smallint, "position" bigint, queued_at timestamptz, is_held boolean, body bytea
) LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off AS $$
DECLARE
    -- The last event that the reader has seen. That is the cursor's own, unless a restore or a failover
    -- has lost it: positions are then drawn again, but at later times.
    seen bigint := coalesce((
        SELECT d.position FROM deliveries d
        WHERE d.hook = feed AND d.position <= after_position AND d.queued_at <= after_time
        ORDER BY d.position DESC LIMIT 1), 0);
    horizon bigint := seen;
BEGIN
    -- At any other level, the events would be read as they stood before the horizon was.
    ASSERT current_setting('transaction_isolation') = 'read committed',
        'feeds need default_transaction_isolation to be read committed';
    -- Reading pg_locks briefly stops every writer, so an idle reader does not.
    IF EXISTS (SELECT FROM deliveries d WHERE d.hook = feed AND d.position > seen) THEN
        horizon := feed_horizon();
    END IF;
    RETURN QUERY
    SELECT NULL::uuid, NULL::uuid, 0::smallint, f.trimmed_position, f.trimmed_time, false, NULL::bytea
    FROM webhooks f WHERE f.id = feed AND f.deleted_at IS NULL
    UNION ALL
    SELECT e.id, e.tenant, e.event, e.position, e.queued_at, e.position > horizon,
        CASE WHEN e.position <= horizon AND (row_number() OVER page = 1 OR sum(octet_length(e.body)) OVER page <= most_bytes)
             THEN e.body END
    FROM (SELECT * FROM deliveries d WHERE d.hook = feed AND d.position > seen ORDER BY d.position LIMIT most) e
    WINDOW page AS (ORDER BY e.position ROWS UNBOUNDED PRECEDING);
END $$;

-- Deletes from the start of each feed up to `most` events that were queued before `cutoff`, and returns
-- how many in all.
CREATE FUNCTION trim_feeds(cutoff timestamptz, most bigint) RETURNS bigint
LANGUAGE plpgsql SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off AS $$
DECLARE
    horizon bigint := feed_horizon();
    deleted bigint;
BEGIN
    WITH expired AS (
        DELETE FROM deliveries WHERE id = ANY (ARRAY(
            SELECT old.id FROM webhooks f, LATERAL (
                SELECT d.id FROM deliveries d WHERE d.hook = f.id AND d.position <= least(horizon, (
                    SELECT head.position - 1
                    FROM (SELECT h.position, h.queued_at FROM deliveries h
                          WHERE h.hook = f.id AND h.position IS NOT NULL ORDER BY h.position LIMIT most) head
                    WHERE head.queued_at >= cutoff ORDER BY head.position LIMIT 1))
                ORDER BY d.position LIMIT most
            ) old WHERE f.is_feed AND f.deleted_at IS NULL))
        RETURNING hook, position, queued_at
    ), noted AS (
        UPDATE webhooks f SET trimmed_position = e.position, trimmed_time = greatest(trimmed_time, e.queued_at)
        FROM (SELECT hook, max(position) AS position, max(queued_at) AS queued_at FROM expired GROUP BY hook) e
        WHERE f.id = e.hook
    )
    SELECT count(*) INTO deleted FROM expired;
    RETURN deleted;
END $$;
