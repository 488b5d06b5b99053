//! Lists across OPCOs, their filters and counts, and the bound on an operator's search.

use super::*;
use crate::support::proto::{JobState, ListAllJobsRequest, ListJobsRequest};

/// The ids that the operator finds over all pages, and the number of pages.
async fn search(app: &App, mut filter: ListJobsRequest) -> (Vec<String>, usize) {
    let (mut ids, mut pages) = (Vec::new(), 0);
    loop {
        let request = ListAllJobsRequest { filter: Some(filter.clone()), ..Default::default() };
        let page = operator(app).list_all_jobs(request).await.unwrap().into_inner();
        ids.extend(page.jobs.into_iter().map(|listed| listed.job.unwrap().job_id));
        (filter.page_token, pages) = (page.next_page_token, pages + 1);
        if filter.page_token.is_empty() {
            return (ids, pages);
        }
    }
}

async fn listed(cfa: &Cfa, path: &str) -> Vec<String> {
    let page = cfa.get(path).reply().await.expect(200);
    page["jobs"].as_array().unwrap().iter().map(|job| job["jobId"].as_str().unwrap().into()).collect()
}

/// Copies a job's row, each copy a millisecond newer than the last.
async fn copy_job(app: &App, id: &str, copies: usize) {
    app.sql(&format!(
        "INSERT INTO jobs (id, tenant, fence, created_at, finished_at, job_type, priority, lane_priority, state, step, opco, ledger)
         SELECT gen_random_uuid(), tenant, n, created_at + n * interval '1 ms', finished_at, job_type, priority,
                lane_priority, state, step, opco, ledger
         FROM jobs, generate_series(1, {copies}) n WHERE id = '{id}'"
    ))
    .await;
}

#[tokio::test]
async fn filters_find_jobs_across_opcos_and_only_the_operator_across_tenants() {
    let app = quick().start().await;
    let (cfa, other) = (app.cfa(), app.cfa());
    app.sim.add_rule(Rule::post("/v1/factures").fail(400));
    let mut ids = Vec::new();
    for (cfa, kind, reference) in [
        (&cfa, Kind::Dossier, "C-1"),
        (&cfa.at(V2_OPCO), Kind::Facture, "C-1"),
        (&cfa.at(V2_OPCO), Kind::Dossier, "C-12"),
        (&other, Kind::Facture, "C-1"),
    ] {
        ids.push(submit_as(cfa, &Sample::of(kind), reference).await);
        cfa.ended(ids.last().unwrap()).await;
    }
    pause_lane(&app).await;
    for _ in 0..2 {
        ids.push(cfa.submit(&Sample::dossier()).await);
    }
    cfa.post(&format!("jobs/{}/cancel", ids[5])).reply().await.expect(200);
    let jobs = |indexes: &[usize]| Vec::from_iter(indexes.iter().map(|&index| ids[index].clone()));
    let their_id = other.job(&ids[3]).await["tenantId"].as_str().unwrap().to_owned();

    for (path, expected) in [
        ("/jobs".to_owned(), &[5, 4, 2, 1, 0][..]),
        ("/jobs?opcoId=akto".into(), &[2, 1]),
        ("/jobs?reference=C-1".into(), &[1, 0]),
        ("jobs?reference=C-1".into(), &[0]),
        ("/jobs?reference=c-1".into(), &[]),
        ("/jobs?reference=C-1&errorCode=OPCO_REJECTED".into(), &[1]),
        (format!("/jobs?idPrefix={}", ids[2][..11].to_uppercase()), &[2]),
        (format!("/jobs?idPrefix={}", &ids[3][..8]), &[]),
        (format!("/jobs?jobIds={}", jobs(&[0, 2, 3]).join(",")), &[2, 0]),
        (format!("/jobs?jobIds={}&reference=C-12", jobs(&[0, 2]).join(",")), &[2]),
        (format!("/jobs?tenantId={their_id}"), &[]),
    ] {
        assert_eq!(listed(&cfa, &path).await, jobs(expected), "{path}");
    }

    let any = ListJobsRequest { page_size: 1, ..Default::default() };
    let in_state = |state: JobState| ListJobsRequest { state: state.into(), ..any.clone() };
    for (filter, expected) in [
        (ListJobsRequest { reference: "C-1".into(), ..any.clone() }, &[3, 1, 0][..]),
        (ListJobsRequest { reference: "C-1".into(), tenant_id: their_id.clone(), ..any.clone() }, &[3]),
        (ListJobsRequest { tenant_id: their_id.clone(), ..any.clone() }, &[3]),
        (ListJobsRequest { tenant_id: their_id.clone(), ..in_state(JobState::Failed) }, &[3]),
        (ListJobsRequest { tenant_id: their_id, ..in_state(JobState::Pending) }, &[]),
        (
            ListJobsRequest { error_code: "OPCO_REJECTED".into(), opco_id: V2_OPCO.into(), ..any.clone() },
            &[1],
        ),
        (ListJobsRequest { id_prefix: ids[3][..8].into(), ..any.clone() }, &[3]),
        (ListJobsRequest { job_ids: jobs(&[0, 3]), ..any.clone() }, &[3, 0]),
        (in_state(JobState::Failed), &[3, 1]),
        (in_state(JobState::Pending), &[4]),
        (in_state(JobState::Cancelled), &[5]),
        (in_state(JobState::Completed), &[2, 0]),
    ] {
        assert_eq!(search(&app, filter.clone()).await.0, jobs(expected), "{filter:?}");
    }

    let page = cfa.get("/jobs?count=true&pageSize=1").reply().await.expect(200);
    assert_eq!((&page["counts"]["total"], &page["counts"]["capped"]), (&json!(5), &json!(false)));
    let groups = json!([
        [V2_OPCO, "completed", null, 1],
        [V2_OPCO, "failed", "OPCO_REJECTED", 1],
        [OPCO, "pending", null, 1],
        [OPCO, "completed", null, 1],
        [OPCO, "cancelled", null, 1],
    ]);
    assert_eq!(rows(&page["counts"]["groups"], &["opcoId", "status", "errorCode", "count"]), groups);
    assert_eq!(cfa.get("/jobs?count&reference=C-1").reply().await.expect(200)["counts"]["total"], 2);
}

#[tokio::test]
async fn a_faulty_filter_is_refused_by_its_name() {
    let app = quick().start().await;
    let cfa = app.cfa();
    for (name, value) in [
        ("idPrefix", "abc".to_owned()),
        ("idPrefix", "wxyz".into()),
        ("idPrefix", "éé".into()),
        ("idPrefix", "----".into()),
        ("idPrefix", "a".repeat(33)),
        ("jobIds", "abcd".into()),
        ("tenantId", "a CFA".into()),
        ("reference", "x".repeat(256)),
        ("opcoId", V2_OPCO.into()),
        ("count", "twice".into()),
    ] {
        let error = cfa.get("jobs").query(&[(name, &value)]).reply().await.refused(400, "VALIDATION_ERROR");
        assert_eq!(paths_in(&error["details"]), [name].into(), "{value}");
    }
    let request = ListJobsRequest { job_ids: vec!["0".repeat(32); 501], ..Default::default() };
    assert_eq!(cfa.grpc().list_jobs(request).await.unwrap_err().code(), tonic::Code::InvalidArgument);
}

#[tokio::test]
async fn a_rare_job_is_found_by_a_caller_at_once_and_by_the_operator_in_bounded_pages() {
    let app = quick().start().await;
    let cfa = app.cfa();
    let (rare, common) =
        (submit_as(&cfa.at(V2_OPCO), &Sample::dossier(), "rare").await, cfa.submit(&Sample::dossier()).await);
    cfa.at(V2_OPCO).completed(&rare).await;
    cfa.completed(&common).await;
    copy_job(&app, &common, 51_000).await;

    assert_eq!(listed(&cfa, "/jobs?opcoId=akto").await, [&*rare]);
    let counts = cfa.get("/jobs?count=true").reply().await.expect(200)["counts"].take();
    assert_eq!((&counts["total"], &counts["capped"]), (&json!(50_000), &json!(true)));

    let (found, pages) =
        search(&app, ListJobsRequest { opco_id: V2_OPCO.into(), ..Default::default() }).await;
    assert_eq!(found, [&*rare]);
    assert!(pages > 10, "{pages} pages cannot each have been bounded");
    let by_index = ListJobsRequest { reference: "rare".into(), ..Default::default() };
    assert_eq!(search(&app, by_index).await, (vec![rare], 1));
}
