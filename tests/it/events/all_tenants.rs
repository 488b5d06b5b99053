//! Hooks and feeds for all tenants, under `all_tenants_token`.

use super::*;

const TOKEN: &str = "token-for-all-tenants-0123456789";

fn with_token(app: &App, token: &str, method: Method, path: &str) -> RequestBuilder {
    http()
        .request(method, format!("{}{path}", app.replicas[0].url("http")))
        .header("x-all-tenants-token", token)
}

fn vendor(app: &App, method: Method, path: &str) -> RequestBuilder {
    with_token(app, TOKEN, method, path)
}

async fn follow(app: &App, events: &[&str]) -> (Hook, Feed) {
    let receiver = Receiver::start().await;
    let hook = vendor(app, Method::POST, "/webhooks").json(&json!({"url": receiver.url(), "events": events}));
    let feed = vendor(app, Method::POST, "/feeds").json(&json!({"events": events}));
    (Hook::created(&hook.reply().await.expect(201), receiver), Feed::created(feed).await)
}

#[tokio::test]
async fn one_hook_and_one_feed_follow_every_tenant_through_a_merge() {
    let app = setup().set("all_tenants_token", TOKEN).start().await;
    let (hook, mut feed) = follow(&app, &["job.completed"]).await;
    let (old, new, other) = (app.cfa(), app.cfa(), app.cfa());
    let (mut own, mut expected) = (Feed::new(&new, &["job.completed"]).await, Vec::new());
    for cfa in [&old, &new, &other] {
        expected.push([tenant_id(cfa).await, cfa.deliver(&Sample::dossier()).await]);
    }
    assert!(old.post("/tenant/key").json(&json!({"newApiKey": new.key})).reply().await.status < 300);
    expected.push([expected[0][0].clone(), new.deliver(&Sample::dossier()).await]);

    let shown = |event: &Value| [event["tenantId"].clone(), event["data"].clone()];
    let events = feed.take(vendor(&app, Method::GET, &feed.next_page())).await;
    assert_eq!(Vec::from_iter(events.iter().map(shown)), expected);
    let posted = Vec::from_iter(hook.receiver.wait_for(4).await.iter().map(|post| shown(&post.body)));
    assert!(expected.iter().all(|event| posted.contains(event)), "{posted:?}");
    assert_eq!(data_in(&own.read(&new).await), [1, 3].map(|index| expected[index][1].clone()));

    let test = vendor(&app, Method::POST, &hook.path("/test")).reply().await.expect(202);
    assert_eq!(test["body"].get("tenantId"), Some(&json!(null)));
    assert!(!app.logs().contains(TOKEN));
}

#[tokio::test]
async fn a_job_that_waits_is_announced_to_a_feed_of_all_tenants() {
    let setup = setup().set("all_tenants_token", TOKEN).set("jobs.announce_wait_after", "1s");
    let app = setup.start().await;
    let (cfa, (_hook, mut feed)) = (app.cfa(), follow(&app, &["job.waiting"]).await);
    let mut operator = proto::admin_service_client::AdminServiceClient::new(app.replicas[0].admin());
    operator.pause_lane(proto::PauseLaneRequest { opco_id: OPCO.into() }).await.unwrap();
    let id = cfa.submit(&Sample::dossier()).await;
    let events = feed.take(vendor(&app, Method::GET, &format!("{}&wait=60", feed.next_page()))).await;
    assert_eq!([&events[0]["data"]["jobId"], &events[0]["tenantId"]], [&json!(id), &tenant_id(&cfa).await]);
}

#[tokio::test]
async fn a_key_and_the_token_each_see_only_their_own() {
    let app = setup().set("all_tenants_token", TOKEN).start().await;
    let (cfa, (hook, feed)) = (app.cfa(), follow(&app, &["*"]).await);
    let (own_hook, own_feed) = (Hook::new(&cfa, &["*"]).await, Feed::new(&cfa, &["*"]).await);
    let requests = |hook: &Hook, feed: &Feed| {
        [
            (Method::PATCH, hook.path("")),
            (Method::DELETE, hook.path("")),
            (Method::POST, hook.path("/test")),
            (Method::GET, hook.path("/deliveries")),
            (Method::GET, feed.next_page()),
            (Method::DELETE, feed.path()),
        ]
    };
    let token_as_key = Cfa::new(&app.replicas[0], OPCO, TOKEN);
    for (method, path) in requests(&hook, &feed) {
        for caller in [&cfa, &token_as_key] {
            caller.request(method.clone(), &path).body("{}").reply().await.refused(404, "NOT_FOUND");
        }
    }
    for (method, path) in requests(&own_hook, &own_feed) {
        vendor(&app, method, &path).body("{}").reply().await.refused(404, "NOT_FOUND");
    }
    for (list, ids) in [("webhooks", [hook.id, own_hook.id]), ("feeds", [feed.id, own_feed.id])] {
        let path = format!("/{list}");
        for (request, id) in [vendor(&app, Method::GET, &path), cfa.get(&path)].into_iter().zip(ids) {
            let listed = request.reply().await.expect(200);
            assert_eq!([&listed[list][0]["id"], &listed[list][1]], [&json!(id), &json!(null)]);
        }
    }

    for wrong in ["", &TOKEN[1..], ADMIN_TOKEN] {
        with_token(&app, wrong, Method::GET, "/feeds").reply().await.refused(401, "UNAUTHENTICATED");
    }
    cfa.get("/feeds").header("x-all-tenants-token", TOKEN).reply().await.refused(400, "VALIDATION_ERROR");
    vendor(&app, Method::GET, &format!("/{OPCO}/jobs")).reply().await.refused(403, "HTTP_ERROR");
}

#[tokio::test]
async fn the_token_is_off_when_unset_and_is_checked_like_the_others() {
    let app = App::start().await;
    for token in ["", TOKEN] {
        let error =
            with_token(&app, token, Method::GET, "/feeds").reply().await.refused(401, "UNAUTHENTICATED");
        assert!(error["message"].as_str().unwrap().contains("all_tenants_token"));
    }
    for (token, fault) in [
        ("too-short", "a token needs at least 16"),
        (ADMIN_TOKEN, "must not be the same as admin_token"),
        (TOKEN, "must not be one of caller_tokens"),
    ] {
        let configure =
            |setup: Setup| setup.set("caller_tokens", [TOKEN]).env("OPCO_RELAY_ALL_TENANTS_TOKEN", token);
        let (status, output) = app.run(&["serve"], configure).await;
        assert!(!status.success() && output.contains(&format!("all_tenants_token: {fault}")), "{output}");
        assert!(!output.contains(token));
    }
}
