//! Fills a database by cloning, in SQL, what real jobs left in it.

use anyhow::{Result, ensure};

use crate::rig::Rig;

/// A finished job is one row of `jobs`. Its clones get ids and references of their own, and times spread over
/// the 20 days before it, which is within retention. Their sealed outcomes do not decrypt under the new ids.
const JOBS: &str = "
    INSERT INTO jobs
    SELECT clone.*
    FROM (SELECT jobs AS job, row_number() OVER (ORDER BY id) - 1 AS turn FROM jobs) originals
    JOIN generate_series(1, $1) n ON n % (SELECT count(*) FROM jobs) = turn,
    LATERAL (SELECT interval '1 hour' + interval '20 days' * (1 - n::float8 / $1) AS age) shift,
    LATERAL jsonb_populate_record(job, jsonb_build_object(
        'id', gen_random_uuid(),
        'reference', CASE WHEN (job).reference IS NOT NULL THEN gen_random_uuid() END,
        'created_at', (job).created_at - age,
        'finished_at', (job).finished_at - age
    )) clone
    ORDER BY n";

/// Random ids stand in for an entry's keyed digests.
const REGISTER_ENTRIES: &str = "
    INSERT INTO register (id, identity, externe, tenant, entered_at, sent_at, receipt)
    SELECT gen_random_uuid(), gen_random_uuid(), gen_random_uuid(), tenant, entered_at, sent_at, receipt
    FROM (SELECT *, row_number() OVER () - 1 AS turn FROM register) originals
    JOIN generate_series(1, $1) n ON n % (SELECT count(*) FROM register) = turn";

/// Adds `count` jobs and as many entries of the register. Every job so far must have ended.
pub async fn add(rig: &Rig, count: usize) -> Result<()> {
    let run = async |statement: &'static str| {
        let insert = sqlx::query(statement).bind(i64::try_from(count)?);
        let added = insert.execute(&mut rig.database().await?).await?.rows_affected();
        ensure!(added == count as u64, "{added} of {count} rows were cloned");
        Ok(())
    };
    tokio::try_join!(run(JOBS), run(REGISTER_ENTRIES)).map(drop)
}

/// A database that filled over weeks would have been vacuumed and checkpointed by now.
pub async fn vacuum(rig: &Rig) -> Result<()> {
    for upkeep in ["VACUUM ANALYZE", "CHECKPOINT"] {
        sqlx::raw_sql(upkeep).execute(&mut rig.database().await?).await?;
    }
    Ok(())
}
