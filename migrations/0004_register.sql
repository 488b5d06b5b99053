-- One entry for each piece of paperwork that a tenant has at an OPCO, whether a job delivered it or a
-- read showed it. Every uuid but `tenant` is a keyed digest. Deliveries, reads and syncs each write
-- their own columns, so none needs to read the others' first.
CREATE TABLE register (
    -- Of the tenant, the OPCO and the number; of the identity, for a kind that gets no number.
    id uuid PRIMARY KEY,
    tenant uuid NOT NULL,
    -- The OPCO held it by this time.
    entered_at timestamptz NOT NULL,

    -- Set by a delivery. The identity's digest leaves the tenant out, so that a renewed key finds it.
    sent_at timestamptz,
    identity uuid,
    receipt bytea, -- sealed

    -- Set by a read. An entry with no identity is found by its likeness, such as its NIR. One that has
    -- an identity has a likeness only if its delivery gave it one.
    list uuid,
    likeness uuid,
    read_at timestamptz,
    -- The higher it is, the likelier that the record is new, and the sooner a look-up reads it.
    rank integer,
    -- The last pass of a shared listing that showed it.
    listing_stamp bigint,
    record bytea, -- sealed

    -- Set by a sync: its last pass that showed it, whether it came after the baseline, and what the
    -- last event said.
    sync_stamp bigint,
    is_news boolean,
    snapshot bytea -- sealed
) WITH (fillfactor = 90);

-- A delivery, which is the hot path, pays for the primary key and the first of these alone.
CREATE INDEX register_by_identity ON register (identity) WHERE identity IS NOT NULL;
CREATE INDEX register_by_likeness ON register (likeness) WHERE likeness IS NOT NULL;
CREATE INDEX register_not_sent ON register (list, entered_at) WHERE sent_at IS NULL;

-- The one job that may send a piece of paperwork, from its first call until its step ends beyond doubt.
CREATE TABLE claims (
    identity uuid NOT NULL,
    tenant uuid NOT NULL,
    job_id uuid NOT NULL,
    PRIMARY KEY (identity, tenant)
) WITH (autovacuum_vacuum_cost_delay = 0);

-- A pass through one tenant's list at one OPCO, which all its jobs share and one reads at a time.
CREATE TABLE listings (
    id uuid PRIMARY KEY,
    tenant uuid NOT NULL,
    -- The lock: a random token, the replica that holds it, and when it runs out.
    token bigint NOT NULL,
    reader uuid,
    locked_until timestamptz NOT NULL,
    state bytea -- sealed
);

-- With a tenant's whole hash in the clear, a job's id confirmed a guess at its idempotency key.
ALTER TABLE api_keys RENAME TO plain_api_keys;
ALTER INDEX api_keys_pkey RENAME TO plain_api_keys_pkey;
CREATE TABLE api_keys (
    -- A keyed digest of the key.
    id uuid PRIMARY KEY,
    retired boolean NOT NULL,
    hashes bytea NOT NULL -- sealed: the key's hash, then its tenant's
);

-- The next sync of each tenant reads every dossier, which enters it in the register.
UPDATE syncs SET dossiers_as_of = NULL;

-- `snapshots` stays, and empties: its rows name no tenant, so each moves to the register when a sync
-- next meets its number.
ALTER TABLE jobs DROP COLUMN marks;

DROP FUNCTION write_jobs;

-- Writes each job whose fence is still the one that was read, and returns the new fences.
--
-- A write that has a claim is made only if its job gets that claim, and if the register holds no more
-- than `known` entries like it; a null `known` asks for no check, and -1 is always refused.
-- Claim i's likenesses are
-- likenesses[bounds[i] + 1 : bounds[i + 1]]. Entries are made whatever the fence, since the OPCO has them.
CREATE FUNCTION write_jobs(
    ids uuid[], read_fences bigint[], fences bigint[], due timestamptz[], finished timestamptz[],
    lane_priorities smallint[], states smallint[], steps smallint[], holders uuid[], error_codes text[],
    ledgers bytea[], outcomes bytea[], purges boolean[], releases uuid[],
    claim_jobs uuid[], claim_tenants uuid[], claim_identities uuid[], known integer[], bounds integer[], likenesses uuid[],
    entry_ids uuid[], entry_tenants uuid[], entry_identities uuid[], sent timestamptz[], receipts bytea[],
    aliases uuid[]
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
        INSERT INTO register (id, tenant, identity, sent_at, receipt, likeness, entered_at)
        SELECT *, now() FROM unnest(entry_ids, entry_tenants, entry_identities, sent, receipts, aliases)
        ON CONFLICT (id) DO UPDATE SET identity = excluded.identity, sent_at = excluded.sent_at,
            receipt = excluded.receipt, likeness = excluded.likeness;
    END IF;
    RETURN written;
END $$;
