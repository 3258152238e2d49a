use std::sync::Arc;
use std::time::Duration;

use sealane::{Code, Refusal};

use super::routes::Routes;
use crate::Body;
use crate::profile::{ServerProfile, Trust};

/// All of a gateway that can change while it runs.
#[derive(Clone)]
pub struct GatewaySettings {
    pub trust: Arc<Trust>,
    pub profiles: Vec<Arc<dyn ServerProfile>>,
    pub routes: Routes,
    /// The path of the base URL, where the balancer leaves it on; no trailing slash.
    pub base_path: String,
    pub cors_origins: Vec<String>,
    pub uploads: UploadLimits,
}

#[derive(Debug, Clone, Copy)]
pub struct UploadLimits {
    pub idle: Duration,
    pub total: Duration,
}

impl Default for UploadLimits {
    fn default() -> Self {
        Self { idle: Duration::from_secs(75), total: Duration::from_secs(3600) }
    }
}

impl UploadLimits {
    pub(crate) fn apply(self, body: Body) -> Body {
        body.with_deadlines(self.idle, Some(self.total), || {
            Refusal::new(Code::Timeout, "the request's body came too slowly; see --idle-timeout and --upload-timeout")
        })
    }
}
