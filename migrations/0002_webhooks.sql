CREATE TABLE webhooks (
    id uuid PRIMARY KEY,
    tenant uuid NOT NULL,
    created_at timestamptz NOT NULL,
    -- The row stays until retention has deleted its deliveries.
    deleted_at timestamptz,
    events smallint[] NOT NULL,
    target bytea -- sealed: the URL and the secret
);
CREATE INDEX webhooks_by_tenant ON webhooks (tenant);

-- One event for one hook. An id starts like its hook's and goes on with the time, so the primary
-- key also serves listing and retention.
CREATE TABLE deliveries (
    id uuid PRIMARY KEY,
    hook uuid NOT NULL,
    -- When to try next; null once it is over. A sender moves it ahead while it tries, and that
    -- value is its fence.
    due_at timestamptz,
    tried_at timestamptz,
    event smallint NOT NULL,
    tries smallint NOT NULL DEFAULT 0,
    -- The last try's HTTP status or, below 100, why there was none.
    answer smallint,
    body bytea NOT NULL -- sealed
) WITH (autovacuum_vacuum_scale_factor = 0.02);
ALTER TABLE deliveries ALTER body SET STORAGE EXTERNAL;

-- By hook first, so that one hook's backlog is never in another's way.
CREATE INDEX deliveries_due ON deliveries (hook, due_at) WHERE due_at IS NOT NULL;

-- Wraps write_jobs: queues the deliveries whose cause is one of the fences written, and returns those.
CREATE FUNCTION queue_deliveries(
    written bigint[], causes bigint[], ids uuid[], hooks uuid[], due timestamptz[], events smallint[], bodies bytea[]
) RETURNS bigint[] LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
    INSERT INTO deliveries (id, hook, due_at, event, body)
    SELECT ids[i], hooks[i], due[i], events[i], bodies[i]
    FROM generate_series(1, cardinality(ids)) i
    WHERE causes[i] = ANY (written);
    RETURN written;
END $$;

-- Each hook that has something to send, and when. One index descent for each.
CREATE FUNCTION hooks_due() RETURNS TABLE (hook uuid, due_at timestamptz)
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off AS $$
BEGIN
    RETURN QUERY
    WITH RECURSIVE earliest AS (
        (SELECT d.hook, d.due_at FROM deliveries d WHERE d.due_at IS NOT NULL ORDER BY 1, 2 LIMIT 1)
        UNION ALL
        SELECT later.* FROM earliest e, LATERAL (
            SELECT d.hook, d.due_at FROM deliveries d WHERE d.due_at IS NOT NULL AND d.hook > e.hook
            ORDER BY 1, 2 LIMIT 1
        ) later
    )
    SELECT * FROM earliest;
END $$;

-- Leases the longest due of each hook, until its room is used. A delivery takes one place, and one
-- more for each `place_bytes` of its body.
CREATE FUNCTION claim_deliveries(hooks uuid[], rooms integer[], place_bytes integer, due_by timestamptz, until timestamptz)
RETURNS SETOF deliveries LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off AS $$
BEGIN
    RETURN QUERY
    UPDATE deliveries SET due_at = until WHERE id = ANY (ARRAY(
        SELECT sized.id FROM unnest(hooks, rooms) wanted (hook, room), LATERAL (
            SELECT id, sum(places) OVER (ROWS UNBOUNDED PRECEDING) - places AS used
            FROM (SELECT d.id, 1 + octet_length(d.body) / place_bytes AS places FROM deliveries d
                  WHERE d.hook = wanted.hook AND d.due_at <= due_by
                  ORDER BY d.due_at LIMIT wanted.room FOR UPDATE SKIP LOCKED) due
        ) sized WHERE sized.used < wanted.room))
    RETURNING *;
END $$;

-- A null answer gives a delivery back untried.
CREATE FUNCTION finish_deliveries(ids uuid[], leases timestamptz[], due timestamptz[], answers smallint[])
RETURNS void LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET enable_bitmapscan = off
SET random_page_cost = 0 AS $$
BEGIN
    UPDATE deliveries SET due_at = due[i], answer = coalesce(answers[i], answer),
        tries = tries + (answers[i] IS NOT NULL)::integer,
        tried_at = CASE WHEN answers[i] IS NULL THEN tried_at ELSE now() END
    FROM generate_series(1, cardinality(ids)) i
    -- Not `=`, which would let the planner walk all of deliveries_due.
    WHERE id = ids[i] AND due_at IS NOT DISTINCT FROM leases[i];
END $$;
