ALTER TABLE api_keys
    -- The key was used as a tenant of its own before it joined this one.
    ADD merged boolean NOT NULL DEFAULT false,
    -- When it was replaced by a key that no OPCO had accepted, and that may thus be mistyped.
    ADD replaced_untried_at timestamptz;

-- A poll whose key is refused has both a `suspended_at` and a next round.
UPDATE polls SET next_at = now() WHERE next_at IS NULL;
ALTER TABLE polls ALTER next_at SET NOT NULL;

-- What it takes to warn a tenant that its key at an OPCO is about to expire.
CREATE TABLE key_expiries (
    -- That of the tenant's poll at this OPCO, whether or not it has one.
    id uuid PRIMARY KEY,
    checked_at timestamptz,
    -- The last warning, as its days before the end. Null while the end is further off than any warning.
    warned_days smallint,
    siren bytea -- sealed; null until a sync has read it in a dossier
);
