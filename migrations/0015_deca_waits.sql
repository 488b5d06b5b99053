-- The register's entry that each job waits to see with a DECA number, so that any read can end the wait.
CREATE TABLE deca_waits (
    job_id uuid PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
    entry uuid NOT NULL
);
