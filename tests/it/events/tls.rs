//! Webhooks to `https://` URLs.

use std::assert_matches;
use std::net::Ipv4Addr;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use super::*;

/// Terminates TLS in front of a [`Receiver`], for one connection at a time.
struct TlsProxy {
    url: String,
    failed_handshakes: mpsc::UnboundedReceiver<std::io::Error>,
    _server: AbortOnDropHandle<()>,
}

impl TlsProxy {
    async fn start(identity: &Identity, receiver: &Receiver) -> Self {
        let certificate = CertificateDer::from_pem_slice(identity.certificate.text.as_bytes()).unwrap();
        let key = PrivateKeyDer::from_pem_slice(identity.key.text.as_bytes()).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder =
            ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
        let config = builder.with_no_client_auth().with_single_cert(vec![certificate], key);
        let (acceptor, target) = (TlsAcceptor::from(Arc::new(config.unwrap())), receiver.address);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let url = format!("https://{}/hook", listener.local_addr().unwrap());
        let (report, failed_handshakes) = mpsc::unbounded_channel();
        let serve = async move {
            loop {
                match acceptor.accept(listener.accept().await.unwrap().0).await {
                    Ok(mut outer) => {
                        let mut inner = TcpStream::connect(target).await.unwrap();
                        tokio::io::copy_bidirectional(&mut outer, &mut inner).await.ok();
                    }
                    Err(error) => _ = report.send(error),
                }
            }
        };
        Self { url, failed_handshakes, _server: AbortOnDropHandle::new(tokio::spawn(serve)) }
    }
}

async fn start_trusting(authority: &Authority) -> App {
    setup().env("SSL_CERT_FILE", authority.certificate.path()).without_env("SSL_CERT_DIR").start().await
}

#[tokio::test]
async fn a_receiver_with_a_trusted_certificate_gets_a_signed_delivery() {
    let folder = folder();
    let authority = Authority::new(folder.path());
    let app = start_trusting(&authority).await;
    let (cfa, receiver) = (app.cfa(), Receiver::start().await);
    let proxy = TlsProxy::start(&authority.issue(), &receiver).await;
    let hook = create_hook(&cfa, &proxy.url, &["job.completed"]).await.expect(201);

    let job = cfa.deliver(&Sample::dossier()).await;
    let post = receiver.wait_for(1).await.remove(0);
    assert_eq!(post.body["data"], job);
    let verifier = standardwebhooks::Webhook::new(hook["secret"].as_str().unwrap()).unwrap();
    verifier.verify(&post.raw, &post.headers).unwrap();
}

#[tokio::test]
async fn a_certificate_from_another_authority_or_for_another_host_is_refused() {
    let folder = folder();
    let (trusted, unknown) = (Authority::new(folder.path()), Authority::new(folder.path()));
    let app = start_trusting(&trusted).await;
    for identity in [unknown.issue(), trusted.issue_for("another-host.example")] {
        let (cfa, receiver) = (app.cfa(), Receiver::start().await);
        let mut proxy = TlsProxy::start(&identity, &receiver).await;
        let created = create_hook(&cfa, &proxy.url, &["job.completed"]).await.expect(201);
        let hook = Hook::created(&created, receiver);
        cfa.deliver(&Sample::dossier()).await;

        let first_try =
            async || hook.deliveries(&cfa, "").await.pop().filter(|one| !one["lastError"].is_null());
        let delivery = eventually("a failed try", first_try).await;
        assert_eq!([&delivery["status"], &delivery["lastStatus"]], [&json!("pending"), &Value::Null]);
        let error = in_time("a failed handshake", proxy.failed_handshakes.recv()).await.unwrap();
        let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
        assert_matches!(cause, Some(rustls::Error::AlertReceived(_)), "{error}");
        assert_eq!(hook.receiver.connections(), 0);
    }
}
