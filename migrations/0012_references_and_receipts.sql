-- A keyed digest of the caller's reference, which `outcome` holds sealed. It leaves the tenant out, so that an
-- operator's search is one probe. It never changes, so a job's updates still touch no index.
ALTER TABLE jobs ADD reference uuid;

-- A job that has no reference and succeeds is in neither.
CREATE INDEX jobs_by_reference ON jobs (reference, created_at) WHERE reference IS NOT NULL;
CREATE INDEX jobs_failed_by_age ON jobs (created_at) WHERE error_code <> 'CANCELLED';

-- What a job sent, from when retention deletes the job. Until then the job's own row has it all.
CREATE TABLE receipts (
    job_id uuid NOT NULL,
    -- When the job was created. It tells the job from a later one that has its idempotency key, and so its id.
    created_micros bigint NOT NULL,
    tenant uuid NOT NULL,
    finished_at timestamptz NOT NULL,
    -- As in `jobs`.
    reference uuid,
    content bytea NOT NULL, -- sealed
    PRIMARY KEY (job_id, created_micros)
);
ALTER TABLE receipts ALTER content SET STORAGE EXTERNAL;
CREATE INDEX receipts_by_tenant ON receipts (tenant);
CREATE INDEX receipts_by_reference ON receipts (reference) WHERE reference IS NOT NULL;
CREATE INDEX receipts_by_age ON receipts (finished_at);

DROP FUNCTION insert_jobs;

-- Returns the fences of the jobs that were new.
CREATE FUNCTION insert_jobs(
    ids uuid[], tenants uuid[], fences bigint[], created timestamptz[], job_types smallint[],
    priorities smallint[], steps smallint[], resumed uuid[], opcos text[], ledgers bytea[], outcomes bytea[],
    owners integer[], payload_steps smallint[], api_keys bytea[], parcels bytea[], reference_digests uuid[]
) RETURNS bigint[] LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    added bigint[];
BEGIN
    WITH inserted AS (
        INSERT INTO jobs (id, tenant, fence, created_at, job_type, priority, lane_priority, state, step,
                          resumes, opco, ledger, outcome, reference)
        SELECT ids[i], tenants[i], fences[i], created[i], job_types[i], priorities[i], priorities[i], 1,
               steps[i], resumed[i], opcos[i], ledgers[i], outcomes[i], reference_digests[i]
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
