//! `replace-key`.

use std::path::Path;

use serde_json::json;

use super::{
    args::Caller,
    connection::secret,
    error::{Error, Exit, Result},
    output::{Output, line, object},
};
use crate::proto::{ReplaceApiKeyRequest, tenant_service_client::TenantServiceClient};

pub async fn replace_key(new_key_file: Option<&Path>, caller: &Caller, out: Output) -> Result<Exit> {
    let new_key = secret(new_key_file, "OPCO_RELAY_CLIENT_NEW_API_KEY")?.ok_or_else(|| {
        Error::usage("give the new key in OPCO_RELAY_CLIENT_NEW_API_KEY or with --new-key-file")
    })?;
    let request = ReplaceApiKeyRequest { new_api_key: new_key.expose().into() };
    TenantServiceClient::new(caller.connect().await?).replace_api_key(request).await?;
    if out.json {
        object(None, json!({"status": "replaced"}))?;
    } else {
        line("The key is replaced. The old one is refused from now on.")?;
    }
    Ok(Exit::Done)
}
