-- One row for each OPCO that has accepted a tenant's key. When it refuses such a key, the key has expired or
-- was revoked, and the tenant's jobs wait for a new one. A key that never worked is a mistake, and fails them.
CREATE TABLE working_keys (
    tenant uuid NOT NULL,
    opco text NOT NULL,
    -- Set while the OPCO refuses the key, so that the tenant is told once.
    refused_at timestamptz,
    PRIMARY KEY (tenant, opco)
);

INSERT INTO working_keys SELECT DISTINCT tenant, opco FROM jobs WHERE state = 3; -- completed
