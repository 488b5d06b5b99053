//! A 429 spends no attempt, and slows the tenant before the lane.

use super::*;

fn throttled_calls(app: &App) -> usize {
    app.sim.calls(|call| call.status() == Some(429)).len()
}

#[tokio::test]
async fn ten_jobs_outlast_more_429s_than_they_have_attempts() {
    let app = App::start().await;
    let cfa = served_cfa(&app, OPCO).await;
    app.sim.configure(OPCO, |opco| opco.key_quota = Some(0));
    let ids = submit_many(&cfa, Kind::Dossier, 10).await;
    all_wait_for(&cfa, &ids, "throttled").await;
    let has_had_three_calls = async || {
        let jobs = join_all(ids.iter().map(|id| cfa.job(id))).await;
        jobs.iter().any(|job| job["attempts"].as_u64() >= Some(3) && job["status"] != "processing")
    };
    until("a job's third 429", has_had_three_calls).await;

    app.sim.configure(OPCO, |opco| opco.key_quota = None);
    all_completed(&cfa, &ids).await;
    assert_eq!(app.sim.dossiers(OPCO).len(), 10);
}

#[tokio::test]
async fn jobs_beyond_a_keys_quota_all_arrive() {
    let app = App::start().await;
    let cfa = app.cfa();
    app.sim.configure(OPCO, |opco| opco.key_quota = Some(5));
    all_completed(&cfa, &submit_many(&cfa, Kind::Facture, 20).await).await;
    assert!(throttled_calls(&app) > 0);
    assert_eq!(app.sim.invoices(OPCO).len(), 20);
}

#[tokio::test]
async fn one_tenants_429s_do_not_slow_another() {
    let app = App::start().await;
    let (throttled, other) = (app.cfa(), served_cfa(&app, OPCO).await);
    let quota = app.sim.add_rule(Rule::any().api_key(&throttled.key).fail(429));
    let ids = submit_many(&throttled, Kind::Dossier, 10).await;
    all_wait_for(&throttled, &ids, "throttled").await;

    for _ in 0..2 {
        app.wait_for_calls(throttled_calls(&app) + 1, |call| call.status() == Some(429)).await;
        all_completed(&other, &submit_many(&other, Kind::Dossier, 10).await).await;
        let lane = lane(&app, OPCO).await;
        assert_eq!((lane.current_rate, lane.pause), (lane.rate_limit, None));
    }
    app.sim.release(quota);
    all_completed(&throttled, &ids).await;
}

#[tokio::test]
async fn two_tenants_429s_slow_the_lane() {
    let app = App::start().await;
    let cfas = [app.cfa(), app.cfa()];
    app.sim.configure(OPCO, |opco| opco.key_quota = Some(0));
    let ids = join_all(cfas.iter().map(|cfa| submit_many(cfa, Kind::Dossier, 2))).await;
    let is_slowed = async || {
        let lane = lane(&app, OPCO).await;
        lane.current_rate < lane.rate_limit
    };
    until("the lane to slow down", is_slowed).await;

    app.sim.configure(OPCO, |opco| opco.key_quota = None);
    join_all(cfas.iter().zip(&ids).map(|(cfa, ids)| all_completed(cfa, ids))).await;
}
