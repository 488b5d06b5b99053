//! Deleting chosen rows of a tenant, and finding its events.

use std::collections::HashMap;

use serde::de::DeserializeOwned;
use sqlx::PgExecutor;
use uuid::Uuid;

use super::{Link, Row, Trace};
use crate::{
    job::List,
    secret::OpenError,
    service::store::{
        ALL_TENANTS, Result, Store, TenantList,
        delivery_log::{first_id, last_id},
        sealed::DELIVERY_BODY,
    },
};

/// An event may hold a whole dossier.
const EVENTS_PER_PAGE: usize = 100;

/// How many rows were deleted.
#[derive(Clone, Copy, Default)]
pub struct Erased {
    pub jobs: u64,
    pub entries: u64,
    pub receipts: u64,
    pub events: u64,
}

impl Store {
    /// The deliveries of the tenant's events: to its own hooks and feeds, and to those for all tenants.
    pub(super) async fn event_ids(&self, tenants: &[Uuid]) -> Result<Vec<Uuid>> {
        let hooks =
            sqlx::query_as("SELECT id, tenant <> $2 FROM webhooks WHERE tenant = ANY ($1) OR tenant = $2");
        let hooks: Vec<(Uuid, bool)> = hooks.bind(tenants).bind(ALL_TENANTS).fetch_all(&self.pool).await?;
        let mut ids = Vec::new();
        for (hook, is_own) in hooks {
            let of_hook = sqlx::query_scalar::<_, Uuid>(
                "SELECT id FROM deliveries WHERE id BETWEEN $1 AND $2 AND hook = $3 AND ($4 OR tenant = ANY ($5))",
            );
            let of_hook =
                of_hook.bind(first_id(hook)).bind(last_id(hook)).bind(hook).bind(is_own).bind(tenants);
            ids.extend(of_hook.fetch_all(&self.pool).await?);
        }
        Ok(ids)
    }

    /// The deliveries of those of the tenant's events whose body is wanted. A damaged one is left out.
    pub async fn find_events<E: DeserializeOwned>(
        &self,
        tenants: &[Uuid],
        is_wanted: impl Fn(E) -> bool,
    ) -> Result<Vec<Uuid>> {
        let mut found = Vec::new();
        for ids in self.event_ids(tenants).await?.chunks(EVENTS_PER_PAGE) {
            let page = sqlx::query_as("SELECT id, body FROM deliveries WHERE id = ANY ($1)").bind(ids);
            for (id, sealed) in page.fetch_all(&self.pool).await? {
                match self.ring.open(DELIVERY_BODY.at(id, 0), sealed) {
                    Ok(body) if serde_json::from_slice(&body).is_ok_and(&is_wanted) => found.push(id),
                    Ok(_) | Err(OpenError::Damaged) => {}
                    Err(missing) => return Err(missing.into()),
                }
            }
        }
        Ok(found)
    }

    pub(super) async fn delete_events(&self, executor: impl PgExecutor<'_>, ids: &[Uuid]) -> Result<u64> {
        Ok(sqlx::query("DELETE FROM deliveries WHERE id = ANY ($1)")
            .bind(ids)
            .execute(executor)
            .await?
            .rows_affected())
    }

    /// Deletes what version 0.1.0 kept of these dossiers and invoices. Those rows name no tenant, so only a
    /// number finds them.
    pub(super) async fn delete_old_snapshots(
        &self,
        executor: impl PgExecutor<'_>,
        tenants: &[Uuid],
        opcos: &[&str],
        links: &[&Link],
    ) -> Result<()> {
        let mut ids = Vec::new();
        for link in links {
            let (list, number) = match link {
                Link::Dossier(number) => (List::Dossiers, number),
                Link::Facture(number) => (List::Factures, number),
                _ => continue,
            };
            for &tenant in tenants {
                ids.extend(
                    opcos.iter().map(|opco| self.old_snapshot_id(TenantList { tenant, opco, list }, number)),
                );
            }
        }
        sqlx::query("DELETE FROM snapshots WHERE id = ANY ($1)").bind(ids).execute(executor).await?;
        Ok(())
    }

    /// Deletes all these rows and events, or none, since a part of them would not lead a repeat to the rest.
    /// `links` are the numbers whose old snapshots go too. None if one of the jobs has changed since it was read.
    ///
    /// Otherwise it also gives a new version of the cached settings. Loading that empties a replica's caches.
    pub async fn erase(
        &self,
        tenants: &[Uuid],
        opcos: &[&str],
        traces: &[&Trace],
        links: &[&Link],
        events: &[Uuid],
    ) -> Result<Option<(Erased, i64)>> {
        let (mut fences, mut entries) = (HashMap::new(), Vec::new());
        for trace in traces {
            match trace.row {
                Row::Job { id, fence } => _ = fences.insert(id, fence),
                Row::Entry(id) => entries.push(id),
                Row::Receipt => {}
            }
        }
        let (mut change, version) = self.change_settings().await?;
        let jobs = sqlx::query_as("DELETE FROM jobs WHERE id = ANY ($1) RETURNING id, fence");
        let jobs: Vec<(Uuid, i64)> = jobs.bind(Vec::from_iter(fences.keys())).fetch_all(&mut *change).await?;
        if jobs.iter().any(|(id, fence)| fences[id] != *fence) {
            return Ok(None);
        }
        // Retention may have turned one of the jobs into a receipt since it was read.
        let with_receipts = traces.iter().filter(|trace| !matches!(trace.row, Row::Entry(_)));
        let (ids, created): (Vec<_>, Vec<_>) = with_receipts.filter_map(|trace| trace.job).unzip();
        let receipts = sqlx::query(
            "DELETE FROM receipts WHERE (job_id, created_micros) IN (SELECT * FROM unnest($1::uuid[], $2::bigint[]))",
        );
        let receipts = receipts.bind(ids).bind(created).execute(&mut *change).await?.rows_affected();
        let entries = sqlx::query(
            "WITH invoices AS (DELETE FROM invoice_rows WHERE id = ANY ($1)) DELETE FROM register WHERE id = ANY ($1)",
        )
        .bind(entries);
        let entries = entries.execute(&mut *change).await?.rows_affected();
        // A listing vouches that the register has all its rows, which it no longer has.
        sqlx::query("DELETE FROM listings WHERE tenant = ANY ($1)")
            .bind(tenants)
            .execute(&mut *change)
            .await?;
        self.delete_old_snapshots(&mut *change, tenants, opcos, links).await?;
        let events = self.delete_events(&mut *change, events).await?;
        change.commit().await?;
        Ok(Some((Erased { jobs: jobs.len() as u64, entries, receipts, events }, version)))
    }
}
