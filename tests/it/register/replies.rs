//! What a reply says about whether the paperwork arrived.

use futures_util::future::join_all;
use opco_relay::simulator::{Gateway, NirDisplay};

use super::*;
use crate::support::proto::ResumeLaneRequest;
use crate::support::proto::admin_service_client::AdminServiceClient;

/// Replies that a gateway or the OPCO may give after the paperwork was stored.
fn doubtful_replies() -> [Rule; 6] {
    let stored = || Rule::writes().store_first();
    [
        stored().gateway(Gateway::Varnish),
        stored().gateway(Gateway::Envoy),
        stored().gateway(Gateway::Cloudflare),
        stored().fail(500),
        stored().answer(303, "").header("location", "/elsewhere"),
        stored().ok_with_errors(),
    ]
}

/// Awaits `work` while an operator keeps resuming the lanes, so that a held route is probed without its gaps.
async fn with_prompt_probes<T>(app: &App, work: impl Future<Output = T>) -> T {
    let mut operator = AdminServiceClient::new(app.replicas[0].admin());
    let resume = async || {
        if !app.down_routes().await.is_empty() {
            for opco in [OPCO, V2_OPCO] {
                operator.resume_lane(ResumeLaneRequest { opco_id: opco.into() }).await.unwrap();
            }
        }
        None
    };
    tokio::select! {
        done = work => done,
        never = eventually("the jobs of a held route", resume) => never,
    }
}

#[tokio::test]
async fn a_lost_reply_is_recovered_at_default_settings() {
    let app = default_settings().start().await;
    join_all(Api::BOTH.map(async |api| {
        let caller = Caller::new(&app, api, OPCO);
        caller.meet(lost_reply());
        let job = caller.deliver(&Sample::dossier()).await;
        assert_eq!(steps(&job, "recovered"), json!([true]));
        assert_eq!(caller.records(), [number_of(&job)]);
    }))
    .await;
}

#[tokio::test]
async fn what_was_stored_behind_a_gateways_error_is_recovered() {
    let app = impatient().start().await;
    for reply in doubtful_replies() {
        let runs = join_all(through_both(LISTED).map(async |(api, (opco, kind))| {
            let caller = Caller::new(&app, api, opco);
            caller.meet(reply.clone().times(1));
            let job = caller.deliver(&Sample::of(kind)).await;
            assert_eq!(caller.records(), [number_of(&job)], "{reply:?}");
            assert_eq!(steps(&job, "recovered"), json!([true]), "{reply:?}");
        }));
        with_prompt_probes(&app, runs).await;
    }
}

#[tokio::test]
async fn with_no_list_of_invoices_a_gateways_error_is_an_unknown_outcome() {
    let app = impatient().start().await;
    for (api, reply) in through_both(doubtful_replies()) {
        let caller = Caller::new(&app, api, OPCO);
        caller.meet(reply.clone().times(1));
        let job = with_prompt_probes(&app, caller.outcome(&Sample::of(Kind::Facture))).await;
        assert_failed(&job, "OUTCOME_UNKNOWN", &[]);
        assert_eq!(caller.records().len(), 1, "{reply:?}");
    }
}

#[tokio::test]
async fn factures_that_are_stored_and_answered_with_a_500_are_each_sent_once_even_in_an_outage() {
    let app = impatient().start().await;
    app.sim.add_rule(Rule::writes().store_first().fail(500));
    for api in Api::BOTH {
        let (caller, factures) = (Caller::new(&app, api, OPCO), [Kind::Facture; 3].map(Sample::of));
        let outcomes = join_all(factures.iter().map(|facture| caller.outcome(facture)));
        for job in with_prompt_probes(&app, outcomes).await {
            assert_failed(&job, "OUTCOME_UNKNOWN", &[]);
        }
        assert_eq!(caller.records().len(), 3);
    }
    assert_eq!(app.down_routes().await.len(), 1);
}

#[tokio::test]
async fn a_facture_that_was_surely_not_received_is_sent_again_with_no_look_up() {
    let app = quick().start().await;
    let replies = [
        Rule::writes().fail(408),
        Rule::writes().fail(429),
        Rule::writes().fail(503),
        Rule::writes().answer(503, "<html>Maintenance</html>").header("retry-after", "1"),
        Rule::writes().answer(403, "<html>Blocked</html>"),
    ];
    for reply in replies {
        join_all(Api::BOTH.map(async |api| {
            let caller = Caller::new(&app, api, OPCO);
            caller.meet(reply.clone().times(1));
            let job = caller.deliver(&Sample::of(Kind::Facture)).await;
            assert_eq!(caller.records(), [number_of(&job)], "{reply:?}");
            assert_eq!([&job["attempts"], &steps(&job, "uncertainAttempts")[0]], [2, 0], "{reply:?}");
        }))
        .await;
    }
}

#[tokio::test]
async fn a_convention_is_not_completed_by_a_200_that_reports_trouble() {
    let app = quick().set("jobs.attempts", 1).start().await;
    let replies = [
        (Rule::writes().ok_with_errors(), "OPCO_REJECTED", "Le traitement a échoué"),
        (Rule::writes().ok_with_maintenance_message(), "OPCO_REPLY_INVALID", "maintenance"),
    ];
    for (api, (reply, code, words)) in through_both(replies) {
        let (caller, convention) = (Caller::new(&app, api, OPCO), Sample::of(Kind::Convention));
        caller.meet(reply.times(1));
        assert_failed(&caller.outcome(&convention).await, code, &[words]);

        // Nor does the register take it for delivered.
        caller.deliver(&convention).await;
        assert_eq!(caller.stored(), ["/v1/conventions"]);
    }
}

#[tokio::test]
async fn other_paperwork_that_may_have_arrived_is_sent_at_most_jobs_attempts_times_even_in_an_outage() {
    let app = quick().set("jobs.attempts", 2).start().await;
    app.sim.add_rule(Rule::writes().store_first().fail(502));
    // Each route is held before all its six jobs have made their first call.
    let cases = through_both([Kind::Convention, Kind::Document].repeat(3));
    let outcomes = join_all(cases.map(async |(api, kind)| {
        let caller = Caller::new(&app, api, OPCO);
        let job = caller.outcome(&Sample::of(kind)).await;
        assert_failed(&job, "OPCO_UNAVAILABLE", &["may have arrived"]);
        assert_eq!(steps(&job, "uncertainAttempts"), json!([2]));
        assert_eq!(caller.stored().len(), 2);
    }));
    with_prompt_probes(&app, outcomes).await;
    assert_eq!(app.down_routes().await.len(), 2);
}

#[tokio::test]
async fn replies_in_gzip_are_read() {
    let app = impatient().start().await;
    app.sim.configure(OPCO, |opco| opco.gzip = true);
    for api in Api::BOTH {
        let caller = Caller::new(&app, api, OPCO);
        // The dossier is found in compressed lists, and the other steps get compressed replies.
        caller.meet(lost_reply());
        let job = caller.deliver(&Sample::composite(&[Kind::Convention, Kind::Facture])).await;
        assert_eq!(caller.stored(), ["/v1/dossiers", "/v1/conventions", "/v1/factures"]);
        assert_eq!(steps(&job, "uncertainAttempts"), json!([1, 0, 0]));
    }
}

#[tokio::test]
async fn replies_in_latin_1_keep_their_accents() {
    let app = impatient().start().await;
    // With no NIR, only the accented names can match.
    app.sim.configure(OPCO, |opco| (opco.latin1, opco.nir) = (true, NirDisplay::Omitted));
    for api in Api::BOTH {
        let caller = Caller::new(&app, api, OPCO);
        caller.meet(lost_reply());
        let job = caller.deliver(&Sample::dossier().with("/cerfa/apprenti/prenom", "Éloïse")).await;
        assert_eq!(caller.records(), [number_of(&job)]);

        caller.meet(Rule::writes().answer(400, json!({ "description": "Durée erronée" })));
        assert_failed(&caller.outcome(&Sample::dossier()).await, "OPCO_REJECTED", &["Durée erronée"]);
    }
}
