//! The whole OPCO is down, its status included, and few jobs come.

use super::*;
use crate::support::proto::{CancelJobRequest, ResumeLaneRequest};

/// A lane counts as quiet after 10 s without an answer.
const QUIET: Duration = Duration::from_secs(11);

fn set_outage(app: &App, outage: bool) {
    app.sim.configure(OPCO, |opco| opco.outage = outage);
}

#[tokio::test]
async fn two_jobs_wait_out_an_outage() {
    let app = App::start().await;
    let cfa = served_cfa(&app, OPCO).await;
    set_outage(&app, true);
    let began = Utc::now();
    let ids = submit_many(&cfa, Kind::Dossier, 2).await;
    all_wait_for(&cfa, &ids, "outage").await;
    let down_time = lane(&app, OPCO).await.down_time.unwrap();
    assert!(down_time.seconds >= began.timestamp());
    outlive_three_attempts(&app, OPCO).await;
    assert_eq!(lane(&app, OPCO).await.down_time, Some(down_time));

    set_outage(&app, false);
    all_completed(&cfa, &ids).await;
    assert_eq!(app.sim.dossiers(OPCO).len(), 2);
}

#[tokio::test]
async fn on_a_quiet_lane_an_outage_meets_no_write_and_leaves_no_unknown_outcome() {
    let app = App::start().await;
    let cfa = served_cfa(&app, OPCO).await;
    // The silence is what is being tested.
    tokio::time::sleep(QUIET).await;
    // A 502 would leave any write in doubt, and this OPCO has no look-up for factures.
    let gateway = app.sim.add_rule(Rule::any().fail(502));
    let mut ids = Vec::new();
    for kind in [Kind::Dossier, Kind::Facture, Kind::Convention, Kind::Facture] {
        ids.push(cfa.submit(&Sample::of(kind)).await);
        all_wait_for(&cfa, &ids, "outage").await;
        app.wait_for_calls(reads(&app).len() + 1, |call| call.method == "GET").await;
    }
    outlive_three_attempts(&app, OPCO).await;
    assert_eq!(app.sim.writes().len(), 1);

    app.sim.release(gateway);
    for id in &ids {
        assert_eq!(cfa.completed(id).await["attempts"], 1);
    }
}

#[tokio::test]
async fn jobs_go_on_waiting_when_an_operator_resumes_a_lane_that_is_still_down() {
    let app = App::start().await;
    let cfa = served_cfa(&app, OPCO).await;
    set_outage(&app, true);
    let ids = submit_many(&cfa, Kind::Dossier, 3).await;
    all_wait_for(&cfa, &ids, "outage").await;

    let mut operator = AdminServiceClient::new(app.replicas[0].admin());
    for _ in 0..4 {
        let before = reads(&app).len();
        operator.resume_lane(ResumeLaneRequest { opco_id: OPCO.into() }).await.unwrap();
        app.wait_for_calls(before + 1, |call| call.method == "GET").await;
        assert!(is_down(&app, OPCO).await);
    }
    outlive_three_attempts(&app, OPCO).await;
    all_wait_for(&cfa, &ids, "outage").await;

    set_outage(&app, false);
    for id in &ids {
        assert!(cfa.completed(id).await["attempts"].as_u64() <= Some(2), "a resume made a write");
    }
}

#[tokio::test]
async fn a_lane_with_no_job_finds_out_that_the_outage_has_ended() {
    let app = App::start().await;
    let cfa = app.cfa();
    set_outage(&app, true);
    let ids = submit_many(&cfa, Kind::Dossier, 1).await;
    all_wait_for(&cfa, &ids, "outage").await;
    cfa.grpc().cancel_job(CancelJobRequest { job_id: ids[0].clone(), ..Default::default() }).await.unwrap();
    app.wait_for_calls(1, |call| call.method == "GET" && call.api_key.is_empty()).await;
    assert!(is_down(&app, OPCO).await);

    set_outage(&app, false);
    until("the pause to end", async || lane(&app, OPCO).await.pause.is_none()).await;
    assert_eq!(lane(&app, OPCO).await.down_time, None);
    assert!(app.sim.writes().is_empty());
}
