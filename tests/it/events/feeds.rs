//! Making feeds, and reading them by pages and as streams.

use tonic::Code;

use super::*;

#[tokio::test]
async fn a_feed_gives_what_a_hook_gets_in_order_and_by_pages() {
    let app = setup().replicas(2).start().await;
    let cfa = app.cfa();
    let elsewhere = cfa.via(&app.replicas[1]);
    cfa.deliver(&Sample::dossier()).await;
    assert_eq!(app.count("deliveries").await, 0);
    let (mut feed, hook) = (Feed::new(&cfa, &["*"]).await, Hook::new(&cfa, &["job.completed"]).await);
    let listed = elsewhere.get("/feeds").reply().await.expect(200)["feeds"].take();
    let created_at = &listed[0]["createdAt"];
    assert_eq!(
        listed,
        json!([{"id": feed.id, "events": ["*"], "omitCerfa": false, "createdAt": created_at}])
    );
    assert_eq!(cfa.get("/webhooks").reply().await.expect(200)["webhooks"].as_array().unwrap().len(), 1);
    assert!(feed.read(&elsewhere).await.is_empty());

    let job = cfa.deliver(&Sample::of(Kind::Composite)).await;
    let steps = job["progress"]["total"].as_u64().unwrap();
    let (mut again, mut events) = (feed.clone(), Vec::new());
    for _ in 0..=steps {
        events.extend(feed.take(elsewhere.get(&format!("{}&pageSize=1", feed.next_page()))).await);
        assert_eq!(events.last().unwrap()["cursor"], feed.cursor);
    }
    assert!(feed.read(&cfa).await.is_empty());
    assert_eq!(again.read(&cfa).await, events);
    assert_eq!(again.cursor, feed.cursor);

    let mut last = events.pop().unwrap();
    let progress = events.iter().map(|event| event["data"]["progress"]["completed"].as_u64().unwrap());
    assert_eq!(Vec::from_iter(progress), Vec::from_iter(1..=steps));
    let tenant = tenant_id(&cfa).await;
    assert_eq!([&last["tenantId"], &last["data"]["tenantId"]], [&tenant, &tenant]);
    last.as_object_mut().unwrap().retain(|name, _| name != "id" && name != "cursor");
    assert_eq!(last, hook.receiver.wait_for(1).await[0].body);
}

#[tokio::test]
async fn readers_that_wait_get_each_event_and_resume_on_another_replica() {
    let app = setup().replicas(2).start().await;
    let cfa = app.cfa();
    let elsewhere = cfa.via(&app.replicas[1]);
    let mut feed = Feed::new(&cfa, &["job.completed"]).await;
    let mut grpc = WebhookServiceClient::new(elsewhere.channel.clone());
    let request = proto::WatchFeedRequest { feed_id: feed.id.clone(), after: String::new() };
    let mut watched = grpc.watch_feed(request).await.unwrap().into_inner();
    let (mut stream, mut ids) = (feed.stream(&elsewhere).await, Vec::new());
    for _ in 0..3 {
        let (waiting, dossier) = (elsewhere.get(&format!("{}&wait=60", feed.next_page())), Sample::dossier());
        let (page, job) = tokio::join!(feed.take(waiting), cfa.deliver(&dossier));
        let sent = stream.next().await.unwrap();
        assert_eq!((&sent.data["data"], sent.id.as_ref()), (&job, Some(&feed.cursor)));
        assert_eq!(page, [sent.data]);
        let message = in_time("an event", watched.message()).await.unwrap().unwrap().event.unwrap();
        assert_eq!(serde_json::from_str::<Value>(&message.body_json).unwrap()["data"], job);
        assert_eq!(
            [message.cursor, message.tenant_id],
            [&*feed.cursor, page[0]["tenantId"].as_str().unwrap()]
        );
        ids.push(sent.id.unwrap());
    }

    let resume =
        cfa.get(&feed.next_page()).header("accept", "text/event-stream").header("last-event-id", &ids[0]);
    let mut resumed = resume.events().await;
    for id in &ids[1..] {
        assert_eq!(resumed.next().await.unwrap().id.as_ref(), Some(id));
    }
    assert!(feed.take(cfa.get(&format!("{}&wait=1", feed.next_page()))).await.is_empty());
}

async fn last_error(stream: Events) -> Value {
    let last = stream.rest().await.pop().unwrap();
    assert_eq!(last.name.as_deref(), Some("error"));
    last.data["error"]["code"].clone()
}

#[tokio::test]
async fn a_stream_ends_when_its_feed_is_deleted_its_key_is_replaced_or_its_replica_stops() {
    let mut app = setup().set("jobs.retention", "1s").replicas(2).start().await;
    let (cfa, renewed) = (app.cfa(), app.cfa());
    let (deleted, kept) = (Feed::new(&cfa, &["*"]).await, Feed::new(&cfa, &["*"]).await);
    let stream = deleted.stream(&cfa.via(&app.replicas[1])).await;
    cfa.post(Kind::Dossier.route()).json(&Sample::dossier().body).reply().await.accepted();
    let rows = format!("deliveries WHERE hook = '{}'", deleted.id);
    until("the events", async || app.count(&rows).await == 2).await;
    cfa.request(Method::DELETE, &deleted.path()).reply().await.expect(204);
    assert_eq!(last_error(stream).await, "NOT_FOUND");
    cfa.get(&deleted.next_page()).reply().await.refused(404, "NOT_FOUND");
    until("the deleted feed's events to go", async || app.count(&rows).await == 0).await;

    let stream = kept.stream(&cfa).await;
    assert!(cfa.post("/tenant/key").json(&json!({"newApiKey": renewed.key})).reply().await.status < 300);
    assert_eq!(last_error(stream).await, "HTTP_ERROR");

    let mut stream = kept.stream(&renewed).await;
    assert_eq!(stream.next().await.unwrap().data["event"], "job.progress");
    assert!(app.replicas[0].stop(Signal::SIGTERM).await.success());
    assert_eq!(last_error(stream).await, "UNAVAILABLE");
}

#[tokio::test]
async fn bad_requests_and_strangers_are_refused() {
    let app = setup().start().await;
    let (cfa, stranger) = (app.cfa(), app.cfa());
    let (feed, mut other, hook) =
        (Feed::new(&cfa, &["*"]).await, Feed::new(&cfa, &["*"]).await, Hook::new(&cfa, &["*"]).await);
    other.read(&cfa).await;
    for query in [&other.cursor, "x", "%00", "&wait=61", "&pageSize=-1", "&cursor=x"] {
        cfa.get(&format!("{}{query}", feed.next_page())).reply().await.refused(400, "VALIDATION_ERROR");
    }
    for body in
        [json!({}), json!({"events": ["job.*"]}), json!({"events": ["*"], "url": hook.receiver.url()})]
    {
        cfa.post("/feeds").json(&body).reply().await.refused(400, "VALIDATION_ERROR");
    }
    for request in [
        stranger.get(&feed.next_page()),
        stranger.request(Method::DELETE, &feed.path()),
        cfa.get(&format!("/feeds/{}/events", hook.id)),
        cfa.post(&format!("/webhooks/{}/test", feed.id)),
    ] {
        request.reply().await.refused(404, "NOT_FOUND");
    }
    let request = proto::WatchFeedRequest { feed_id: feed.id.clone(), after: String::new() };
    let refusal = WebhookServiceClient::new(stranger.channel.clone()).watch_feed(request).await.unwrap_err();
    assert_eq!(refusal.code(), Code::NotFound);
    stranger.deliver(&Sample::dossier()).await;
    assert_eq!(app.count("deliveries").await, 0);

    for _ in 2..20 {
        Feed::new(&cfa, &["job.failed"]).await;
    }
    let error = cfa.post("/feeds").json(&json!({"events": ["*"]})).reply().await.refused(409, "CONFLICT");
    assert!(error["message"].as_str().unwrap().contains("20 feeds"));
    Hook::new(&cfa, &["*"]).await;
}

#[tokio::test]
async fn an_altered_event_is_shown_empty_and_a_page_ends_at_its_size_limit() {
    let app = setup().start().await;
    let cfa = app.cfa();
    let mut feed = Feed::new(&cfa, &["job.completed"]).await;
    deliver_many(&cfa, 2).await;
    app.sql("UPDATE deliveries SET body = body || repeat('x', 4 << 20)::bytea").await;
    let job = cfa.deliver(&Sample::dossier()).await;
    for data in [json!(null), json!(null), job] {
        let page = feed.read(&cfa).await;
        assert_eq!((&page[0]["event"], data_in(&page)), (&json!("job.completed"), vec![data]));
    }
}

#[tokio::test]
async fn a_stream_catches_up_over_many_pages() {
    let app = setup().start().await;
    let cfa = app.cfa();
    let mut feed = Feed::new(&cfa, &["*"]).await;
    deliver_many(&cfa, 80).await;
    let mut stream = feed.stream(&cfa).await;
    let events = feed.take(cfa.get(&format!("{}&pageSize=500", feed.next_page()))).await;
    assert_eq!(events.len(), 160);
    for event in events {
        assert_eq!(stream.next().await.unwrap().data, event);
    }
}

#[tokio::test]
async fn a_replica_at_its_limit_of_readers_still_gives_pages() {
    let app = setup().start().await;
    let cfa = app.cfa();
    let mut feed = Feed::new(&cfa, &["job.completed"]).await;
    let request = proto::WatchFeedRequest { feed_id: feed.id.clone(), after: String::new() };
    let watch = async || WebhookServiceClient::new(cfa.channel.clone()).watch_feed(request.clone()).await;
    // A slow machine refuses some for a while.
    let open = || eventually("room for a stream", async || watch().await.ok());
    let mut streams = join_all((0..1_000).map(|_| open())).await;
    assert_eq!(watch().await.unwrap_err().code(), Code::Unavailable);
    cfa.get(&format!("{}&wait=1", feed.next_page())).reply().await.refused(503, "UNAVAILABLE");
    assert!(feed.read(&cfa).await.is_empty());
    streams.pop();
    open().await;
}
