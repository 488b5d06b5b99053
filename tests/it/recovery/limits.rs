//! The largest requests and replies, and connections that the OPCO closes.

use opco_relay::simulator::Upload;
use prost::Message;

use super::*;
use crate::support::proto::submit_job_request::Work;
use crate::support::proto::{File, GetJobRequest, ListJobsRequest};

const REQUEST_LIMIT: usize = 32 << 20;

/// A client with stock limits gets, lists and streams the job. Returns it once it has ended.
async fn read_back(cfa: &Cfa, id: &str) -> proto::Job {
    let streamed = cfa.watch(id, Some(0)).await.rest().await.pop().unwrap();
    let got = cfa.grpc().get_job(GetJobRequest { job_id: id.into(), ..Default::default() }).await.unwrap();
    let listed = cfa.grpc().list_jobs(ListJobsRequest::default()).await.unwrap().into_inner().jobs;
    assert!(got.into_inner().job.as_ref() == Some(&streamed) && listed.contains(&streamed));
    streamed
}

#[tokio::test]
async fn a_request_at_the_size_limit_is_delivered_and_read_back() {
    let app = quick().start().await;
    let (cfa, facture) = (app.cfa(), Sample::of(Kind::Facture));
    let with_file_of = |bytes: usize| {
        let mut content = facture.file().unwrap();
        content.extend(vec![b' '; bytes - content.len()]);
        let mut paperwork = facture.paperwork();
        paperwork.file = Some(File { content: content.into() });
        (
            proto::SubmitJobRequest {
                work: Some(Work::Facture(paperwork.clone())),
                ..cfa.grpc_request(&facture)
            },
            paperwork,
        )
    };
    let overhead = with_file_of(REQUEST_LIMIT).0.encoded_len() - REQUEST_LIMIT;
    let (request, paperwork) = with_file_of(REQUEST_LIMIT - overhead);
    assert_eq!(request.encoded_len(), REQUEST_LIMIT);

    let id = cfa.grpc().submit_job(request).await.unwrap().into_inner().job_id;
    assert_eq!(read_back(&cfa, &id).await.state(), proto::JobState::Completed);
    assert_eq!(
        app.sim.writes()[0].file,
        Some(Upload::of(&paperwork.file.unwrap().content, "application/pdf"))
    );
}

#[tokio::test]
async fn a_job_can_be_read_back_after_a_10_mb_reply() {
    let app = quick().start().await;
    let (cfa, text) = (app.cfa(), "x".repeat(10_000_000));
    let bodies = [
        (200, format!(r#"{{"cerfa": {{"text": "{text}"}}, "numeroInterne": "D-1"}}"#)),
        (400, format!(r#"{{"description": "{text}"}}"#)),
    ];
    let mut jobs = Vec::new();
    for (status, body) in bodies {
        app.sim.add_rule(Rule::writes().answer(status, body).times(1));
        jobs.push(read_back(&cfa, &cfa.submit(&Sample::dossier()).await).await);
    }
    assert_eq!(jobs[0].result_json, r#"{"numeroInterne":"D-1"}"#);
    assert_eq!(jobs[1].error.as_ref().unwrap().code, "OPCO_REJECTED");
}

#[tokio::test]
async fn an_opco_that_closes_idle_connections_fails_no_job() {
    let app = quick().start().await;
    app.sim.close_idle_connections_after(Some(Duration::from_secs(1)));
    let cfa = app.cfa();
    // With no look-up, a facture on a connection that was closing would need a person.
    for pause in [0, 450, 960, 980, 990, 1_000, 1_100] {
        // The connection stays idle for about as long as the OPCO allows.
        tokio::time::sleep(Duration::from_millis(pause)).await;
        let id = cfa.submit(&Sample::of(Kind::Facture)).await;
        let job = cfa.watch(&id, None).await.rest().await.pop().unwrap();
        assert_eq!((job.state(), job.attempts), (proto::JobState::Completed, 1), "after {pause} ms");
    }
    assert_eq!(app.sim.invoices(OPCO).len(), 7);
}
