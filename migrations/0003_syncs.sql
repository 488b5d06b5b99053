-- What one tenant's syncs at one OPCO leave for the next. A sync starts under this row's lock, and
-- only if `job_id` has ended, so two never overlap.
CREATE TABLE syncs (
    tenant uuid NOT NULL,
    opco text NOT NULL,
    job_id uuid,
    -- Whether a whole list has been seen, so that a number that is missing from it is news.
    knows_dossiers boolean NOT NULL DEFAULT false,
    knows_factures boolean NOT NULL DEFAULT false,
    -- Every change that the OPCO made to a dossier before this has been seen.
    dossiers_as_of timestamptz,
    PRIMARY KEY (tenant, opco)
);

-- A dossier or an invoice, as it was last seen.
CREATE TABLE snapshots (
    -- A keyed digest of the tenant, the OPCO and the number.
    id uuid PRIMARY KEY,
    -- The last pass over a list that showed it.
    stamp bigint NOT NULL,
    -- It was first listed after the baseline.
    is_news boolean NOT NULL,
    content bytea -- sealed; null until it has been read
) WITH (fillfactor = 70);

CREATE TABLE polls (
    -- A keyed digest of the tenant and the OPCO.
    id uuid PRIMARY KEY,
    tenant uuid NOT NULL,
    opco text NOT NULL,
    interval_seconds bigint NOT NULL,
    -- Exactly one of these two is set.
    next_at timestamptz,
    suspended_at timestamptz,
    api_key bytea NOT NULL -- sealed
);
CREATE INDEX polls_by_tenant ON polls (tenant);
CREATE INDEX polls_due ON polls (next_at);
