//! `OpcoService`.

use tonic::{Request, Response};

use super::{Api, Reply};
use crate::proto::{self, opco_service_server::OpcoService};

#[tonic::async_trait]
impl OpcoService for Api {
    async fn get_opco_status(
        &self,
        request: Request<proto::GetOpcoStatusRequest>,
    ) -> Reply<proto::GetOpcoStatusResponse> {
        let tenant = self.tenant(&request).await?;
        let status = self.service.opcos.status(&tenant, &request.get_ref().opco_id).await?;
        Ok(Response::new(proto::GetOpcoStatusResponse {
            status: status.status,
            supported_versions: status.supported_versions,
            uptime: status.uptime,
        }))
    }

    async fn get_cfa_key_info(
        &self,
        request: Request<proto::GetCfaKeyInfoRequest>,
    ) -> Reply<proto::GetCfaKeyInfoResponse> {
        let tenant = self.tenant(&request).await?;
        let proto::GetCfaKeyInfoRequest { opco_id, siren, api_key } = request.get_ref();
        let info = self.service.opcos.key_info(&tenant, opco_id, siren, api_key).await?;
        Ok(Response::new(proto::GetCfaKeyInfoResponse {
            status: info.status,
            date_fin_validite: info.date_fin_validite,
            comment: info.comment,
        }))
    }
}
