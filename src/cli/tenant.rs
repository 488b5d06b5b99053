//! `tenant`, `erase` and `replace-key`.

use std::{io, path::Path};

use serde_json::json;

use super::{
    args::{Caller, Erasure, TenantAction},
    connection::secret,
    error::{Error, Exit, Result},
    output::{Output, fields, line, object},
};
use crate::proto::{
    DeleteTenantRequest, EraseContractRequest, Erased, GetTenantRequest, ReplaceApiKeyRequest, Tenant,
    UpdateTenantRequest, erase_contract_request::Contract, tenant_service_client::TenantServiceClient,
};

const REPEAT_WARNING: &str = "The same paperwork could then reach the OPCO twice.";

pub async fn run(action: Option<TenantAction>, caller: &Caller, out: Output) -> Result<Exit> {
    let mut client = TenantServiceClient::new(caller.connect().await?);
    let mut show = async || {
        client
            .get_tenant(GetTenantRequest {})
            .await
            .map(|reply| reply.into_inner().tenant.unwrap_or_default())
    };
    match action {
        None | Some(TenantAction::Show) => print_tenant(&show().await?, out)?,
        Some(TenantAction::Name { name }) => {
            let reply = client.update_tenant(UpdateTenantRequest { name: Some(name) }).await?;
            print_tenant(&reply.into_inner().tenant.unwrap_or_default(), out)?;
        }
        Some(TenantAction::Delete { consent }) => {
            let Tenant { tenant_id, name } = show().await?;
            let tenant = if name.is_empty() { tenant_id } else { name };
            consent.obtain(&format!(
                "This removes all that is kept of the tenant {tenant}: its jobs, open ones too, receipts, hooks \
                 and feeds. {REPEAT_WARNING}"
            ))?;
            print_erased(client.delete_tenant(DeleteTenantRequest {}).await?.into_inner().erased, None, out)?;
        }
    }
    Ok(Exit::Done)
}

pub async fn erase(options: Erasure, caller: &Caller, out: Output) -> Result<Exit> {
    let mut client = TenantServiceClient::new(caller.connect().await?);
    let contract =
        options.reference.map(Contract::Reference).or(options.numero_interne.map(Contract::NumeroInterne));
    if let Some(Contract::Reference(name) | Contract::NumeroInterne(name)) = &contract {
        let effect =
            format!("This removes the jobs, receipts and events of the contract {name}. {REPEAT_WARNING}");
        options.consent.obtain(&effect)?;
    }
    let request = EraseContractRequest { contract, opco_id: options.opco.unwrap_or_default() };
    let reply = client.erase_contract(request).await?.into_inner();
    print_erased(reply.erased, Some(reply.shared_entries), out)?;
    Ok(Exit::Done)
}

fn print_tenant(Tenant { tenant_id, name }: &Tenant, out: Output) -> io::Result<()> {
    if out.json {
        return object(None, json!({"tenantId": tenant_id, "name": (!name.is_empty()).then_some(name)}));
    }
    fields([("tenant", tenant_id), ("name", name)])
}

fn print_erased(erased: Option<Erased>, shared_entries: Option<u32>, out: Output) -> io::Result<()> {
    let erased = erased.unwrap_or_default();
    let Erased { jobs, register_entries: entries, receipts, events } = erased;
    if out.json {
        let erased =
            json!({"jobs": jobs, "registerEntries": entries, "receipts": receipts, "events": events});
        let mut reply = json!({"erased": erased});
        if let Some(shared) = shared_entries {
            reply["sharedEntries"] = shared.into();
        }
        return object(None, reply);
    }
    if erased == Erased::default() {
        // A mistyped reference must not pass for an erasure.
        line("Nothing was found to erase.")?;
    } else {
        line(&format!(
            "Erased. Jobs: {jobs}; register entries: {entries}; receipts: {receipts}; events: {events}."
        ))?;
    }
    match shared_entries {
        Some(shared @ 1..) => {
            line(&format!("Entries that stay, since other contracts share them: {shared}."))
        }
        _ => Ok(()),
    }
}

pub async fn replace_key(new_key_file: Option<&Path>, caller: &Caller, out: Output) -> Result<Exit> {
    let new_key = secret(new_key_file, "OPCO_RELAY_CLIENT_NEW_API_KEY")?.ok_or_else(|| {
        Error::usage("give the new key in OPCO_RELAY_CLIENT_NEW_API_KEY or with --new-key-file")
    })?;
    let request = ReplaceApiKeyRequest { new_api_key: new_key.expose().into() };
    TenantServiceClient::new(caller.connect().await?).replace_api_key(request).await?;
    out.done("replaced", "The key is replaced. The old one is refused from now on.")?;
    Ok(Exit::Done)
}
