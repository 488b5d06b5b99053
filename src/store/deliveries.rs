//! The queue of webhook deliveries: adding them, claiming them, and recording each try.

use bytes::Bytes;
use sqlx::{PgConnection, PgExecutor, Postgres, postgres::PgArguments, query::QueryScalar};
use uuid::Uuid;

use super::{Hook, Result, Store, batcher::Statement, delivery_log::delivery_id, sealed::DELIVERY_BODY};
use crate::{
    job::{Event, Time, TryOutcome},
    secret::OpenError,
};

/// One event for one hook or feed.
pub struct Delivery {
    pub id: Uuid,
    pub hook: Uuid,
    tenant: Option<Uuid>,
    is_for_feed: bool,
    pub event: Event,
    pub body: Bytes,
    pub tries: usize,
    /// When the delivery can next be claimed. While this replica has it, that is the end of its lease.
    pub due_at: Time,
}

impl Delivery {
    pub fn new(
        hook: &Hook,
        tenant: Option<Uuid>,
        event: Event,
        body: Bytes,
        now: Time,
        due_at: Time,
    ) -> Self {
        let id = delivery_id(hook.id, now, rand::random());
        Self { id, hook: hook.id, tenant, is_for_feed: hook.is_feed, event, body, tries: 0, due_at }
    }
}

#[derive(sqlx::FromRow)]
pub(super) struct DeliveryRow {
    id: Uuid,
    hook: Uuid,
    tenant: Option<Uuid>,
    /// None for a feed's event.
    due_at: Option<Time>,
    event: i16,
    tries: i16,
    pub(super) body: Vec<u8>,
}

type Fences<'q> = QueryScalar<'q, Postgres, Vec<i64>, PgArguments>;

/// Binds the arguments of the SQL function `queue_deliveries` that follow its first, which is the list of
/// fences of the job writes that were applied. Each row comes with the fence of the write that raised its
/// event, and is queued only if that fence is in the list.
pub(super) fn bind<'q>(query: Fences<'q>, rows: impl Iterator<Item = (i64, &'q DeliveryRow)>) -> Fences<'q> {
    let (causes, rows): (Vec<_>, Vec<_>) = rows.unzip();
    query
        .bind(causes)
        .bind(Vec::from_iter(rows.iter().map(|row| row.id)))
        .bind(Vec::from_iter(rows.iter().map(|row| row.hook)))
        .bind(Vec::from_iter(rows.iter().map(|row| row.tenant)))
        .bind(Vec::from_iter(rows.iter().map(|row| row.due_at)))
        .bind(Vec::from_iter(rows.iter().map(|row| row.event)))
        .bind(Vec::from_iter(rows.iter().map(|row| &row.body[..])))
}

/// The end of one delivery's lease. See [`Store::finish_delivery`].
pub struct Finish {
    id: Uuid,
    lease: Time,
    due_at: Option<Time>,
    outcome: Option<TryOutcome>,
}

pub struct FinishDeliveries;

impl Statement for FinishDeliveries {
    type Row = Finish;
    type Reply = ();

    fn bytes(_: &Finish) -> usize {
        0
    }

    async fn run(&self, connection: &mut PgConnection, rows: &[Finish]) -> sqlx::Result<Vec<()>> {
        sqlx::query("SELECT finish_deliveries($1, $2, $3, $4)")
            .bind(Vec::from_iter(rows.iter().map(|row| row.id)))
            .bind(Vec::from_iter(rows.iter().map(|row| row.lease)))
            .bind(Vec::from_iter(rows.iter().map(|row| row.due_at)))
            .bind(Vec::from_iter(rows.iter().map(|row| row.outcome.map(|outcome| outcome.0))))
            .execute(connection)
            .await?;
        Ok(vec![(); rows.len()])
    }
}

impl Store {
    pub(super) fn seal_deliveries(&self, deliveries: &[Delivery]) -> Vec<DeliveryRow> {
        let seal = |&Delivery { id, hook, tenant, is_for_feed, event, ref body, due_at, .. }| {
            let body = self.ring.seal(DELIVERY_BODY.at(id, 0), body);
            let due_at = (!is_for_feed).then_some(due_at);
            DeliveryRow { id, hook, tenant, due_at, event: event as i16, tries: 0, body }
        };
        deliveries.iter().map(seal).collect()
    }

    /// Queues deliveries by themselves, for an event that no job's write raises.
    pub async fn queue_deliveries(&self, deliveries: &[Delivery]) -> Result<()> {
        self.queue_deliveries_in(&self.pool, deliveries).await
    }

    pub(super) async fn queue_deliveries_in(
        &self,
        executor: impl PgExecutor<'_>,
        deliveries: &[Delivery],
    ) -> Result<()> {
        if !deliveries.is_empty() {
            let rows = self.seal_deliveries(deliveries);
            let queue = sqlx::query_scalar("SELECT queue_deliveries('{0}', $1, $2, $3, $4, $5, $6, $7)");
            bind(queue, rows.iter().map(|row| (0, row))).fetch_one(executor).await?;
        }
        Ok(())
    }

    /// Each hook that has a pending delivery, and when its first is due.
    pub async fn hooks_due(&self) -> Result<Vec<(Uuid, Time)>> {
        Ok(sqlx::query_as("SELECT * FROM hooks_due()").fetch_all(&self.pool).await?)
    }

    /// Claims due deliveries up to each hook's capacity, and leases them until `until`. Each comes with its
    /// decryption error, if any.
    pub async fn claim_deliveries(
        &self,
        capacities: &[(Uuid, usize)],
        unit_bytes: usize,
        until: Time,
    ) -> Result<Vec<(Delivery, Option<OpenError>)>> {
        let rows: Vec<DeliveryRow> =
            sqlx::query_as("SELECT * FROM claim_deliveries($1, $2, $3, $4, $5) ORDER BY id")
                .bind(Vec::from_iter(capacities.iter().map(|&(hook, _)| hook)))
                .bind(Vec::from_iter(capacities.iter().map(|&(_, capacity)| capacity as i32)))
                .bind(unit_bytes as i32)
                .bind(self.now())
                .bind(until)
                .fetch_all(&self.pool)
                .await?;
        let open = |DeliveryRow { id, hook, tenant, event, tries, body, .. }| {
            let body = self.ring.open(DELIVERY_BODY.at(id, 0), body);
            let (event, unreadable) = (i32::from(event).try_into().unwrap_or_default(), body.clone().err());
            let body = body.unwrap_or_default();
            let tries = tries as usize;
            (Delivery { id, hook, tenant, is_for_feed: false, event, body, tries, due_at: until }, unreadable)
        };
        Ok(rows.into_iter().map(open).collect())
    }

    /// Ends a delivery's lease, unless another replica has claimed it since. `outcome` is None if no try
    /// was made, and `due_at` is None if no retry will follow.
    pub async fn finish_delivery(
        &self,
        id: Uuid,
        lease: Time,
        outcome: Option<TryOutcome>,
        due_at: Option<Time>,
    ) -> Result<()> {
        self.finishes.run(Finish { id, lease, due_at, outcome }).await.1
    }

    /// Counts the deliveries that are still to be tried.
    pub async fn webhook_backlog(&self) -> Result<i64> {
        let pending = "SELECT count(*) FROM deliveries WHERE due_at IS NOT NULL
                       AND hook IN (SELECT id FROM webhooks WHERE deleted_at IS NULL AND NOT is_disabled)";
        Ok(sqlx::query_scalar(pending).fetch_one(&self.pool).await?)
    }
}
