//! Every REST route. A test compares this list with the router.

use serde_json::json;
use strum::IntoEnumIterator;

use super::{one_of, operation::Operation, paperwork};
use crate::{
    job::{FailureCode, Kind},
    proto::{DeliveryState, JobState, JobType, Priority},
    refusal::Code::{
        BacklogFull, Conflict, IdempotencyKeyReused, NotFound, NotSupported, OpcoError, OpcoForbidden,
        UnknownOpco,
    },
    rest::{health::Health, jobs, opcos, submit, syncs, tenants, webhooks},
    view::JobView,
};

pub fn all() -> impl Iterator<Item = Operation> {
    let groups = [
        ("Paperwork", paperwork()),
        ("Jobs", jobs()),
        ("Webhooks", hooks()),
        ("Sync", sync()),
        ("OPCO", opco()),
        ("Service", service()),
    ];
    groups
        .into_iter()
        .flat_map(|(tag, operations)| operations.into_iter().map(|operation| operation.tag(tag)))
}

fn paperwork() -> Vec<Operation> {
    let mut operations = Vec::new();
    for kind in Kind::iter().map(Some).chain([None]) {
        let (route, what) = match kind {
            Some(kind) => (format!("{}s", kind.name()), kind.name()),
            None => ("dossiers/complet".to_owned(), "dossier and what goes with it"),
        };
        let name = paperwork::schema_name(kind);
        for (prefix, suffix, how) in [("/{opcoId}", "", ""), ("", "ByQuery", ", with the OPCO in the query")]
        {
            let (path, id) = (format!("{prefix}/{route}"), format!("submit{name}{suffix}"));
            operations.push(
                queues_a_job(Operation::new("post", &path, &id, &format!("Queue a {what}{how}")))
                    .query::<submit::Options>()
                    .values("priority", one_of::<Priority>())
                    .takes_content(paperwork::content(kind))
                    .gives::<submit::Validated>(200, "With `validateOnly`: the request has no fault.")
                    .refuses(&[NotFound, Conflict]),
            );
        }
    }
    operations
}

fn queues_a_job(operation: Operation) -> Operation {
    let meaning = "The same key with the same request names the same job.";
    operation
        .header("Idempotency-Key", json!({ "type": "string", "maxLength": 255 }), meaning)
        .gives::<submit::Accepted>(202, "The job is stored, and will be carried out.")
        .gives::<submit::Accepted>(200, "The idempotency key was seen before: this is the first job.")
        .refuses(&[UnknownOpco, IdempotencyKeyReused, BacklogFull, NotSupported])
}

fn jobs() -> Vec<Operation> {
    let on_job = |method, action, id, summary| {
        Operation::new(method, &format!("/{{opcoId}}/jobs/{{jobId}}{action}"), id, summary)
    };
    vec![
        Operation::new("get", "/{opcoId}/jobs", "listJobs", "List the tenant's jobs, newest first")
            .query::<jobs::Filter>()
            .values("status", one_of::<JobState>())
            .values("type", one_of::<JobType>())
            .values("errorCode", json!(Vec::from_iter(FailureCode::iter().map(FailureCode::name))))
            .gives::<jobs::JobPage>(200, "One page.")
            .refuses(&[UnknownOpco]),
        on_job("get", "", "getJob", "Read a job").gives::<JobView>(200, "The job as it stands."),
        on_job("get", "/events", "streamJobStatus", "Follow a job to its end")
            .query::<jobs::Resume>()
            .header("Last-Event-ID", json!({ "type": "integer", "minimum": 0 }), "The last revision seen.")
            .gives_content(
                200,
                "Server-sent events. Each holds a `Job` as JSON, with its revision as the id. \
                 An event named `error` holds an `ErrorReply`, and ends the stream.",
                json!({ "text/event-stream": {} }),
            )
            .gives_nothing(204, "The job has ended, and the caller has seen its last revision."),
        on_job("post", "/cancel", "cancelJob", "Cancel a job that has no call out or in doubt")
            .gives::<JobView>(200, "The cancelled job.")
            .refuses(&[Conflict]),
        on_job("post", "/resolve", "resolveJob", "Settle a job that failed with OUTCOME_UNKNOWN")
            .takes::<jobs::Resolve>()
            .gives::<JobView>(200, "The job, completed or under way again.")
            .refuses(&[Conflict]),
    ]
}

fn hooks() -> Vec<Operation> {
    let on_hook = |method, action, id, summary| {
        Operation::new(method, &format!("/webhooks/{{webhookId}}{action}"), id, summary)
    };
    vec![
        Operation::new("post", "/webhooks", "createWebhook", "Register a webhook")
            .takes::<webhooks::NewWebhook>()
            .gives::<webhooks::Webhook>(201, "The hook, with its secret, which is never shown again.")
            .refuses(&[Conflict]),
        Operation::new("get", "/webhooks", "listWebhooks", "List the tenant's webhooks")
            .gives::<webhooks::WebhookList>(200, "Oldest first."),
        on_hook("delete", "", "deleteWebhook", "Delete a webhook and its deliveries")
            .gives_nothing(204, "No try begins from now on."),
        on_hook("post", "/test", "testWebhook", "Send a `webhook.test` event")
            .gives::<webhooks::Delivery>(202, "The queued delivery."),
        on_hook("get", "/deliveries", "listDeliveries", "List a webhook's deliveries, newest first")
            .query::<webhooks::DeliveryFilter>()
            .values("status", one_of::<DeliveryState>())
            .gives::<webhooks::DeliveryPage>(200, "One page."),
        on_hook("post", "/deliveries/{deliveryId}/redeliver", "redeliver", "Send a delivery again")
            .gives::<webhooks::Delivery>(202, "The delivery, with all its tries before it."),
    ]
}

fn sync() -> Vec<Operation> {
    let on_poll =
        |method, id, summary| Operation::new(method, "/{opcoId}/poll", id, summary).refuses(&[UnknownOpco]);
    vec![
        queues_a_job(Operation::new("post", "/{opcoId}/sync", "startSync", "Queue a sync"))
            .gives::<submit::Accepted>(200, "Or a sync is under way, and this is it."),
        on_poll("put", "setPoll", "Subscribe to regular syncs, change their interval or resume them")
            .takes::<syncs::NewPoll>()
            .gives::<syncs::Poll>(200, "The subscription.")
            .refuses(&[NotSupported]),
        on_poll("get", "getPoll", "Read the subscription").gives::<syncs::Poll>(200, "The subscription."),
        on_poll("delete", "deletePoll", "Unsubscribe").gives_nothing(204, "Its key is no longer kept."),
    ]
}

fn opco() -> Vec<Operation> {
    let questions = [
        Operation::new("get", "/{opcoId}/status", "getOpcoStatus", "Ask the OPCO how it is")
            .gives::<opcos::OpcoStatus>(200, "Its answer."),
        Operation::new("get", "/{opcoId}/cfakeyinfo", "getCfaKeyInfo", "Ask until when a CFA's key is valid")
            .query::<opcos::KeyQuestion>()
            .gives::<opcos::KeyInfo>(200, "The OPCO's answer."),
    ];
    questions.map(|question| question.refuses(&[UnknownOpco, NotSupported, OpcoForbidden, OpcoError])).into()
}

fn service() -> Vec<Operation> {
    vec![
        Operation::new("post", "/tenant/key", "replaceApiKey", "Move the tenant to a new key")
            .takes::<tenants::NewKey>()
            .gives_nothing(204, "The old key is refused from now on.")
            .refuses(&[NotFound, Conflict]),
        Operation::new("get", "/health", "getHealth", "Tell whether both stores answer")
            .public()
            .gives::<Health>(200, "They do.")
            .gives::<Health>(503, "One does not."),
        Operation::new("get", "/doc", "getDoc", "This document").public().gives_content(
            200,
            "OpenAPI 3.0.",
            json!({ "application/json": { "schema": { "type": "object" } } }),
        ),
    ]
}
