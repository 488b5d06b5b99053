-- Only tenants that were given a name are here.
CREATE TABLE tenant_names (
    tenant uuid PRIMARY KEY,
    name bytea NOT NULL -- sealed
);

-- One row for each id of a tenant, while that tenant is being deleted.
CREATE TABLE tenant_deletions (
    tenant uuid PRIMARY KEY,
    -- The version of the cached settings that announced it.
    version bigint NOT NULL,
    -- The replicas that have no work of the tenant left.
    drained uuid[] NOT NULL DEFAULT '{}'
);

DROP FUNCTION write_jobs;

-- Writes each job whose fence is still the one that was read, and returns the new fences.
--
-- A write that has a claim is made only if its job gets that claim, and if the register holds no more
-- than `known` entries like it; a null `known` asks for no check, and -1 is always refused.
-- Claim i's likenesses are
-- likenesses[bounds[i] + 1 : bounds[i + 1]]. Entries are made whatever the fence, since the OPCO has them,
-- unless their job has been erased.
CREATE FUNCTION write_jobs(
    ids uuid[], read_fences bigint[], fences bigint[], due timestamptz[], finished timestamptz[],
    lane_priorities smallint[], states smallint[], steps smallint[], holders uuid[], error_codes text[],
    ledgers bytea[], outcomes bytea[], purges boolean[], releases uuid[],
    claim_jobs uuid[], claim_tenants uuid[], claim_identities uuid[], known integer[], bounds integer[], likenesses uuid[],
    entry_ids uuid[], entry_tenants uuid[], entry_identities uuid[], sent timestamptz[], receipts bytea[],
    aliases uuid[], entry_jobs uuid[]
) RETURNS bigint[] LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET enable_bitmapscan = off
SET random_page_cost = 0 AS $$
DECLARE
    claimed uuid[];
    claiming uuid[];
    blocked uuid[];
    written bigint[];
    written_jobs uuid[];
    purged uuid[];
    released uuid[];
    releasing uuid[];
    erased uuid[];
BEGIN
    IF cardinality(claim_jobs) > 0 THEN
        WITH inserted AS (
            INSERT INTO claims SELECT * FROM unnest(claim_identities, claim_tenants, claim_jobs)
            ON CONFLICT DO NOTHING RETURNING identity, job_id
        )
        SELECT coalesce(array_agg(identity), '{}'), array_agg(job_id) INTO claimed, claiming FROM inserted;

        -- A statement of its own, so that it sees the entry of a job whose claim it waited for. Nearly every
        -- batch is all new paperwork, and asking about the whole of it is cheaper than about each job.
        IF cardinality(claimed) < cardinality(claim_jobs) OR -1 = ANY (known)
            OR EXISTS (SELECT FROM register WHERE identity = ANY (claim_identities))
            OR EXISTS (SELECT FROM register WHERE likeness = ANY (likenesses))
        THEN
            SELECT array_agg(claim_jobs[i]) INTO blocked FROM generate_series(1, cardinality(claim_jobs)) i
            WHERE known[i] IS NOT NULL AND (
                cardinality(claimed) < cardinality(claim_jobs) AND NOT EXISTS (
                    SELECT FROM claims c
                    WHERE c.identity = claim_identities[i] AND c.tenant = claim_tenants[i] AND c.job_id = claim_jobs[i]
                    OFFSET 0)
                OR known[i] < (SELECT count(*) FROM register r WHERE r.identity = claim_identities[i])
                            + (SELECT count(*) FROM register r
                               WHERE r.likeness = ANY (likenesses[bounds[i] + 1 : bounds[i + 1]])));
        END IF;
    END IF;

    WITH updated AS (
        UPDATE jobs SET fence = fences[i], due_at = due[i], finished_at = finished[i],
            lane_priority = lane_priorities[i], state = states[i], step = steps[i], holder = holders[i],
            error_code = error_codes[i], ledger = ledgers[i], outcome = outcomes[i]
        FROM generate_series(1, cardinality(ids)) i
        WHERE id = ids[i] AND fence = read_fences[i] AND (blocked IS NULL OR ids[i] <> ALL (blocked))
        RETURNING id, fence, purges[i] AS purge, releases[i] AS release
    )
    SELECT coalesce(array_agg(fence), '{}'), coalesce(array_agg(id), '{}'), array_agg(id) FILTER (WHERE purge),
           array_agg(release) FILTER (WHERE release IS NOT NULL), array_agg(id) FILTER (WHERE release IS NOT NULL)
    INTO written, written_jobs, purged, released, releasing FROM updated;

    IF cardinality(written) < cardinality(ids) AND cardinality(claimed) > 0 THEN
        DELETE FROM claims c USING generate_series(1, cardinality(claimed)) i
        WHERE c.identity = claimed[i] AND c.job_id = claiming[i] AND claiming[i] <> ALL (written_jobs);
    END IF;
    IF released IS NOT NULL THEN
        DELETE FROM claims c USING generate_series(1, cardinality(released)) i
        WHERE c.identity = released[i] AND c.job_id = releasing[i];
    END IF;
    IF purged IS NOT NULL THEN
        DELETE FROM payloads WHERE job_id = ANY (purged);
    END IF;
    IF cardinality(entry_ids) > 0 THEN
        -- The lock makes an erasure of the job wait for this write.
        IF cardinality(written) < cardinality(ids) THEN
            erased := ARRAY(SELECT job FROM unnest(entry_jobs) job WHERE job <> ALL (written_jobs)
                            AND NOT EXISTS (SELECT FROM jobs WHERE id = job FOR KEY SHARE));
        END IF;
        INSERT INTO register (id, tenant, identity, sent_at, receipt, likeness, entered_at)
        SELECT entry_ids[i], entry_tenants[i], entry_identities[i], sent[i], e.receipt, aliases[i], now()
        FROM unnest(receipts) WITH ORDINALITY e (receipt, i)
        WHERE erased IS NULL OR entry_jobs[i] <> ALL (erased)
        ON CONFLICT (id) DO UPDATE SET identity = excluded.identity, sent_at = excluded.sent_at,
            receipt = excluded.receipt, likeness = excluded.likeness;
    END IF;
    RETURN written;
END $$;
