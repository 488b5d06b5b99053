-- What lets a poll read only some dossiers whole. Syncs alone set these.
ALTER TABLE register
    -- A keyed digest of the dossier's row in the list, as the last sync saw it.
    ADD COLUMN listed_as bytea,
    -- When the dossier is next to be read whole.
    ADD COLUMN refresh_at timestamptz;
CREATE INDEX register_by_refresh ON register (list, refresh_at) WHERE refresh_at IS NOT NULL;

-- When the last sync that saw the whole list of dossiers, with no filter, began.
ALTER TABLE syncs ADD COLUMN listed_whole_at timestamptz;

-- The next poll of each tenant lists every dossier, which gives each its time.
UPDATE syncs SET dossiers_as_of = NULL;
