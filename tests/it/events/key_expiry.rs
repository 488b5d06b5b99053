//! The warnings that the key of a poll is about to expire.

use chrono::{Days, Utc};

use super::*;

const KEY_INFO_READ: &str = "/v2/cfakeyinfo";
/// That of the CFA in the sample dossier.
const SIREN: &str = "000583922";

#[tokio::test]
async fn a_key_is_read_once_a_day_and_announced_30_and_7_days_before_its_end() {
    let mut app = setup().start().await;
    let mut cfa = app.cfa();
    let hook = Hook::new(&cfa, &["key.expiring", "sync.completed"]).await;
    let without_poll = app.cfa();
    for key in [&cfa.key, &without_poll.key] {
        app.sim.seed_dossiers(OPCO, key, 1);
    }
    sync(&without_poll).await;

    let mut expected = Vec::new();
    let days =
        [(31, "IS NULL", false), (30, "= 30", true), (8, "= 30", false), (7, "= 7", true), (1, "= 7", false)];
    for (day, (days_left, warned_days, is_announced)) in days.into_iter().enumerate() {
        let end = Utc::now().date_naive() + Days::new(days_left);
        let info = json!({"status": "success", "dateFinValidite": end});
        app.sim.add_rule(Rule::get(KEY_INFO_READ).times(1).answer(200, info));
        if day == 0 {
            set_poll(&cfa, 1).await.expect(200);
        } else {
            // A day passes. A new replica has no answer of the OPCO's in its cache.
            app.replicas[day - 1].stop(Signal::SIGTERM).await;
            app.sql("UPDATE key_expiries SET checked_at = checked_at - interval '24 hours'").await;
            app.add_replica().await;
            cfa = cfa.via(&app.replicas[day]);
        }
        app.wait_for_calls(day + 1, |call| call.path == KEY_INFO_READ).await;
        let rounds = || hook.receiver.data_of("sync.completed").len();
        let before = rounds();
        until("two more rounds", async || rounds() >= before + 2).await;
        let stored = format!("key_expiries WHERE checked_at IS NOT NULL AND warned_days {warned_days}");
        until("the check to be stored", async || app.count(&stored).await == 1).await;
        hook.settled(&cfa).await;
        expected.extend(is_announced.then(|| json!({"dateFinValidite": end, "daysLeft": days_left})));
        assert_eq!(hook.receiver.data_of("key.expiring"), expected);
        assert_eq!(reads(&app, KEY_INFO_READ), day + 1);
    }
    let asked = app.sim.calls(|call| call.path == KEY_INFO_READ);
    assert!(asked.iter().all(|call| call.api_key == cfa.key && call.query["siren"] == SIREN));
    assert_eq!(app.count(&format!("key_expiries WHERE position('{SIREN}' IN siren) = 0")).await, 2);
}
