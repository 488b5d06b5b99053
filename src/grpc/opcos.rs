//! `OpcoService`: questions that go straight to an OPCO, within its lane's limits.

use std::time::Duration;

use tonic::{Request, Response};

use super::{Api, Reply, api_key};
use crate::{
    job::{Detail, FailureCode},
    opco::{Caller, KeyInfo, Opco, ReadError, Status},
    proto::{self, opco_service_server::OpcoService},
    refusal::{Code, Refusal},
};

/// How long a question may wait for its turn, on top of the call's own timeout.
const PATIENCE: Duration = Duration::from_secs(10);

#[tonic::async_trait]
impl OpcoService for Api {
    async fn get_opco_status(
        &self,
        request: Request<proto::GetOpcoStatusRequest>,
    ) -> Reply<proto::GetOpcoStatusResponse> {
        let tenant = self.tenant(&request).await?;
        let (opco, lane) = self.relay.opco(&request.get_ref().opco_id)?;
        let caller = Caller { tenant: tenant.hash.tenant(), api_key: &tenant.api_key, slots: &**lane };
        let Status { status, supported_versions, uptime } = ask(opco, opco.status(&caller)).await?;
        Ok(Response::new(proto::GetOpcoStatusResponse { status, supported_versions, uptime }))
    }

    async fn get_cfa_key_info(
        &self,
        request: Request<proto::GetCfaKeyInfoRequest>,
    ) -> Reply<proto::GetCfaKeyInfoResponse> {
        let tenant = self.tenant(&request).await?;
        let proto::GetCfaKeyInfoRequest { opco_id, siren, api_key: asked } = request.into_inner();
        let (opco, lane) = self.relay.opco(&opco_id)?;

        let siren = String::from_iter(siren.chars().filter(|&c| !c.is_whitespace() && c != '.'));
        let mut faults = Vec::new();
        if !(9..=14).contains(&siren.chars().count()) {
            faults.push(Detail::new("siren", "must have 9 to 14 characters"));
        }
        let asked =
            api_key(asked.as_bytes()).inspect_err(|fault| faults.push(Detail::new("XAPIKEY", *fault)));
        let (Ok(asked), true) = (asked, faults.is_empty()) else {
            return Err(Refusal::faults(Code::Invalid, faults).into());
        };

        let caller = Caller { tenant: tenant.hash.tenant(), api_key: &tenant.api_key, slots: &**lane };
        let KeyInfo { status, date_fin_validite, comment } =
            ask(opco, opco.cfa_key_info(&caller, &siren, &asked)).await?;
        Ok(Response::new(proto::GetCfaKeyInfoResponse { status, date_fin_validite, comment }))
    }
}

async fn ask<T>(opco: &Opco, question: impl Future<Output = Result<T, ReadError>>) -> Result<T, Refusal> {
    let answer = tokio::time::timeout(opco.settings().timeout + PATIENCE, question).await;
    answer.map_err(|_| Refusal::unavailable("The OPCO's lane is too busy. Try again."))?.map_err(|error| {
        let refusal = |code| Refusal::new(code, error.to_string());
        match &error {
            ReadError::Unsupported => refusal(Code::NotSupported),
            ReadError::Throttled { retry_after } => {
                Refusal { retry_after: *retry_after, ..refusal(Code::Unavailable) }
            }
            ReadError::Token(_) => refusal(Code::OpcoError),
            ReadError::Unauthorized(failure)
            | ReadError::Refused(failure)
            | ReadError::Unavailable(failure)
            | ReadError::Invalid(failure) => {
                let is_forbidden = failure.code() == FailureCode::OpcoForbidden;
                let code = if is_forbidden { Code::OpcoForbidden } else { Code::OpcoError };
                Refusal { details: failure.details.clone(), ..refusal(code) }
            }
        }
    })
}
