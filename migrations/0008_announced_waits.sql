-- The last wait of a job that `job.waiting` has announced. It is written with the event's deliveries.
CREATE TABLE announced_waits (
    job_id uuid PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
    -- Counts the job's announcements, so that of two replicas that would make the same one, one does.
    sequence integer NOT NULL,
    announced_at timestamptz NOT NULL,
    -- The reasons given so far for this wait, as numbers of the API's WaitReason.
    reasons integer[] NOT NULL
);

ALTER TABLE paused_lanes ADD COLUMN paused_at timestamptz NOT NULL DEFAULT now();
