//! `status`, `jobs`, `cancel` and `resolve`: commands that do not retry a failed call.

use serde_json::Value;

use super::{
    args::{Caller, Filter, ResolveOptions},
    error::{Exit, Result},
    output::{Output, note, object},
    tables,
};
use crate::{
    proto::{CancelJobRequest, GetJobRequest, ListJobsRequest, Resolution, ResolveJobRequest},
    view::CountsView,
};

const LARGEST_PAGE: u32 = 500;

pub async fn status(job_id: String, caller: &Caller, out: Output) -> Result<Exit> {
    let request = GetJobRequest { job_id, ..Default::default() };
    let job = caller.jobs().await?.get_job(request).await?.into_inner().job.unwrap_or_default();
    let exit = Exit::of(&job);
    out.job(job)?;
    Ok(exit)
}

pub async fn list(filter: Filter, caller: &Caller, out: Output) -> Result<Exit> {
    let mut client = caller.jobs().await?;
    let mut request = ListJobsRequest {
        state: filter.status.unwrap_or_default().into(),
        r#type: filter.job_type.unwrap_or_default().into(),
        opco_id: filter.opco.unwrap_or_default(),
        error_code: filter.error_code.unwrap_or_default().to_uppercase(),
        created_after: filter.since.map(Into::into),
        created_before: filter.before.map(Into::into),
        reference: filter.reference.unwrap_or_default(),
        id_prefix: filter.id_prefix.unwrap_or_default(),
        ..Default::default()
    };
    if filter.count {
        let reply = client.list_jobs(ListJobsRequest { count: true, page_size: 1, ..request }).await?;
        let counts = reply.into_inner().counts.unwrap_or_default();
        if out.json { object(None, CountsView::from(counts)) } else { tables::counts(&counts) }?;
        return Ok(Exit::Done);
    }
    let mut wanted = filter.limit;
    let mut rows = Vec::new();
    loop {
        request.page_size = wanted.min(LARGEST_PAGE) as i32;
        let page = client.list_jobs(request.clone()).await?.into_inner();
        wanted = wanted.saturating_sub(page.jobs.len() as u32);
        if out.json {
            page.jobs.into_iter().try_for_each(|job| out.job(job))?;
        } else {
            rows.extend(page.jobs);
        }
        request.page_token = page.next_page_token;
        if wanted == 0 || request.page_token.is_empty() {
            break;
        }
    }
    if !out.json {
        tables::list(&rows)?;
    }
    if !request.page_token.is_empty() {
        note("There are older jobs: raise --limit to see them.")?;
    }
    Ok(Exit::Done)
}

pub async fn cancel(job_id: String, caller: &Caller, out: Output) -> Result<Exit> {
    let request = CancelJobRequest { job_id, ..Default::default() };
    out.job(caller.jobs().await?.cancel_job(request).await?.into_inner().job.unwrap_or_default())?;
    Ok(Exit::Done)
}

pub async fn resolve(job_id: String, options: ResolveOptions, caller: &Caller, out: Output) -> Result<Exit> {
    let (note, revision) = (options.note.unwrap_or_default(), options.revision);
    let mut request = ResolveJobRequest { job_id, note, revision, ..Default::default() };
    request.set_resolution(match (options.resend, options.abandon) {
        (true, _) => Resolution::Resend,
        (_, true) => Resolution::Abandon,
        _ => Resolution::Arrived,
    });
    if options.arrived {
        let numbers = [
            ("numeroInterne", options.numero_interne),
            ("numeroExterne", options.numero_externe),
            ("numeroInterneFacture", options.numero_interne_facture),
        ];
        let given: Value = numbers.into_iter().filter_map(|(name, number)| Some((name, number?))).collect();
        request.result_json = given.to_string();
    }
    out.job(caller.jobs().await?.resolve_job(request).await?.into_inner().job.unwrap_or_default())?;
    Ok(Exit::Done)
}
