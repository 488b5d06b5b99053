//! `feeds`: makes, lists, follows and deletes feeds of events.

use std::{collections::BTreeMap, fs, io, io::Write, path::Path};

use serde_json::{
    Value, json,
    value::{RawValue, to_raw_value},
};

use super::{
    args::{Caller, FeedAction, FeedScope, Following},
    connection::Connection,
    error::{Error, Exit, Result},
    output::{Output, is_closed, line, object, table},
    retry::with_retries,
    tables,
};
use crate::{
    proto::{
        CreateFeedRequest, DeleteFeedRequest, Feed, FeedEvent, ListFeedsRequest, ReadFeedRequest,
        webhook_service_client::WebhookServiceClient,
    },
    view::time_text,
};

const PAGE_SIZE: i32 = 500;
/// Under the minute after which proxies commonly close a silent request.
const WAIT_SECONDS: u32 = 30;
/// The fields of an event's `data` that tell what it is about.
const SUMMARY: [&str; 7] =
    ["jobId", "syncId", "status", "numeroInterne", "numeroInterneFacture", "etat", "reference"];

type Client = WebhookServiceClient<Connection>;

pub async fn run(action: Option<FeedAction>, scope: FeedScope, caller: &Caller, out: Output) -> Result<Exit> {
    let mut client = Client::new(caller.connect_in(&scope).await?);
    match action {
        None | Some(FeedAction::List) => {
            print_feeds(&client.list_feeds(ListFeedsRequest {}).await?.into_inner().feeds, out)?;
        }
        Some(FeedAction::Create { events, omit_cerfa }) => {
            let created = client.create_feed(CreateFeedRequest { events, omit_cerfa }).await?;
            print_feeds(created.into_inner().feed.as_slice(), out)?;
        }
        Some(FeedAction::Follow(options)) => follow(client, options, &scope, out).await?,
        Some(FeedAction::Delete { feed_id, consent }) => {
            consent.obtain(&format!("This deletes the feed {feed_id} and its events, read or not."))?;
            client.delete_feed(DeleteFeedRequest { feed_id }).await?;
            out.done("deleted", "The feed is deleted.")?;
        }
    }
    Ok(Exit::Done)
}

fn print_feeds(feeds: &[Feed], out: Output) -> io::Result<()> {
    if out.json {
        return feeds.iter().try_for_each(|Feed { feed_id, events, omit_cerfa, create_time }| {
            let created = time_text(*create_time);
            object(
                None,
                json!({"id": feed_id, "events": events, "omitCerfa": omit_cerfa, "createdAt": created}),
            )
        });
    }
    let row = |feed: &Feed| {
        let cerfa = if feed.omit_cerfa { "omitted" } else { "included" };
        [feed.feed_id.clone(), tables::time(feed.create_time), cerfa.into(), feed.events.join(",")]
    };
    table(["FEED", "CREATED (UTC)", "CERFA", "EVENTS"], feeds.iter().map(row))
}

async fn follow(mut client: Client, options: Following, scope: &FeedScope, out: Output) -> Result<()> {
    let Following { feed_id, after, cursor_file, no_wait, retry } = options;
    let saved = cursor_file.as_deref().map(load_cursor).transpose()?;
    let mut request = ReadFeedRequest {
        feed_id,
        after: after.or(saved).unwrap_or_default(),
        page_size: PAGE_SIZE,
        wait_seconds: if no_wait { 0 } else { WAIT_SECONDS },
    };
    loop {
        let page = with_retries(retry, async || client.read_feed(request.clone()).await).await?.into_inner();
        page.events.iter().try_for_each(|event| print_event(event, scope, out))?;
        // The cursor must not pass events that went to a closed pipe.
        if is_closed() {
            return Ok(());
        }
        if let Some(path) = cursor_file.as_deref().filter(|_| page.cursor != request.after) {
            let unwritable = |error| Error::usage(format!("cannot write {}: {error}", path.display()));
            save_cursor(path, &page.cursor).map_err(unwritable)?;
        }
        if no_wait && page.events.is_empty() {
            return Ok(());
        }
        request.after = page.cursor;
    }
}

fn print_event(event: &FeedEvent, scope: &FeedScope, out: Output) -> io::Result<()> {
    if out.json {
        // The body's fields stay as text, since parsing them would round the OPCO's numbers.
        let mut fields: BTreeMap<&str, Box<RawValue>> =
            serde_json::from_str(&event.body_json).unwrap_or_default();
        let FeedEvent { event_id, cursor, event, tenant_id, .. } = event;
        for (name, text) in [("id", event_id), ("cursor", cursor), ("event", event), ("tenantId", tenant_id)]
        {
            fields.insert(name, to_raw_value(text)?);
        }
        return object(None, fields);
    }
    let body: Value = serde_json::from_str(&event.body_json).unwrap_or_default();
    let about = SUMMARY.iter().filter_map(|name| Some(format!("{name}={}", body["data"][name].as_str()?)));
    let about =
        scope.is_all_tenants().then(|| format!("tenantId={}", event.tenant_id)).into_iter().chain(about);
    let [time, opco] = ["timestamp", "opcoId"].map(|name| body[name].as_str().unwrap_or_default());
    line(&format!("{time}  {}  {opco}  {}  {}", event.cursor, event.event, Vec::from_iter(about).join(" ")))
}

fn load_cursor(path: &Path) -> Result<String> {
    match fs::read_to_string(path) {
        Ok(text) => Ok(text.trim().into()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        Err(error) => Err(Error::unreadable(path, error)),
    }
}

/// Renames a complete file into place, so that a crash leaves the old cursor or the new one.
fn save_cursor(path: &Path, cursor: &str) -> io::Result<()> {
    let draft = path.with_added_extension("new");
    let mut file = fs::File::create(&draft)?;
    writeln!(file, "{cursor}")?;
    file.sync_all()?;
    fs::rename(draft, path)
}
