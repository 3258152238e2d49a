//! `server.json`: all that a client is told about its server.

use std::{
    fs,
    path::{self, Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::Result;

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Profile {
    Lane,
    Ecies,
}

impl Profile {
    pub fn name(self) -> &'static str {
        match self {
            Self::Lane => "lane",
            Self::Ecies => "ecies",
        }
    }
}

#[derive(Deserialize)]
pub struct Server {
    pub url: String,
    pub service: String,
    pub profile: Profile,
    pub gateway_key: PathBuf,
    /// Only for a private CA.
    pub ca: Option<PathBuf>,
}

impl Server {
    pub fn read(file: &Path) -> Result<Self> {
        let fault = |error: &dyn std::error::Error| format!("Cannot read {}: {error}.", file.display());
        let bytes = fs::read(file).map_err(|error| fault(&error))?;
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let mut server: Self = serde_json::from_str(&text).map_err(|error| fault(&error))?;

        let file = path::absolute(file).map_err(|error| fault(&error))?;
        for named in [&mut server.gateway_key].into_iter().chain(&mut server.ca) {
            *named = file.with_file_name(&named);
            if !named.is_file() {
                return Err(format!("{} names {}, which is not there.", file.display(), named.display()));
            }
        }
        Ok(server)
    }
}
