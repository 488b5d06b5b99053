//! `ListJobs`: pages and filters.

use chrono::DateTime;
use opco_relay::view::timestamp;

use super::api::{Api, Refused, ask, assert_refused, both};
use super::*;
use crate::support::proto::{JobState, JobType, ListJobsRequest};

/// The ids of one page, and the next page's token. `query` is as REST takes it.
async fn page(api: Api, cfa: &Cfa, query: &[(&str, &str)]) -> Result<(Vec<String>, String), Refused> {
    if let Api::Rest = api {
        let page = ask(cfa.get("jobs").query(query)).await?;
        let ids = page["jobs"].as_array().unwrap().iter().map(|job| job["jobId"].as_str().unwrap().into());
        return Ok((ids.collect(), page["nextPageToken"].as_str().unwrap_or_default().into()));
    }
    let get = |name| query.iter().find(|(key, _)| *key == name).map_or("", |(_, value)| value);
    let named = |prefix, name| format!("{prefix}{}", get(name).to_uppercase().replace('-', "_"));
    let time = |name| DateTime::parse_from_rfc3339(get(name)).ok().map(|time| timestamp(time.to_utc()));
    let request = ListJobsRequest {
        page_size: get("pageSize").parse().unwrap_or_default(),
        page_token: get("pageToken").into(),
        state: JobState::from_str_name(&named("JOB_STATE_", "status")).unwrap_or_default().into(),
        r#type: JobType::from_str_name(&named("JOB_TYPE_", "type")).unwrap_or_default().into(),
        opco_id: cfa.opco.into(),
        error_code: get("errorCode").into(),
        created_after: time("createdAfter"),
        created_before: time("createdBefore"),
        ..Default::default()
    };
    let page = cfa.grpc().list_jobs(request).await?.into_inner();
    Ok((page.jobs.into_iter().map(|job| job.job_id).collect(), page.next_page_token))
}

#[tokio::test]
async fn pages_hold_each_job_once_while_new_ones_arrive() {
    let app = quick().role("api").start().await;
    for api in [Api::Rest, Api::Grpc] {
        let cfa = app.cfa();
        let mut ids = submit_dossiers(&cfa, 12).await;
        // Only the id now tells where a page ends.
        app.sql("UPDATE jobs SET created_at = now() - interval '1 hour'").await;
        ids.sort_by(|a, b| b.cmp(a));

        let (mut pages, mut token) = (Vec::new(), String::new());
        while pages.is_empty() || !token.is_empty() {
            let listed;
            (listed, token) = page(api, &cfa, &[("pageSize", "4"), ("pageToken", &token)]).await.unwrap();
            pages.push(listed);
            cfa.submit(&Sample::dossier()).await;
        }
        assert_eq!(pages, Vec::from_iter(ids.chunks(4)));
    }
}

#[tokio::test]
async fn each_filter_gives_its_jobs_newest_first() {
    let app = quick().start().await;
    let cfa = app.cfa();
    let meeting = async |rule: Rule, kind, state: &dyn Fn(&Value) -> bool| {
        let sample = Sample::of(kind);
        app.sim.add_rule(rule.body_contains(&sample.marker));
        let id = cfa.submit(&sample).await;
        cfa.wait_for(&id, state).await;
        id
    };
    let status = |status| move |job: &Value| job["status"] == status;
    let later = || Rule::writes().fail(503).header("retry-after", "600");
    let completed = meeting(Rule::writes(), Kind::Dossier, &status("completed")).await;
    let rejected = meeting(Rule::writes().fail(400), Kind::Facture, &status("failed")).await;
    let unknown = unresolved(&app, &cfa, &Sample::of(Kind::Facture)).await;
    let pending = meeting(later(), Kind::Composite, &waits_for("retry")).await;
    let cancelled = meeting(later(), Kind::Dossier, &waits_for("retry")).await;
    Api::Rest.cancel(&cfa, &cancelled).await.unwrap();
    let processing = meeting(Rule::writes().hold(), Kind::Document, &status("processing")).await;
    let elsewhere = cfa.at(FULL_OPCO).submit(&Sample::dossier()).await;
    app.cfa().deliver(&Sample::dossier()).await;
    let created = cfa.job(&unknown).await["createdAt"].take();
    let created = created.as_str().unwrap();

    both(async |api| {
        for (query, expected) in [
            (vec![], vec![&processing, &cancelled, &pending, &unknown, &rejected, &completed]),
            (vec![("status", "pending")], vec![&pending]),
            (vec![("status", "processing")], vec![&processing]),
            (vec![("status", "completed")], vec![&completed]),
            (vec![("status", "failed")], vec![&unknown, &rejected]),
            (vec![("status", "cancelled")], vec![&cancelled]),
            (vec![("type", "post-dossier")], vec![&cancelled, &completed]),
            (vec![("type", "composite")], vec![&pending]),
            (vec![("errorCode", "OUTCOME_UNKNOWN")], vec![&unknown]),
            (vec![("createdAfter", created)], vec![&processing, &cancelled, &pending, &unknown]),
            (vec![("createdBefore", created)], vec![&rejected, &completed]),
            (vec![("status", "failed"), ("createdBefore", created)], vec![&rejected]),
            (vec![("status", "completed"), ("type", "post-facture")], vec![]),
        ] {
            let (ids, token) = page(api, &cfa, &query).await.unwrap();
            assert_eq!((Vec::from_iter(&ids), token.as_str()), (expected, ""), "{query:?} through {api:?}");
        }
        assert_eq!(page(api, &cfa.at(FULL_OPCO), &[]).await.unwrap().0, [elsewhere.as_str()]);
        for (name, value) in [("pageSize", "-1"), ("pageToken", "made-up"), ("errorCode", "OOPS")] {
            assert_refused(page(api, &cfa, &[(name, value)]).await, "VALIDATION_ERROR", name);
        }
    })
    .await;
}
