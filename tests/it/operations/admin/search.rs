//! The operator's search.

use super::*;
use crate::support::proto::{ListAllJobsResponse, ListJobsRequest};

async fn search_with(app: &App, query: &str, filter: ListJobsRequest) -> ListAllJobsResponse {
    let request =
        ListAllJobsRequest { query: query.into(), filter: Some(ListJobsRequest { count: true, ..filter }) };
    operator(&app.replicas[0]).list_all_jobs(request).await.unwrap().into_inner()
}

async fn search(app: &App, query: &str) -> ListAllJobsResponse {
    search_with(app, query, ListJobsRequest::default()).await
}

fn ids(page: &ListAllJobsResponse) -> Vec<&str> {
    page.jobs.iter().map(|found| found.job.as_ref().unwrap().job_id.as_str()).collect()
}

async fn submit_as(cfa: &Cfa, reference: &str) -> String {
    cfa.posting(&document()).query(&[("reference", reference)]).reply().await.accepted()
}

#[tokio::test]
async fn a_text_finds_a_number_and_another_tenants_equal_reference() {
    let app = App::start().await;
    let sent = app.cfa().deliver(&Sample::dossier()).await;
    let [id, tenant, number] = [&sent["jobId"], &sent["tenantId"], &sent["numbers"]["numeroInterne"]]
        .map(|text| text.as_str().unwrap());
    let other = submit_as(&app.cfa(), number).await;
    assert_eq!(ids(&search(&app, number).await), [&other, id]);

    let of_tenant = ListJobsRequest { tenant_id: tenant.into(), ..Default::default() };
    assert_eq!(ids(&search_with(&app, number, of_tenant.clone()).await), [id]);
    assert!(search_with(&app, &other, of_tenant).await.jobs.is_empty());
    assert_eq!(ids(&search(&app, &other[..6]).await), [&other]);
    for nothing in [&other[..5], "\0", "%", &"é".repeat(300)] {
        let page = search(&app, nothing).await;
        assert_eq!((page.jobs.len(), page.counts.unwrap().total), (0, 0), "{nothing}");
    }
}

#[tokio::test]
async fn a_dossier_that_waited_is_found_by_its_numero_externe_with_no_read() {
    let app = App::start().await;
    let cfa = app.cfa();
    pause(&app.replicas[0]).await;
    let id = cfa.submit(&Sample::dossier()).await;
    until("the pass to meet the job", async || app.count("unindexed_dossiers").await == 1).await;
    resume(&app.replicas[0]).await;
    let job = cfa.completed(&id).await;

    let number = job["numbers"]["numeroExterne"].as_str().unwrap();
    until("the number to be indexed", async || ids(&search(&app, number).await) == [&id]).await;
    assert_eq!(app.count("unindexed_dossiers").await, 0);
    assert!(app.sim.calls(is_record_read).is_empty());
}

#[tokio::test]
async fn a_name_that_many_tenants_share_lists_ten_and_counts_the_rest() {
    let app = App::start().await;
    for serial in 10..22 {
        let cfa = app.cfa();
        let rename =
            http().patch(format!("{}/tenant", app.replicas[0].url("http"))).header("x-api-key", &cfa.key);
        rename.json(&json!({ "name": format!("CFA {serial}") })).reply().await.expect(200);
        cfa.submit(&document()).await;
    }
    let page = search(&app, "cfa").await;
    assert_eq!((page.tenants.len(), page.unlisted_tenants), (10, 2));
    assert!(
        page.jobs.iter().rev().map(|job| &job.tenant_name).eq(page.tenants.iter().map(|tenant| &tenant.name))
    );
    assert_eq!(search(&app, "cfa 21").await.jobs[0].tenant_name, "CFA 21");
}

#[tokio::test]
async fn a_reference_that_hundreds_of_jobs_share_finds_them_all() {
    let app = App::start().await;
    let cfa = app.cfa();
    pause(&app.replicas[0]).await;
    stream::iter(0..510).for_each_concurrent(32, async |_| drop(submit_as(&cfa, "import").await)).await;
    submit_as(&cfa, "other").await;
    assert_eq!(search(&app, "import").await.counts.unwrap().total, 510);
}
