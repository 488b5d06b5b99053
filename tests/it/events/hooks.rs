//! Making and removing hooks, and where they may point.

use super::*;

#[tokio::test]
async fn a_hook_is_created_listed_tested_and_deleted_on_every_replica() {
    let app = setup().replicas(2).start().await;
    let (cfa, receiver) = (app.cfa(), Receiver::start().await);
    let elsewhere = cfa.via(&app.replicas[1]);
    let typed = [" Job.Completed", "job.failed", "job.completed"];
    let mut created = create_hook(&cfa, &format!(" {} ", receiver.url()), &typed).await.expect(201);
    assert_eq!(created["url"], receiver.url());
    assert_eq!(created["events"], json!(["job.completed", "job.failed"]));
    let secret = created.as_object_mut().unwrap().remove("secret").unwrap();
    assert!(secret.as_str().unwrap().starts_with("whsec_"));
    assert_eq!(elsewhere.get("/webhooks").reply().await.expect(200), json!({"webhooks": [created]}));

    let path = format!("/webhooks/{}", created["id"].as_str().unwrap());
    let queued = elsewhere.post(&format!("{path}/test")).reply().await.expect(202);
    let post = receiver.wait_for(1).await.remove(0);
    assert_eq!((post.header("webhook-id"), &post.body), (queued["id"].as_str().unwrap(), &queued["body"]));
    assert_eq!(post.body["event"], "webhook.test");

    cfa.request(Method::DELETE, &path).reply().await.expect(204);
    assert_eq!(elsewhere.get("/webhooks").reply().await.expect(200), json!({"webhooks": []}));
    elsewhere.deliver(&Sample::dossier()).await;
    assert_eq!(app.count("deliveries WHERE event <> 0").await, 0);
    cfa.request(Method::DELETE, &path).reply().await.refused(404, "NOT_FOUND");
}

#[tokio::test]
async fn bad_hooks_are_refused_with_each_fault() {
    let app = setup().start().await;
    let (cfa, receiver) = (app.cfa(), Receiver::start().await);
    let url = receiver.url();
    for (url, events, paths) in [
        ("", &[][..], &["url", "events"][..]),
        ("localhost/hook", &["job.completed"], &["url"]),
        (&url.replace("http", "ftp"), &["job.completed"], &["url"]),
        (&format!("{url}{}", "a".repeat(2_048)), &["job.completed"], &["url"]),
        (&url, &["job.completed", "job.done"], &["events[1]"]),
        (&url, &["webhook.test"], &["events[0]"]),
    ] {
        let error = create_hook(&cfa, url, events).await.refused(400, "VALIDATION_ERROR");
        assert_eq!(
            Vec::from_iter(error["details"].as_array().unwrap().iter().map(|fault| &fault["path"])),
            paths
        );
    }
    for _ in 0..20 {
        create_hook(&cfa, &url, &["job.failed"]).await.expect(201);
    }
    let error = create_hook(&cfa, &url, &["job.failed"]).await.refused(409, "CONFLICT");
    assert!(error["message"].as_str().unwrap().contains("20 webhooks"));
    create_hook(&app.cfa(), &url, &["job.failed"]).await.expect(201);
}

/// Spellings of the receiver's own address.
fn inward_urls(receiver: &Receiver) -> Vec<String> {
    let hosts = ["127.0.0.1", "localhost", "LOCALHOST", "[::ffff:127.0.0.1]", "2130706433", "0x7f.1"];
    let urls = hosts.map(|host| {
        ["http", "https"].map(|scheme| format!("{scheme}://{host}:{}/", receiver.address.port()))
    });
    urls.concat()
}

#[tokio::test]
async fn a_hook_aimed_inward_is_refused_when_it_is_made() {
    let (app, receiver) = (App::start().await, Receiver::start().await);
    for url in inward_urls(&receiver) {
        let error = create_hook(&app.cfa(), &url, &["job.completed"]).await.refused(400, "VALIDATION_ERROR");
        assert!(error["message"].as_str().unwrap().contains("private address"), "{url}: {error}");
    }
    assert_eq!(receiver.connections(), 0);
}

#[tokio::test]
async fn a_hook_cannot_be_changed_to_aim_inward() {
    let mut app = setup().role("api").start().await;
    let (cfa, receiver) = (app.cfa(), Receiver::start().await);
    let hook = Hook::new(&cfa, &["job.completed"]).await;
    let strict = app.add_replica_with(|setup| setup.set("webhooks.allow_private_targets", ())).await;
    let cfa = cfa.via(&app.replicas[strict]);
    for url in inward_urls(&receiver) {
        let error = hook.patch(&cfa, json!({"url": url})).await.refused(400, "VALIDATION_ERROR");
        assert!(error["message"].as_str().unwrap().contains("private address"), "{url}: {error}");
    }
    assert_eq!(cfa.get("/webhooks").reply().await.expect(200)["webhooks"][0]["url"], hook.receiver.url());
}

#[tokio::test]
async fn a_change_of_events_holds_on_every_replica_and_leaves_the_rest() {
    let app = setup().replicas(2).start().await;
    let cfa = app.cfa();
    let hook = Hook::new(&cfa, &["job.failed"]).await;
    for bad in
        [json!({"events": []}), json!({"events": ["job.done"]}), json!({"url": ""}), json!({"secret": "x"})]
    {
        hook.patch(&cfa, bad).await.refused(400, "VALIDATION_ERROR");
    }
    let mut expected = cfa.get("/webhooks").reply().await.expect(200)["webhooks"][0].take();
    expected["events"] = json!(["*"]);
    assert_eq!(hook.patch(&cfa, json!({"events": ["job.failed", "*"]})).await.expect(200), expected);

    cfa.via(&app.replicas[1]).deliver(&Sample::dossier()).await;
    hook.settled(&cfa).await;
    assert_eq!(["job.progress", "job.completed"].map(|event| hook.receiver.data_of(event).len()), [1, 1]);
}

#[tokio::test]
async fn the_cerfa_is_left_out_only_where_that_is_asked() {
    let app = setup().opcos([V2]).start().await;
    let cfa = app.cfa();
    let (whole, reduced) = (Hook::new(&cfa, &CHANGES).await, Hook::new(&cfa, &CHANGES).await);
    assert_eq!(reduced.patch(&cfa, json!({"omitCerfa": true})).await.expect(200)["omitCerfa"], true);
    let mut feed = Feed::created(cfa.post("/feeds").json(&json!({"events": ["*"], "omitCerfa": true}))).await;
    let dossier = Sample::dossier();
    let job = cfa.deliver(&dossier).await;
    sync(&cfa).await;
    engage(&app, &cfa, job["result"]["numeroInterne"].as_str().unwrap());
    sync(&cfa).await;

    let engaged = async |hook: &Hook| {
        hook.settled(&cfa).await;
        hook.receiver
            .data_of("dossier.etat_changed")
            .into_iter()
            .find(|data| data["etat"] == "ENGAGE")
            .unwrap()
    };
    let mut expected = engaged(&whole).await;
    let cerfa = expected["dossier"].as_object_mut().unwrap().remove("cerfa").unwrap();
    assert_eq!(engaged(&reduced).await, expected);
    let data = data_in(&feed.read(&cfa).await);
    assert!(data.contains(&expected));
    assert!(!json!(data).to_string().contains(cerfa["apprenti"]["nom"].as_str().unwrap()));
}

#[tokio::test]
async fn a_reply_that_echoes_the_cerfa_is_left_out_too() {
    let app = setup().start().await;
    let (cfa, dossier) = (app.cfa(), Sample::dossier());
    let mut whole = Feed::new(&cfa, &["*"]).await;
    let mut reduced =
        Feed::created(cfa.post("/feeds").json(&json!({"events": ["*"], "omitCerfa": true}))).await;
    let echo = json!({"numeroInterne": "echoed", "cerfa": dossier.body["cerfa"]});
    app.sim.add_rule(Rule::writes().answer(200, &echo));
    let mut job = cfa.deliver(&dossier).await;
    assert_eq!(data_in(&whole.read(&cfa).await), [job.clone(), job.clone()]);

    assert_eq!([job["result"].take(), job["progress"]["steps"][0]["result"].take()], [echo.clone(), echo]);
    assert_eq!(job["numbers"]["numeroInterne"], "echoed");
    assert_eq!(data_in(&reduced.read(&cfa).await), [job.clone(), job]);
}

#[tokio::test]
async fn a_hook_aimed_inward_is_refused_at_each_connection_even_with_a_proxy() {
    let mut app = setup().role("api").start().await;
    let (cfa, receiver) = (app.cfa(), Receiver::start().await);
    let mut hooks = Vec::new();
    for url in inward_urls(&receiver) {
        let hook = create_hook(&cfa, &url, &["job.completed"]).await.expect(201);
        hooks.push(format!("/webhooks/{}/deliveries", hook["id"].as_str().unwrap()));
    }
    let proxy = format!("http://{}", receiver.address);
    app.add_replica_with(|setup| {
        let setup = setup
            .env("NO_PROXY", "")
            .env("no_proxy", "")
            .env("HTTP_PROXY", &proxy)
            .env("HTTPS_PROXY", &proxy);
        setup.role("worker").set("webhooks.allow_private_targets", ())
    })
    .await;
    cfa.deliver(&Sample::dossier()).await;
    for path in hooks {
        let fault = async || {
            cfa.get(&path).reply().await.body["deliveries"][0]["lastError"].as_str().map(str::to_owned)
        };
        let fault = eventually("a try", fault).await;
        assert!(fault.contains("private address"), "{fault}");
    }
    assert_eq!(receiver.connections(), 0);
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let app = setup().start().await;
    let cfa = app.cfa();
    let hook = Hook::new(&cfa, &["job.completed"]).await;
    hook.receiver.answer(307);
    cfa.deliver(&Sample::dossier()).await;
    let tried = async || hook.deliveries(&cfa, "").await.pop().filter(|delivery| delivery["tries"] == 2);
    let delivery = eventually("two tries", tried).await;
    assert_eq!(delivery["lastError"], "The receiver answered 307. Redirects are not followed.");
    assert_eq!(hook.receiver.posts().len(), 2);
}

#[tokio::test]
async fn another_tenant_sees_and_changes_nothing_through_either_api() {
    let app = setup().start().await;
    let (owner, stranger) = (app.cfa(), app.cfa());
    let (hook, own) = (Hook::new(&owner, &ALL_EVENTS).await, Hook::new(&stranger, &["job.failed"]).await);
    let delivery =
        owner.post(&hook.path("/test")).reply().await.expect(202)["id"].as_str().unwrap().to_owned();
    hook.settled(&owner).await;

    let redeliver = format!("/deliveries/{delivery}/redeliver");
    for (method, path) in [
        (Method::DELETE, hook.path("")),
        (Method::PATCH, hook.path("")),
        (Method::POST, hook.path("/test")),
        (Method::GET, hook.path("/deliveries")),
        (Method::POST, hook.path(&redeliver)),
        (Method::POST, own.path(&redeliver)),
    ] {
        stranger.request(method, &path).body("{}").reply().await.refused(404, "NOT_FOUND");
    }
    assert!(own.deliveries(&stranger, &format!("pageToken={delivery}")).await.is_empty());

    let (mut grpc, webhook_id) = (WebhookServiceClient::new(stranger.channel.clone()), || hook.id.clone());
    let refusals = [
        grpc.delete_webhook(proto::DeleteWebhookRequest { webhook_id: webhook_id() }).await.err(),
        grpc.test_webhook(proto::TestWebhookRequest { webhook_id: webhook_id() }).await.err(),
        grpc.list_deliveries(proto::ListDeliveriesRequest { webhook_id: webhook_id(), ..Default::default() })
            .await
            .err(),
        grpc.redeliver(proto::RedeliverRequest { webhook_id: webhook_id(), delivery_id: delivery })
            .await
            .err(),
    ];
    assert_eq!(refusals.map(|refusal| refusal.unwrap().code()), [tonic::Code::NotFound; 4]);
    let listed = grpc.list_webhooks(proto::ListWebhooksRequest {}).await.unwrap().into_inner().webhooks;
    assert_eq!(Vec::from_iter(listed.into_iter().map(|hook| hook.webhook_id)), [own.id]);

    stranger.deliver(&Sample::dossier()).await;
    assert_eq!(app.count("deliveries").await, 1);
    assert_eq!(hook.deliveries(&owner, "status=delivered").await.len(), 1);
    assert_eq!(hook.receiver.posts().len(), 1);
}
