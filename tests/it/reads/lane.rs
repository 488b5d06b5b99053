//! Reads share the lane with paperwork and with each other.

use futures_util::future::join_all;

use super::*;
use crate::support::proto::admin_service_client::AdminServiceClient;

pub async fn pause(app: &App, opco: &str) {
    let request = proto::PauseLaneRequest { opco_id: opco.into() };
    AdminServiceClient::new(app.replicas[0].admin()).pause_lane(request).await.unwrap();
}

#[tokio::test]
async fn a_tenant_with_many_reads_waiting_does_not_keep_another_behind_them() {
    let app = setup().set_opcos("concurrency", 1).start().await;
    let (greedy, modest) = (app.cfa(), app.cfa());
    let paths = Vec::from_iter(seed(&app, &greedy, 40).iter().map(|number| format!("dossiers/{number}")));
    app.sim.add_rule(Rule::reads().delay(Duration::from_millis(50)));
    let later = async {
        app.wait_for_calls(3, is_record_read).await;
        read(&modest, "dossiers").await
    };
    tokio::join!(join_all(paths.iter().map(|path| read(&greedy, path))), later);

    let place = app.sim.calls(is_record_read).iter().position(|call| call.api_key == modest.key).unwrap();
    assert!(place < 30, "it came after {place} of 40");
    assert_eq!(app.sim.peak_in_flight(OPCO), 1);
}

#[tokio::test]
async fn paperwork_gets_the_next_slot_in_the_middle_of_an_import() {
    let app = setup().set_opcos("concurrency", 1).start().await;
    let cfa = app.cfa();
    seed(&app, &cfa, 150);
    let held = app.sim.add_rule(Rule::get(WHOLE_DOSSIERS).hold().times(1));
    let submit = async {
        app.wait_for_calls(1, |call| call.path == WHOLE_DOSSIERS).await;
        let id = cfa.submit(&Sample::dossier()).await;
        app.sim.release(held);
        cfa.completed(&id).await
    };
    tokio::join!(list(&cfa, "dossiers?view=full&pageSize=150"), submit);
    let calls = app.sim.calls(|call| is_record_read(call) || call.is_write());
    assert_eq!((calls.iter().position(|call| call.is_write()), calls.len()), (Some(2), 7));
}

#[tokio::test]
async fn a_lane_that_is_paused_or_down_refuses_reads_and_says_why() {
    let app = setup().start().await;
    let cfa = app.cfa();
    pause(&app, OPCO).await;
    app.sim.configure(V2, |opco| opco.outage = true);
    let id = cfa.at(V2).submit(&Sample::dossier()).await;
    cfa.at(V2).wait_for(&id, |job| job["wait"]["reason"] == "outage").await;

    for (path, why) in [
        ("/opco-ep/dossiers", "paused"),
        ("/opco-ep/dossiers/1", "paused"),
        ("/akto/dossiers/1", "is down"),
        ("/akto/factures", "is down"),
    ] {
        let reply = cfa.get(path).reply().await;
        assert_eq!(reply.headers["retry-after"], "5");
        let error = reply.refused(503, "UNAVAILABLE");
        assert!(text(&error["message"]).contains(why), "{error}");
    }
    // The lane's probes ask for the made-up dossier 0.
    assert!(app.sim.calls(|call| is_record_read(call) && call.path != WHOLE_DOSSIERS).is_empty());
}

#[tokio::test]
async fn a_brief_429_is_waited_out_and_a_long_one_is_passed_on() {
    let app = App::start().await;
    let cfa = app.cfa();
    let held = seed(&app, &cfa, 1);
    app.sim.add_rule(Rule::reads().fail(429).times(2));
    assert_eq!(numbers(&list(&cfa, "dossiers").await), held);

    app.sim.add_rule(Rule::reads().fail(429).header("retry-after", "120"));
    let reply = read_afresh(&cfa, "dossiers").await;
    assert_eq!((reply.status, reply.headers["retry-after"].to_str().unwrap()), (503, "120"));
    assert_eq!(reads_by(&app, &cfa), 4);
}

#[tokio::test]
async fn a_long_listing_ends_though_a_quota_keeps_stopping_it() {
    // A read is repeated for this timeout and 10 s more, which is less than the listing takes.
    let app = setup().set_opcos("timeout", "3s").start().await;
    let cfa = app.cfa().at(V2);
    let held = seed(&app, &cfa, 17);
    app.sim.configure(V2, |opco| (opco.page_size, opco.key_quota) = (1, Some(1)));
    assert_eq!(numbers(&list(&cfa, "dossiers").await), held);
}

#[tokio::test]
async fn a_caller_who_disconnects_leaves_no_lock_behind() {
    let app = setup().set_opcos("timeout", "1h").start().await;
    for is_stream in [false, true] {
        let cfa = app.cfa();
        let numbers_held = seed(&app, &cfa, 2);
        let held = app.sim.add_rule(Rule::get(V1_STATES).hold());
        let ask = async {
            if is_stream {
                let request = proto::StreamDossiersRequest { opco_id: OPCO.into(), ..Default::default() };
                client(&cfa).stream_dossiers(request).await.unwrap().into_inner().message().await.unwrap();
            } else {
                read(&cfa, "dossiers").await;
            }
        };
        tokio::select! {
            () = ask => panic!("the read was to be held"),
            _ = app.wait_for_calls(1, |call| call.api_key == cfa.key) => {}
        }
        assert_eq!(app.count("listings WHERE reader IS NOT NULL").await, 1);
        app.sim.release(held);
        until("the lock to go", async || app.count("listings WHERE reader IS NOT NULL").await == 0).await;
        assert_eq!(numbers(&list(&cfa, "dossiers").await), numbers_held);
    }
}
