//! `OpcoService`. A stream identifies its tenant anew for each page, since a key may be replaced meanwhile.

use futures_util::{StreamExt, stream::BoxStream};
use tonic::{Request, Response, Status};

use super::{Api, Reply, api_key_in, listing::optional_enum};
use crate::{
    proto::{self, DossierView, opco_service_server::OpcoService},
    refusal::Refusal,
    service::{DossierQuery, FactureQuery, Page, PageQuery},
};

#[tonic::async_trait]
impl OpcoService for Api {
    type StreamDossiersStream = BoxStream<'static, Result<proto::StreamDossiersResponse, Status>>;
    type StreamFacturesStream = BoxStream<'static, Result<proto::StreamFacturesResponse, Status>>;

    async fn list_opcos(&self, request: Request<proto::ListOpcosRequest>) -> Reply<proto::ListOpcosResponse> {
        self.tenant(&request).await?;
        Ok(Response::new(proto::ListOpcosResponse { opcos: self.service.opcos.list() }))
    }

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

    async fn list_dossiers(
        &self,
        request: Request<proto::ListDossiersRequest>,
    ) -> Reply<proto::ListDossiersResponse> {
        let tenant = self.tenant(&request).await?;
        let proto::ListDossiersRequest { opco_id, etat, view, page_size, page_token, no_cache } =
            request.into_inner();
        let query = DossierQuery { etat, is_full: is_full(view)? };
        let page = PageQuery { opco_id, page_size, page_token, no_cache };
        let Page { items: dossiers, next_page_token, total_size } =
            self.service.opcos.dossiers(&tenant, &query, &page).await?;
        Ok(Response::new(proto::ListDossiersResponse { dossiers, next_page_token, total_size }))
    }

    async fn stream_dossiers(
        &self,
        request: Request<proto::StreamDossiersRequest>,
    ) -> Reply<Self::StreamDossiersStream> {
        let (service, api_key) = (self.service.clone(), api_key_in(request.metadata())?);
        let proto::StreamDossiersRequest { opco_id, etat, view, page_size, page_token, no_cache } =
            request.into_inner();
        let query = DossierQuery { etat, is_full: is_full(view)? };
        let first = PageQuery { opco_id, page_size, page_token, no_cache };
        let pages =
            self.service.opcos.stream_pages(first, move |page| {
                let (service, api_key, query) = (service.clone(), api_key.clone(), query.clone());
                async move {
                    service.opcos.dossiers(&service.tenants.identify(api_key).await?, &query, &page).await
                }
            });
        let pages = pages.map(|page| {
            let Page { items: dossiers, next_page_token, total_size } = page?;
            Ok(proto::StreamDossiersResponse { dossiers, next_page_token, total_size })
        });
        Ok(Response::new(pages.boxed()))
    }

    async fn get_dossier(
        &self,
        request: Request<proto::GetDossierRequest>,
    ) -> Reply<proto::GetDossierResponse> {
        let tenant = self.tenant(&request).await?;
        let proto::GetDossierRequest { opco_id, numero, no_cache } = request.get_ref();
        let dossier = self.service.opcos.dossier(&tenant, opco_id, numero, *no_cache).await?;
        Ok(Response::new(proto::GetDossierResponse { dossier: Some(dossier) }))
    }

    async fn list_factures(
        &self,
        request: Request<proto::ListFacturesRequest>,
    ) -> Reply<proto::ListFacturesResponse> {
        let tenant = self.tenant(&request).await?;
        let proto::ListFacturesRequest {
            opco_id,
            numero_interne_dossier,
            numero,
            page_size,
            page_token,
            no_cache,
        } = request.into_inner();
        let query = FactureQuery { numero_interne_dossier, numero };
        let page = PageQuery { opco_id, page_size, page_token, no_cache };
        let Page { items: factures, next_page_token, total_size } =
            self.service.opcos.factures(&tenant, &query, &page).await?;
        Ok(Response::new(proto::ListFacturesResponse { factures, next_page_token, total_size }))
    }

    async fn stream_factures(
        &self,
        request: Request<proto::StreamFacturesRequest>,
    ) -> Reply<Self::StreamFacturesStream> {
        let (service, api_key) = (self.service.clone(), api_key_in(request.metadata())?);
        let proto::StreamFacturesRequest {
            opco_id,
            numero_interne_dossier,
            numero,
            page_size,
            page_token,
            no_cache,
        } = request.into_inner();
        let query = FactureQuery { numero_interne_dossier, numero };
        let first = PageQuery { opco_id, page_size, page_token, no_cache };
        let pages =
            self.service.opcos.stream_pages(first, move |page| {
                let (service, api_key, query) = (service.clone(), api_key.clone(), query.clone());
                async move {
                    service.opcos.factures(&service.tenants.identify(api_key).await?, &query, &page).await
                }
            });
        let pages = pages.map(|page| {
            let Page { items: factures, next_page_token, total_size } = page?;
            Ok(proto::StreamFacturesResponse { factures, next_page_token, total_size })
        });
        Ok(Response::new(pages.boxed()))
    }
}

fn is_full(view: i32) -> Result<bool, Refusal> {
    Ok(optional_enum("view", view)? == Some(DossierView::Full))
}
