//! `opco-relay check`: tries everything that `serve` needs, and changes nothing.

use std::process::ExitCode;

use futures_util::future::join_all;
use serde::Serialize;

use crate::{
    config::{self, Config},
    opco::Opco,
    service::StoreCheck,
};

#[derive(Serialize)]
struct Finding {
    check: String,
    ok: bool,
    detail: String,
}

fn finding(check: &str, outcome: anyhow::Result<String>) -> Finding {
    Finding {
        check: check.to_owned(),
        ok: outcome.is_ok(),
        detail: outcome.unwrap_or_else(|error| format!("{error:#}")),
    }
}

pub async fn check(config: anyhow::Result<Config>, json: bool) -> ExitCode {
    let findings = findings(config).await.unwrap_or_else(|error| vec![finding("config", Err(error))]);
    if json {
        println!("{}", serde_json::json!({ "checks": findings }));
    } else {
        let width = findings.iter().map(|finding| finding.check.len()).max().unwrap_or_default();
        for Finding { check, ok, detail } in &findings {
            println!(
                "{:6}  {check:width$}  {}",
                if *ok { "ok" } else { "FAILED" },
                detail.replace(char::is_control, " ")
            );
        }
    }
    if findings.iter().all(|finding| finding.ok) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Returns `Err` only for an invalid configuration. Any other failure is one of the findings.
async fn findings(config: anyhow::Result<Config>) -> anyhow::Result<Vec<Finding>> {
    let config = config?;
    let opcos = super::opcos(&config)?;
    let stores = StoreCheck::new(config.store_urls())?;
    config.tls.as_ref().map(|tls| tls.acceptor(true)).transpose()?;

    let (ring, keys) = match config::key_ring() {
        Ok(ring) => {
            let sealing = ring.ids()[0];
            (Some(ring), Ok(format!("key {sealing} seals")))
        }
        Err(error) => (None, Err(error)),
    };
    let opcos =
        opcos.values().map(async |opco| finding(&format!("opco {}", opco.id()), try_opco(opco).await));
    let (postgres, redis, opcos) =
        tokio::join!(stores.postgres(ring.as_ref()), stores.redis(), join_all(opcos));
    let own = [
        finding("config", Ok("valid".to_owned())),
        finding("keys", keys),
        finding("postgres", postgres.map(|version| format!("version {version}"))),
        finding("redis", redis.map(|()| "answers".to_owned())),
    ];
    Ok(own.into_iter().chain(opcos).collect())
}

async fn try_opco(opco: &Opco) -> anyhow::Result<String> {
    opco.bearer().await?;
    Ok(format!("gave a token; {}", opco.check_base_url().await?))
}
