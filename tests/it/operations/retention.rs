//! The register remembers paperwork after its job is gone, and for `register.retention` only.

use std::time::Instant;

use super::*;

#[tokio::test]
async fn entries_outlive_the_jobs_that_made_them() {
    let mut app = App::start().await;
    let cfa = app.cfa();
    let mut delivered = Vec::new();
    for sample in Kind::PLAIN.into_iter().chain([Kind::Composite]).map(Sample::of) {
        delivered.push((cfa.deliver(&sample).await, sample));
    }
    let calls = app.sim.writes().len();

    app.expire_jobs().await;

    for (first, sample) in &delivered {
        let repeat = cfa.deliver(sample).await;
        assert_eq!(repeat["duplicateOf"], first["jobId"], "{repeat}");
        for number in ["numeroInterne", "numeroExterne", "numeroInterneFacture"] {
            assert_eq!(repeat["result"][number], first["result"][number], "{repeat}");
        }
    }
    assert_eq!(app.sim.writes().len(), calls);
}

#[tokio::test]
async fn entries_go_after_the_registers_retention_and_no_sooner() {
    const RETENTION: Duration = Duration::from_secs(4);
    let app = Setup::new().set("register.retention", format!("{RETENTION:?}")).start().await;
    let (cfa, dossier, started) = (app.cfa(), Sample::dossier(), Instant::now());
    // The sync adds an entry that is known only from reads.
    app.sim.seed_dossiers(OPCO, &cfa.key, 1);
    let first = cfa.deliver(&dossier).await;
    cfa.completed(&cfa.post("sync").reply().await.accepted()).await;

    until("an entry to go", async || app.count("register").await < 2).await;
    assert!(started.elapsed() >= RETENTION, "one went after {:?}", started.elapsed());
    until("the other to go", async || app.count("register").await == 0).await;

    assert_eq!(cfa.job(first["jobId"].as_str().unwrap()).await, first);
    assert_eq!(cfa.deliver(&dossier).await["duplicateOf"], Value::Null);
    assert_eq!(app.writes_of(&dossier).len(), 2);
}
