//! Puts rows in every table. When a table is added, [`assert_filled`] fails until it gets rows here, and the
//! tests of erasure, deletion, merging and rekeying then cover it.

use super::*;
use crate::events::receiver::Receiver;

/// Only version 0.1.0 fills the first, and the second has rows only during a deletion.
const NEVER_FILLED: [&str; 2] = ["snapshots", "tenant_deletions"];

#[track_caller]
pub fn assert_filled(before: &stores::Tables, after: &stores::Tables, except: &[&str]) {
    let accounted_for =
        [&stores::changed(before, after)[..], except, &stores::OF_THE_DEPLOYMENT, &NEVER_FILLED].concat();
    let untested = Vec::from_iter(after.keys().filter(|table| !accounted_for.contains(&table.as_str())));
    assert_eq!(untested, [""; 0], "these tables got no row, so nothing tests their removal");
}

/// Jobs at [`OPCO`] that have rows in the tables which a completed job has left.
pub struct Unfinished {
    /// A dossier that failed, and may be started again.
    failed: String,
    in_doubt: String,
    awaiting_deca: String,
}

pub async fn leave_jobs_unfinished(app: &App, cfa: &Cfa, reference: &str) -> Unfinished {
    let (cfa, dossier) = (cfa.at(OPCO), Sample::dossier());
    let missing = json!({ "description": "No such CFA" });
    app.sim.add_rule(Rule::writes().body_contains(&dossier.marker).answer(404, missing));
    let failed = submit_as(&cfa, reference, &dossier).await;
    cfa.failed(&failed).await;

    let in_doubt = unresolved(app, &cfa, reference, &Sample::of(Kind::Facture)).await;
    // A real one would take a minute.
    app.sql(&format!("INSERT INTO announced_waits VALUES ('{in_doubt}', 1, now(), '{{}}')")).await;

    app.sim.configure(OPCO, |opco| opco.withhold_deca = true);
    let awaiting_deca = submit_as(&cfa, reference, &Sample::composite(&[Kind::Facture])).await;
    wait_for_row(app, "deca_waits", &awaiting_deca).await;
    Unfinished { failed, in_doubt, awaiting_deca }
}

async fn wait_for_row(app: &App, table: &str, job: &str) {
    let rows = format!("{table} WHERE job_id = '{job}'");
    until(&format!("a row in {table}"), async || app.count(&rows).await == 1).await;
}

impl Unfinished {
    pub async fn wait_for_indexing(&self, app: &App) {
        wait_for_row(app, "unindexed_dossiers", &self.failed).await;
    }

    pub async fn end(&self, cfa: &Cfa) {
        let (cfa, abandon) = (cfa.at(OPCO), json!({ "resolution": "abandon" }));
        cfa.post(&format!("jobs/{}/resolve", self.in_doubt)).json(&abandon).reply().await.expect(200);
        cfa.post(&format!("jobs/{}/cancel", self.awaiting_deca)).reply().await.expect(200);
    }
}

/// Has a new tenant leave rows in every table, under three keys. Returns it with the last of them, then with its
/// first key, and with one that was merged into it.
pub async fn use_everything(app: &mut App, receiver: &Receiver) -> (Cfa, [Cfa; 2]) {
    let first = app.cfa();
    let (merged, last) = (renewed(app, &first), renewed(app, &first));
    for cfa in [&first, &merged] {
        cfa.completed(&submit_as(cfa, "expired", &Sample::of(Kind::Composite)).await).await;
    }
    app.expire_jobs().await;
    let mut unfinished = Vec::new();
    for cfa in [&first, &merged] {
        rename(cfa, "CFA Brévane").await.expect(200);
        let hook = json!({ "url": receiver.url(), "events": ["*"] });
        cfa.post("/webhooks").json(&hook).reply().await.expect(201);
        Feed::new(app, Some(cfa), &["*"]).await;
        unfinished.push(leave_jobs_unfinished(app, cfa, "unfinished").await);
        let dossier = Sample::dossier();
        app.sim.add_rule(Rule::writes().body_contains(&dossier.marker).store_first().drop_connection());
        cfa.deliver(&dossier).await;
        sync(cfa).await;
        cfa.request(Method::PUT, "poll").json(&json!({ "interval": 86_400 })).reply().await.expect(200);
        cfa.get("factures").reply().await.expect(200);
    }
    for jobs in &unfinished {
        jobs.wait_for_indexing(app).await;
    }
    replace_key(&first, &merged).await.expect(204);
    replace_key(&merged, &last).await.expect(204);
    (last, [first, merged])
}
