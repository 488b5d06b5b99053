//! A person's decision about a call that may have arrived.

use super::*;

fn arrived_as(number: &str) -> Value {
    json!({ "resolution": "arrived", "result": { "numeroInterneFacture": number } })
}

#[tokio::test]
async fn arrived_needs_a_number_that_no_other_paperwork_has() {
    let app = quick().start().await;
    for api in Api::BOTH {
        let caller = Caller::new(&app, api, OPCO);
        let other = caller.deliver(&Sample::of(Kind::Facture)).await;
        let job = caller.unresolved(&Sample::of(Kind::Facture)).await;
        let refusals = [
            (json!({ "resolution": "arrived" }), "VALIDATION_ERROR"),
            (json!({ "resolution": "arrived", "result": {} }), "VALIDATION_ERROR"),
            (arrived_as(" "), "VALIDATION_ERROR"),
            (arrived_as(number_of(&other)), "CONFLICT"),
            (arrived_as(&format!(" {} ", number_of(&other).to_lowercase())), "CONFLICT"),
        ];
        for (decision, code) in refusals {
            caller.resolve(id_of(&job), decision).await.unwrap_err().assert_is(code, "numeroInterneFacture");
        }
        assert_eq!(caller.job(id_of(&job)).await, job);

        let own = &caller.records()[1];
        assert_eq!(number_of(&caller.resolve(id_of(&job), arrived_as(own)).await.unwrap()), own);
    }
}

#[tokio::test]
async fn of_two_people_who_resend_the_second_gets_a_conflict_even_if_the_first_resend_is_lost() {
    let app = quick().start().await;
    for (api, gives_revision) in through_both([true, false]) {
        let caller = Caller::new(&app, api, OPCO);
        let seen = caller.unresolved(&Sample::of(Kind::Facture)).await;
        let revision = gives_revision.then(|| &seen["revision"]);
        let (id, resend) = (id_of(&seen), json!({ "resolution": "resend", "revision": revision }));

        caller.meet(lost_reply());
        caller.resolve(id, resend.clone()).await.unwrap();
        let lost_again = caller.ended(id).await;
        assert_failed(&lost_again, "OUTCOME_UNKNOWN", &[]);
        caller.resolve(id, resend).await.unwrap_err().assert_is("CONFLICT", "revision");
        assert_eq!(caller.job(id).await, lost_again);
        assert_eq!(caller.writes().len(), 2);

        // Whoever has looked at the job as it is now may still decide so.
        caller
            .resolve(id, json!({ "resolution": "resend", "revision": lost_again["revision"] }))
            .await
            .unwrap();
        assert_eq!(caller.completed(id).await["attempts"], 3);
    }
}

#[tokio::test]
async fn any_decision_about_an_older_revision_is_a_conflict() {
    let app = quick().start().await;
    for api in Api::BOTH {
        let caller = Caller::new(&app, api, OPCO);
        let job = caller.unresolved(&Sample::of(Kind::Facture)).await;
        for resolution in ["arrived", "resend", "abandon"] {
            let mut decision = json!({ "resolution": resolution, "revision": 1 });
            if resolution == "arrived" {
                decision["result"] = json!({ "numeroInterneFacture": caller.records()[0] });
            }
            caller.resolve(id_of(&job), decision).await.unwrap_err().assert_is("CONFLICT", "revision 1");
        }
        assert_eq!(caller.job(id_of(&job)).await, job);
    }
}

#[tokio::test]
async fn abandon_cancels_the_job_keeps_the_note_and_purges_the_paperwork() {
    const NOTE: &str = "L'OPCO confirme n'avoir rien reçu.";
    let app = quick().start().await;
    for api in Api::BOTH {
        let caller = Caller::new(&app, api, OPCO);
        let job = caller.unresolved(&Sample::of(Kind::Facture)).await;
        let abandon =
            |note: &str| caller.resolve(id_of(&job), json!({ "resolution": "abandon", "note": note }));
        abandon(&"x".repeat(1_001)).await.unwrap_err().assert_is("VALIDATION_ERROR", "note");
        assert_eq!(app.count("payloads").await, 1);

        let abandoned = abandon(NOTE).await.unwrap();
        assert_eq!([&abandoned["status"], &abandoned["note"]], ["cancelled", NOTE]);
        assert_eq!(caller.job(id_of(&job)).await, abandoned);
        assert_eq!(app.count("payloads").await, 0);
        abandon(NOTE).await.unwrap_err().assert_is("CONFLICT", "can be resolved");
    }
}

#[tokio::test]
async fn a_job_can_be_resolved_while_its_look_up_waits() {
    let app = Setup::new().opcos([V2_OPCO]).set("jobs.settle", "1h").start().await;
    for api in Api::BOTH {
        let caller = Caller::new(&app, api, V2_OPCO);
        let resolve = async |loss: Rule, decision: &dyn Fn() -> Value| {
            caller.meet(loss);
            let id = caller.submit(&Sample::of(Kind::Facture)).await;
            caller.waiting(&id, "lookup").await;
            caller.resolve(&id, decision()).await.unwrap();
            caller.ended(&id).await
        };
        let arrived = resolve(lost_reply(), &|| arrived_as(&caller.records()[0])).await;
        let resent = resolve(lost_request(), &|| json!({ "resolution": "resend" })).await;
        let abandoned = resolve(lost_request(), &|| json!({ "resolution": "abandon" })).await;

        assert_eq!(abandoned["status"], "cancelled");
        assert_eq!(caller.records(), [&arrived, &resent].map(number_of));
    }
}

#[tokio::test]
async fn a_listing_that_ends_after_a_decision_does_not_undo_it() {
    let app = impatient().set_opcos("concurrency", 1).start().await;
    app.keep_status_up();
    for api in Api::BOTH {
        let caller = Caller::new(&app, api, V2_OPCO);
        caller.meet(lost_reply());
        let listing = caller.meet(Rule::reads().hold());
        let id = caller.submit(&Sample::of(Kind::Facture)).await;
        app.wait_for_calls(1, |call| call.rule == Some(listing)).await;
        let abandoned = caller.resolve(&id, json!({ "resolution": "abandon" })).await.unwrap();
        app.sim.release(listing);

        // The lane has one slot, so this is sent only after the listing.
        caller.deliver(&Sample::of(Kind::Document)).await;
        assert_eq!(caller.job(&id).await, abandoned);
    }
}
