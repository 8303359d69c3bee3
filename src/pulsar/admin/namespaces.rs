//! Tenants and namespaces.

use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use super::Admin;
use crate::security::AccessError;

impl Admin {
    /// `namespace` includes its tenant.
    pub async fn has_namespace(&self, namespace: &str) -> Result<bool, AccessError> {
        Ok(self.get(&format!("namespaces/{namespace}")).await?.is_some())
    }

    /// A login that may not ask could not create the tenant either, and may well be its admin.
    pub async fn has_tenant(&self, tenant: &str) -> Result<bool, AccessError> {
        let reply = self.call(Method::GET, &format!("tenants/{tenant}"), None).await?;
        match reply.status {
            StatusCode::NOT_FOUND => Ok(false),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Ok(true),
            _ => reply.body().map(|_| true),
        }
    }

    /// It may use only the cluster that is asked.
    pub async fn create_tenant(&self, tenant: &str) -> Result<(), AccessError> {
        let broker = self.get("brokers/configuration/runtime").await?.unwrap_or_default();
        let body = json!({"adminRoles": [], "allowedClusters": [broker["clusterName"]]});
        self.put_new(&format!("tenants/{tenant}"), &body).await
    }

    pub async fn create_namespace(&self, namespace: &str) -> Result<(), AccessError> {
        self.put_new(&format!("namespaces/{namespace}"), &json!({})).await
    }

    /// Somebody else may have come first.
    async fn put_new(&self, path: &str, body: &Value) -> Result<(), AccessError> {
        match self.call(Method::PUT, path, Some(body)).await? {
            reply if reply.status == StatusCode::CONFLICT => Ok(()),
            reply => reply.body().map(drop),
        }
    }
}
