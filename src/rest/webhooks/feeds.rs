//! The routes under `/feeds`.

use axum::{
    Json,
    response::{
        IntoResponse, Response, Sse,
        sse::{Event, KeepAlive},
    },
};
use futures_util::StreamExt;
use http::{StatusCode, header};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::Created;
use crate::{
    grpc::refusal_in,
    proto::{self, webhook_service_server::WebhookService},
    refusal::Code,
    rest::{
        Row,
        error::{ErrorReply, Refused},
        extract::{Body, Caller, Path, Query, Service},
    },
    view::time_text,
};

pub fn rows() -> Vec<Row> {
    vec![
        (routes!(create), &[Code::Conflict]),
        (routes!(list), &[]),
        (routes!(delete), &[]),
        (routes!(events), &[Code::CursorExpired]),
    ]
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewFeed {
    /// The names of one or more events. `*` stands for all, those of later versions included.
    #[serde(default)]
    #[schema(required = true)]
    events: Vec<String>,
    /// Leaves the cerfa, which names the apprentice, out of the events.
    #[serde(default)]
    omit_cerfa: bool,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Feed {
    #[schema(format = Uuid)]
    id: String,
    events: Vec<String>,
    omit_cerfa: bool,
    #[schema(format = DateTime)]
    created_at: Option<String>,
}

impl From<proto::Feed> for Feed {
    fn from(proto::Feed { feed_id, events, omit_cerfa, create_time }: proto::Feed) -> Self {
        Self { id: feed_id, events, omit_cerfa, created_at: time_text(create_time) }
    }
}

#[derive(Serialize, ToSchema)]
pub struct FeedList {
    feeds: Vec<Feed>,
}

/// What a hook would get as the POST's body, with an id and a cursor.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct FeedEvent {
    /// The same at each reading.
    id: String,
    /// Give it as `after` to go on from the next event.
    cursor: String,
    event: String,
    tenant_id: String,
    opco_id: Option<String>,
    #[schema(format = DateTime)]
    timestamp: Option<String>,
    /// Null if the stored event was altered.
    #[schema(value_type = Value)]
    data: Option<Box<RawValue>>,
}

impl From<proto::FeedEvent> for FeedEvent {
    fn from(proto::FeedEvent { event_id, cursor, event, tenant_id, body_json }: proto::FeedEvent) -> Self {
        Self {
            id: event_id,
            cursor,
            event,
            tenant_id,
            ..serde_json::from_str(&body_json).unwrap_or_default()
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct FeedPage {
    /// Oldest first. Empty if there is nothing new.
    events: Vec<FeedEvent>,
    /// The next request's `after`.
    cursor: String,
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct FeedQuery {
    /// A cursor of this feed. Without one, reading starts at the oldest event that is kept.
    after: Option<String>,
    /// 50 by default, and 500 at most.
    page_size: Option<i32>,
    /// How many seconds to wait if there is no event yet.
    #[param(maximum = 60)]
    wait: Option<u32>,
}

/// Create a feed
#[utoipa::path(
    post, path = "/feeds", operation_id = "createFeed", request_body = NewFeed,
    responses((status = 201, body = Feed, description = "It keeps the events that are raised from now on."))
)]
pub async fn create(api: Service, caller: Caller, Body(body): Body<NewFeed>) -> Created<Feed> {
    let request = proto::CreateFeedRequest { events: body.events, omit_cerfa: body.omit_cerfa };
    let created = api.create_feed(caller.request(request)).await?.into_inner();
    Ok((StatusCode::CREATED, Json(created.feed.unwrap_or_default().into())))
}

/// List the tenant's feeds
#[utoipa::path(
    get, path = "/feeds", operation_id = "listFeeds",
    responses((status = 200, body = FeedList, description = "Oldest first."))
)]
pub async fn list(api: Service, caller: Caller) -> Result<Json<FeedList>, Refused> {
    let listed = api.list_feeds(caller.request(proto::ListFeedsRequest {})).await?.into_inner();
    Ok(Json(FeedList { feeds: listed.feeds.into_iter().map(Into::into).collect() }))
}

/// Delete a feed and its events
#[utoipa::path(
    delete, path = "/feeds/{feedId}", operation_id = "deleteFeed",
    responses((status = 204, description = "Its streams end."))
)]
pub async fn delete(
    api: Service,
    Path(feed_id): Path<String>,
    caller: Caller,
) -> Result<StatusCode, Refused> {
    api.delete_feed(caller.request(proto::DeleteFeedRequest { feed_id })).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Read a feed from a cursor
#[utoipa::path(
    get, path = "/feeds/{feedId}/events", operation_id = "readFeed",
    params(
        FeedQuery,
        ("Last-Event-ID" = Option<String>, Header, nullable = false, description = "Takes the place of `after`."),
    ),
    responses(
        (status = 200, content((FeedPage = "application/json"), ("text/event-stream")),
            description = "One page or, with `Accept: text/event-stream`, server-sent events. Each of those holds \
                a `FeedEvent` as JSON, with its cursor as the id. An event named `error` holds an `ErrorReply`, \
                and ends the stream."),
    )
)]
pub async fn events(
    api: Service,
    Path(feed_id): Path<String>,
    Query(query): Query<FeedQuery>,
    caller: Caller,
) -> Result<Response, Refused> {
    let text = |name| caller.0.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
    let after = text("last-event-id").filter(|id| !id.is_empty()).or(query.after).unwrap_or_default();
    if !text(header::ACCEPT.as_str()).is_some_and(|types| types.contains("text/event-stream")) {
        let (page_size, wait_seconds) = (query.page_size.unwrap_or_default(), query.wait.unwrap_or_default());
        let request = proto::ReadFeedRequest { feed_id, after, page_size, wait_seconds };
        let page = api.read_feed(caller.request(request)).await?.into_inner();
        let events = page.events.into_iter().map(Into::into).collect();
        return Ok(Json(FeedPage { events, cursor: page.cursor }).into_response());
    }

    let stream =
        api.watch_feed(caller.request(proto::WatchFeedRequest { feed_id, after })).await?.into_inner();
    let events = stream.map(|next| match next {
        Ok(next) => {
            let event = FeedEvent::from(next.event.unwrap_or_default());
            // The OPCO's own JSON may have line breaks, which would end the field. They are only white space.
            serde_json::to_string(&event)
                .map(|json| Event::default().id(event.cursor).data(json.replace(['\r', '\n'], " ")))
                .map_err(axum::Error::new)
        }
        Err(status) => Event::default().event("error").json_data(ErrorReply::from(refusal_in(&status))),
    });
    Ok(Sse::new(events).keep_alive(KeepAlive::default()).into_response())
}
