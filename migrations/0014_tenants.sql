-- Only tenants that were given a name are here.
CREATE TABLE tenant_names (
    tenant uuid PRIMARY KEY,
    name bytea NOT NULL -- sealed
);
