-- A delivery files a dossier in the register under its numeroInterne alone, since a second index entry would
-- slow every job. A background pass adds its numeroExterne, so that operators can search by it.

-- One row. The pass has met every job that was created by this time.
CREATE TABLE number_indexing (
    singleton boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    reached timestamptz NOT NULL
);
INSERT INTO number_indexing (reached) VALUES (now());

-- The jobs that the pass has met, and whose dossier is yet to be delivered or indexed.
CREATE TABLE unindexed_dossiers (job_id uuid PRIMARY KEY REFERENCES jobs ON DELETE CASCADE);
