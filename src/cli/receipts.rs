//! `history` and `receipt`: a job's calls, and what people did to it.

use std::io;

use super::{
    args::Caller,
    error::{Exit, Result},
    output::{Output, fields, line, object, table},
    tables,
};
use crate::{
    proto::{Action, CallRecord, GetJobHistoryRequest, GetReceiptRequest, Receipt},
    view::{HistoryView, ReceiptView},
};

pub async fn history(job_id: String, caller: &Caller, out: Output) -> Result<Exit> {
    let request = GetJobHistoryRequest { job_id, ..Default::default() };
    let history =
        caller.jobs().await?.get_job_history(request).await?.into_inner().history.unwrap_or_default();
    if out.json {
        object(None, HistoryView::from(history))?;
    } else {
        print_calls(&history.calls, history.unlisted_attempts)?;
        print_actions(&history.actions)?;
    }
    Ok(Exit::Done)
}

pub async fn receipt(job_id: String, caller: &Caller, out: Output) -> Result<Exit> {
    let request = GetReceiptRequest { job_id, ..Default::default() };
    let reply = caller.jobs().await?.get_receipt(request).await?.into_inner();
    if out.json {
        object(None, ReceiptView::from(reply))?;
        return Ok(Exit::Done);
    }
    reply.receipt.iter().try_for_each(print_receipt)?;
    for earlier in &reply.earlier {
        line("")?;
        line("An earlier job had the same id:")?;
        print_receipt(earlier)?;
    }
    Ok(Exit::Done)
}

fn print_receipt(receipt: &Receipt) -> io::Result<()> {
    fields([
        ("job", &receipt.job_id),
        ("opco", &receipt.opco_id),
        ("type", &receipt.r#type().to_string()),
        ("status", &receipt.state().to_string()),
        ("error", &receipt.error_code),
        ("resumes", &receipt.resumes),
    ])?;
    tables::paperwork(&receipt.reference, receipt.subject.as_ref(), receipt.numbers.as_ref())?;
    tables::step_remarks(&receipt.steps)?;
    line("")?;
    print_calls(&receipt.calls, receipt.unlisted_attempts)?;
    line("")?;
    let digests = receipt.calls.iter().flat_map(|call| {
        let parts = [("json", &call.json_sha256), ("file", &call.file_sha256)];
        let sent = parts.into_iter().filter(|(_, digest)| !digest.is_empty());
        sent.map(|(part, digest)| [call.step.clone(), call.attempt.to_string(), part.into(), digest.clone()])
    });
    table(["STEP", "ATTEMPT", "PART", "SHA-256"], digests)?;
    print_actions(&receipt.actions)
}

fn print_calls(calls: &[CallRecord], unlisted: u32) -> io::Result<()> {
    let text = |number: Option<u32>| number.map(|number| number.to_string()).unwrap_or_default();
    let row = |call: &CallRecord| {
        [
            call.step.clone(),
            call.attempt.to_string(),
            tables::time(call.send_time),
            text(call.duration_ms),
            text(call.http_status),
            call.outcome().to_string(),
            format!("{} {}", call.cause, call.message),
        ]
    };
    table(["STEP", "ATTEMPT", "SENT (UTC)", "MS", "HTTP", "OUTCOME", "CAUSE"], calls.iter().map(row))?;
    if unlisted > 0 {
        line(&format!("{unlisted} more attempts are not listed."))?;
    }
    Ok(())
}

fn print_actions(actions: &[Action]) -> io::Result<()> {
    if actions.is_empty() {
        return Ok(());
    }
    let row = |action: &Action| {
        [
            action.r#type().to_string(),
            action.actor().to_string(),
            tables::time(action.time),
            action.note.clone(),
        ]
    };
    line("")?;
    table(["ACTION", "BY", "TIME (UTC)", "NOTE"], actions.iter().map(row))
}
