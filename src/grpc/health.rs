//! `grpc.health.v1`: reports SERVING while PostgreSQL and Redis both answer.

use std::{sync::Arc, time::Duration};

use tonic_health::{ServingStatus, server::HealthReporter};

use crate::{proto::job_service_server, service::Service};

const PERIOD: Duration = Duration::from_secs(1);
const SERVICES: [&str; 2] = ["", job_service_server::SERVICE_NAME];

pub struct HealthCheck(HealthReporter);

impl HealthCheck {
    pub fn new() -> (Self, axum::Router) {
        let (reporter, service) = tonic_health::server::health_reporter();
        (Self(reporter), axum::Router::new().route_service("/grpc.health.v1.Health/{method}", service))
    }

    pub async fn set(&self, serving: bool) {
        let status = if serving { ServingStatus::Serving } else { ServingStatus::NotServing };
        for name in SERVICES {
            self.0.set_service_status(name, status).await;
        }
    }

    /// Updates the status until shutdown begins. The status must already be SERVING.
    pub async fn run(mut self, service: Arc<Service>) {
        let mut serving = true;
        while service.stopping().run_until_cancelled(tokio::time::sleep(PERIOD)).await.is_some() {
            if serving != service.health().await.is_ok() {
                serving = !serving;
                self.set(serving).await;
            }
        }
        self.set(false).await;
        // Clearing a status ends its `Watch` streams, which would otherwise keep their connections open.
        for name in SERVICES {
            self.0.clear_service_status(name).await;
        }
    }
}
