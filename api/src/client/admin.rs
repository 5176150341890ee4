//! An admin's calls.

use super::{Client, query_string};
use crate::admin::{AuditEntry, Filter, ListedJob, Order, Overview};
use crate::{ApiError, Reloaded};

impl Client {
    pub async fn overview(&self) -> Result<Overview, ApiError> {
        self.get("/v1/admin").await
    }

    pub async fn all_jobs(&self, filter: &Filter) -> Result<Vec<ListedJob>, ApiError> {
        self.get(&format!("/v1/admin/jobs?{}", query_string(filter)?)).await
    }

    pub async fn order(&self, order: &Order) -> Result<String, ApiError> {
        self.post("/v1/admin/orders", order).await
    }

    pub async fn reload(&self) -> Result<Reloaded, ApiError> {
        self.post("/v1/admin/reload", &serde_json::Map::new()).await
    }

    pub async fn audit(&self, filter: &Filter) -> Result<Vec<AuditEntry>, ApiError> {
        self.get(&format!("/v1/admin/audit?{}", query_string(filter)?)).await
    }
}
