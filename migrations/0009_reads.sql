-- Only reads set these, so a delivery adds nothing to their indexes.
ALTER TABLE register
    -- Keyed digests of a dossier's numeroExterne and DECA number.
    ADD externe uuid,
    ADD deca uuid,
    -- When the latest shared listing that showed it began.
    ADD listed_at timestamptz,
    -- The latest `dateModification` filter under which a shared listing showed it.
    ADD changed_since timestamptz;

CREATE INDEX register_by_externe ON register (externe) WHERE externe IS NOT NULL;
CREATE INDEX register_by_deca ON register (deca) WHERE deca IS NOT NULL;
-- The order of a caller's pages. None of its columns changes once it is set.
CREATE INDEX register_in_order ON register (list, entered_at, id) WHERE list IS NOT NULL;

-- An invoice's row holds an IBAN and free text, which the register must not keep. It stays here for as
-- long as a caller may page through the listing that showed it.
CREATE TABLE invoice_rows (
    -- That of its entry in the register.
    id uuid PRIMARY KEY,
    tenant uuid NOT NULL,
    read_at timestamptz NOT NULL,
    content bytea NOT NULL -- sealed
);
