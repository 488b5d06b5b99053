-- Columns marked "sealed" hold an AES-256-GCM envelope. Small integers are the enums of src/job.

-- One row.
CREATE TABLE deployment (
    singleton boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    -- Prefixes the Redis keys, so that deployments can share a Redis.
    id uuid NOT NULL,
    fingerprint_key bytea NOT NULL, -- sealed
    -- Grows with each change to what replicas keep in memory, such as api_keys and paused_lanes.
    directory_version bigint NOT NULL DEFAULT 1
);

-- Every key that something stored may be sealed with.
CREATE TABLE sealing_keys (id integer PRIMARY KEY);

-- A replica holds its jobs for as long as its row exists: one renewal covers them all.
CREATE TABLE replicas (
    id uuid PRIMARY KEY,
    lease_until timestamptz NOT NULL,
    keys integer[] NOT NULL,
    directory_version bigint NOT NULL
);

-- Only tenants that have replaced their key are here.
CREATE TABLE api_keys (
    hash bytea PRIMARY KEY,
    tenant_hash bytea NOT NULL,
    retired boolean NOT NULL
);

CREATE TABLE paused_lanes (opco text PRIMARY KEY);

-- No indexed column changes in a job that succeeds, and a new row leaves room for the result that
-- will double its size, so its updates stay in their page and touch no index.
CREATE TABLE jobs (
    id uuid PRIMARY KEY,
    tenant uuid NOT NULL,
    fence bigint NOT NULL,
    created_at timestamptz NOT NULL,
    due_at timestamptz,
    finished_at timestamptz,
    job_type smallint NOT NULL,
    priority smallint NOT NULL,
    -- These three follow from the ledger, and are here for queries.
    lane_priority smallint NOT NULL,
    state smallint NOT NULL,
    step smallint NOT NULL,
    -- A duplicate request was told that this job exists, so it is never rolled back.
    pinned boolean NOT NULL DEFAULT false,
    holder uuid,
    resumes uuid,
    opco text NOT NULL,
    -- The failure's code, or CANCELLED.
    error_code text,
    -- Keyed digests of the numbers that this job created at the OPCO.
    marks bigint[],
    ledger bytea NOT NULL,
    outcome bytea -- sealed
) WITH (fillfactor = 30);
ALTER TABLE jobs ALTER outcome SET STORAGE EXTERNAL;

CREATE INDEX jobs_by_tenant ON jobs (tenant, created_at);
CREATE INDEX jobs_by_age ON jobs (created_at);
CREATE INDEX jobs_in_error_by_tenant ON jobs (tenant, created_at) WHERE error_code IS NOT NULL;
CREATE INDEX jobs_in_error_by_code ON jobs (error_code, created_at) WHERE error_code IS NOT NULL;
CREATE UNIQUE INDEX jobs_resumed_once ON jobs (resumes) WHERE resumes IS NOT NULL;

-- A row for each call, until the job ends. So this table is also the set of open jobs.
CREATE TABLE payloads (
    job_id uuid NOT NULL,
    tenant uuid NOT NULL,
    step smallint NOT NULL,
    api_key bytea NOT NULL, -- sealed
    parcel bytea NOT NULL, -- sealed
    PRIMARY KEY (job_id, step)
) WITH (toast_tuple_target = 8160, autovacuum_vacuum_cost_delay = 0, toast.autovacuum_vacuum_cost_delay = 0);
-- Ciphertext does not compress.
ALTER TABLE payloads ALTER parcel SET STORAGE EXTERNAL, ALTER api_key SET STORAGE EXTERNAL;
CREATE INDEX payloads_by_tenant ON payloads (tenant);

-- What a call of unknown outcome turned out to have created. A number belongs to one job.
CREATE TABLE evidence (
    job_id uuid NOT NULL REFERENCES jobs ON DELETE CASCADE,
    step smallint NOT NULL,
    mark bigint NOT NULL UNIQUE,
    result bytea NOT NULL, -- sealed
    PRIMARY KEY (job_id, step)
);

-- The hot statements are functions so that they can carry planner settings, which a session cannot
-- keep behind a transaction pooler. A queue's tables swing from empty to huge between two ANALYZE
-- runs, so each is planned once, as index look-ups, whatever the statistics say.

-- Returns the fences of the jobs that were new.
CREATE FUNCTION insert_jobs(
    ids uuid[], tenants uuid[], fences bigint[], created timestamptz[], job_types smallint[],
    priorities smallint[], steps smallint[], resumed uuid[], opcos text[], ledgers bytea[], outcomes bytea[],
    owners integer[], payload_steps smallint[], api_keys bytea[], parcels bytea[]
) RETURNS bigint[] LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    added bigint[];
BEGIN
    WITH inserted AS (
        INSERT INTO jobs (id, tenant, fence, created_at, job_type, priority, lane_priority, state, step,
                          resumes, opco, ledger, outcome)
        SELECT ids[i], tenants[i], fences[i], created[i], job_types[i], priorities[i], priorities[i], 1,
               steps[i], resumed[i], opcos[i], ledgers[i], outcomes[i]
        FROM generate_series(1, cardinality(ids)) i
        ON CONFLICT DO NOTHING
        RETURNING fence
    )
    SELECT coalesce(array_agg(fence), '{}') INTO added FROM inserted;

    -- `owners` holds each payload's position in the arrays of jobs.
    INSERT INTO payloads (job_id, tenant, step, api_key, parcel)
    SELECT ids[owners[i]], tenants[owners[i]], payload_steps[i], api_keys[i], parcels[i]
    FROM generate_series(1, cardinality(owners)) i
    WHERE cardinality(added) = cardinality(ids) OR fences[owners[i]] = ANY (added);
    RETURN added;
END $$;

-- Writes each job whose fence is still the one that was read, and returns the new fences.
CREATE FUNCTION write_jobs(
    ids uuid[], read_fences bigint[], fences bigint[], due timestamptz[], finished timestamptz[],
    lane_priorities smallint[], states smallint[], steps smallint[], holders uuid[], error_codes text[],
    new_marks bigint[], ledgers bytea[], outcomes bytea[], purges boolean[]
) RETURNS bigint[] LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET enable_bitmapscan = off
SET random_page_cost = 0 AS $$
DECLARE
    written bigint[];
    purged uuid[];
BEGIN
    WITH updated AS (
        UPDATE jobs SET fence = fences[i], due_at = due[i], finished_at = finished[i],
            lane_priority = lane_priorities[i], state = states[i], step = steps[i], holder = holders[i],
            error_code = error_codes[i], ledger = ledgers[i], outcome = outcomes[i],
            marks = CASE WHEN new_marks[i] IS NULL THEN marks ELSE marks || new_marks[i] END
        FROM generate_series(1, cardinality(ids)) i
        WHERE id = ids[i] AND fence = read_fences[i]
        RETURNING id, fence, purges[i] AS purge
    )
    SELECT coalesce(array_agg(fence), '{}'), array_agg(id) FILTER (WHERE purge) INTO written, purged FROM updated;

    IF purged IS NOT NULL THEN
        DELETE FROM payloads WHERE job_id = ANY (purged);
    END IF;
    RETURN written;
END $$;

-- Jobs, each with its present step's payload if `inline_bytes` is given. A larger parcel is left
-- out, to be fetched within the worker's memory budget.
CREATE FUNCTION read_jobs(ids uuid[], inline_bytes integer)
RETURNS TABLE (
    id uuid, tenant uuid, fence bigint, created_at timestamptz, due_at timestamptz, job_type smallint,
    priority smallint, holder uuid, resumes uuid, opco text, ledger bytea, outcome bytea,
    holder_lost boolean, api_key bytea, parcel_bytes integer, parcel bytea
) LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off AS $$
BEGIN
    RETURN QUERY
    SELECT j.id, j.tenant, j.fence, j.created_at, j.due_at, j.job_type, j.priority, j.holder, j.resumes,
           j.opco, j.ledger, j.outcome,
           j.holder IS NOT NULL AND NOT EXISTS (SELECT FROM replicas r WHERE r.id = j.holder),
           p.api_key, octet_length(p.parcel), CASE WHEN octet_length(p.parcel) <= inline_bytes THEN p.parcel END
    FROM jobs j
    LEFT JOIN LATERAL (
        SELECT * FROM payloads p WHERE inline_bytes IS NOT NULL AND p.job_id = j.id AND p.step = j.step LIMIT 1
    ) p ON true
    WHERE j.id = ANY (ids);
END $$;
