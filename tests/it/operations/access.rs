//! Who gets through the listeners.

use tonic::Code;
use tonic::transport::{self, Certificate, ClientTlsConfig, Endpoint};

use super::*;
use crate::support::proto::ListJobsRequest;
use crate::support::proto::job_service_client::JobServiceClient;

const TOKENS: [&str; 2] = ["first-caller-token-0123456789", "second-caller-token-0123456789"];

async fn list_jobs(endpoint: Endpoint, token: Option<&str>) -> Code {
    let mut request = tonic::Request::new(ListJobsRequest::default());
    request.metadata_mut().insert("x-api-key", "cfa-key".parse().unwrap());
    if let Some(token) = token {
        request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
    }
    let reply = in_time("a reply", JobServiceClient::new(endpoint.connect_lazy()).list_jobs(request)).await;
    reply.map_or_else(|status| status.code(), |_| Code::Ok)
}

fn endpoint(replica: &Replica, listener: &str) -> Endpoint {
    Endpoint::from_shared(replica.url(listener)).unwrap()
}

#[tokio::test]
async fn callers_need_one_of_the_caller_tokens() {
    let app = Setup::new().set("caller_tokens", TOKENS).start().await;
    let (cfa, replica) = (app.cfa(), &app.replicas[0]);
    for token in [None, Some("wrong-token-0123456789"), Some(&TOKENS[0][..20]), Some(ADMIN_TOKEN)] {
        let request = cfa.posting(&document());
        let reply =
            token.into_iter().fold(request, |request, token| request.bearer_auth(token)).reply().await;
        assert_eq!(reply.headers["www-authenticate"], "Bearer");
        reply.refused(401, "UNAUTHENTICATED");
        assert_eq!(list_jobs(endpoint(replica, "grpc"), token).await, Code::Unauthenticated);
    }
    for token in TOKENS {
        cfa.posting(&document()).bearer_auth(token).reply().await.accepted();
        assert_eq!(list_jobs(endpoint(replica, "grpc"), Some(token)).await, Code::Ok);
    }
    expect_all_completed(&app, 2).await;
    cfa.get("/health").reply().await.expect(200);
    assert!(!app.logs().contains("token-0123456789"));
    assert!(app.sim.writes().iter().all(|call| !call.header("authorization").contains("caller")));
}

#[tokio::test]
async fn the_admin_service_takes_its_own_token_on_its_own_listener() {
    let mut app = Setup::new().set("caller_tokens", TOKENS).start().await;
    app.add_replica_with(|setup| setup.set("admin_token", ())).await;
    let list_lanes = async |replica: usize, listener, token: &str| {
        let mut request = tonic::Request::new(ListLanesRequest {});
        request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
        let channel = endpoint(&app.replicas[replica], listener).connect_lazy();
        AdminServiceClient::new(channel).list_lanes(request).await
    };
    list_lanes(0, "admin", ADMIN_TOKEN).await.unwrap();
    for token in ["", TOKENS[0]] {
        assert_eq!(list_lanes(0, "admin", token).await.unwrap_err().code(), Code::Unauthenticated);
    }
    assert_eq!(list_lanes(0, "grpc", ADMIN_TOKEN).await.unwrap_err().code(), Code::Unimplemented);
    expect_words(list_lanes(1, "admin", "").await.unwrap_err().message(), &["admin_token"]);
    assert_eq!(list_jobs(endpoint(&app.replicas[0], "admin"), Some(TOKENS[0])).await, Code::Unimplemented);
}

/// Whether a client that trusts `authority` is served by REST, by gRPC and by the admin listener.
async fn is_served(replica: &Replica, authority: &Authority, identity: Option<&Identity>) -> [bool; 3] {
    let root = &authority.certificate.text;
    let mut http = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([reqwest::Certificate::from_pem(root.as_bytes()).unwrap()]);
    let mut grpc = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(root));
    if let Some(Identity { certificate, key }) = identity {
        let both = [certificate.text.as_bytes(), key.text.as_bytes()].concat();
        http = http.identity(reqwest::Identity::from_pem(&both).unwrap());
        grpc = grpc.identity(transport::Identity::from_pem(&certificate.text, &key.text));
    }
    let (http, url) = (http.build().unwrap(), |listener| format!("https://{}", replica.address(listener)));
    let answers = async |url: String| {
        let reply = http.get(url).header("x-api-key", "cfa-key").send().await;
        reply.is_ok_and(|reply| reply.status() == 200)
    };
    let grpc = Endpoint::from_shared(url("grpc")).unwrap().tls_config(grpc).unwrap();
    [
        answers(format!("{}/{OPCO}/jobs", url("http"))).await,
        list_jobs(grpc, None).await == Code::Ok,
        answers(format!("{}/health", url("admin"))).await,
    ]
}

fn with_tls(setup: Setup, server: &Identity) -> Setup {
    setup.set("tls.cert_file", server.certificate.path()).set("tls.key_file", server.key.path())
}

#[tokio::test]
async fn with_tls_every_listener_speaks_nothing_else() {
    let mut app = Setup::new().replicas(0).start().await;
    let authority = Authority::new(app.folder());
    app.add_replica_with(|setup| with_tls(setup, &authority.issue())).await;
    let replica = &app.replicas[0];

    assert_eq!(is_served(replica, &authority, None).await, [true; 3]);
    assert_ne!(list_jobs(endpoint(replica, "grpc"), None).await, Code::Ok);
    for listener in ["http", "admin"] {
        http().get(format!("{}/health", replica.url(listener))).send().await.unwrap_err();
    }
}

#[tokio::test]
async fn with_a_client_ca_callers_need_a_certificate_that_it_signed() {
    let mut app = Setup::new().replicas(0).start().await;
    let [servers, clients] = [(); 2].map(|()| Authority::new(app.folder()));
    let mutual =
        |setup| with_tls(setup, &servers.issue()).set("tls.client_ca_file", clients.certificate.path());
    app.add_replica_with(mutual).await;
    let replica = &app.replicas[0];

    assert_eq!(is_served(replica, &servers, Some(&clients.issue())).await, [true; 3]);
    // The admin listener asks for no certificate, so that probes and browsers reach it.
    assert_eq!(is_served(replica, &servers, None).await, [false, false, true]);
    assert_eq!(is_served(replica, &servers, Some(&servers.issue())).await, [false, false, true]);
}

#[tokio::test]
async fn unusable_tls_files_stop_the_start_and_are_named() {
    let app = Setup::new().replicas(0).start().await;
    let authority = Authority::new(app.folder());
    let (server, other) = (authority.issue(), authority.issue());
    for (key, file, words) in [
        ("tls.cert_file", "missing.pem", "missing.pem"),
        ("tls.cert_file", server.key.path(), "no PEM certificate"),
        ("tls.key_file", other.key.path(), "do not go together"),
        ("tls.client_ca_file", server.key.path(), "no PEM certificate"),
    ] {
        let output = refusal(&app, "serve", |setup| with_tls(setup, &server).set(key, file)).await;
        expect_words(&output, &[key, words]);
    }
}

type Remedy<'a> = &'a dyn Fn(Setup) -> Setup;

/// `check` binds nothing, and `serve` is given no key, so it would stop even if the rule let it by.
#[tokio::test]
async fn a_listener_beyond_loopback_needs_authentication_or_a_trusted_network() {
    let app = Setup::new().replicas(0).set("admin_token", ()).start().await;
    let authority = Authority::new(app.folder());
    let mutual =
        |setup| with_tls(setup, &authority.issue()).set("tls.client_ca_file", authority.certificate.path());
    let remedies: [(Remedy, [bool; 3]); 5] = [
        (&|setup| with_tls(setup, &authority.issue()), [false; 3]),
        (&|setup| setup.set("caller_tokens", TOKENS), [true, true, false]),
        (&mutual, [true, true, false]),
        (&|setup| setup.set("admin_token", ADMIN_TOKEN), [false, false, true]),
        (&|setup| setup.set("trusted_network", true), [true; 3]),
    ];
    for (at, key) in ["grpc_listen", "http_listen", "admin_listen"].into_iter().enumerate() {
        for address in ["0.0.0.0:0", "[::]:0"] {
            let output =
                refusal(&app, "serve", |setup| setup.set(key, address).without_env(KEYS_VARIABLE)).await;
            expect_words(&output, &[key, "not a loopback address", "trusted_network"]);
        }
        for (remedy, allows) in remedies {
            let (status, output) = app.run(&["check"], |setup| remedy(setup.set(key, "0.0.0.0:0"))).await;
            assert_eq!(status.success(), allows[at], "{key}: {output}");
        }
    }
}
