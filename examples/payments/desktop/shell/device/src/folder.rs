//! The device's private folder: its key, its workers' sockets, and each account's unsettled operation.

use std::{
    fmt::Display,
    fs::{self, DirBuilder, File, Permissions, TryLockError},
    io::{self, ErrorKind, Write},
    os::{
        fd::AsRawFd,
        unix::fs::{DirBuilderExt, PermissionsExt},
    },
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::{Result, is_plain_name, worker::sealane};

pub const KEY_FILE: &str = "device.key";
const UNSETTLED_VERSION: u32 = 1;

#[derive(Deserialize, Serialize)]
struct Unsettled {
    version: u32,
    operation: Value,
}

pub struct Folder {
    pub path: PathBuf,
    pub public_key: Value,
    /// Holds the lock: two windows on one folder would take each other's sockets and operations.
    handle: File,
}

impl Folder {
    /// Makes the folder and the device's key, the first time.
    pub fn open(path: &Path) -> Result<Self> {
        let handle = open_private(path).map_err(|error| cannot("open", path, error))?;
        handle.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => format!("This device is open in another window ({}).", path.display()),
            TryLockError::Error(error) => cannot("lock", path, error),
        })?;
        if !path.join(KEY_FILE).exists() {
            // The P-256 key is for `ecies`, so that one device works on either profile.
            run_sealane(path, &["keygen", "device", "--kind", "pq", "--kind", "p256"])?;
        }
        let file = path.join("device.pub");
        let text = fs::read(&file).map_err(|error| cannot("read", &file, error))?;
        let public_key = serde_json::from_slice(&text).map_err(|error| cannot("read", &file, error))?;
        Ok(Self { path: path.into(), public_key, handle })
    }

    /// A path to a file in the folder that fits a socket address's 107 bytes, however deep the folder is.
    pub fn short_path(&self, name: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{name}", self.handle.as_raw_fd()).into()
    }

    pub fn load_unsettled(&self, account: &str) -> Result<Option<Value>> {
        let file = self.unsettled_file(account)?;
        let text = match fs::read(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            text => text.map_err(|error| cannot("read", &file, error))?,
        };
        match serde_json::from_slice(&text).map_err(|error| cannot("read", &file, error))? {
            Unsettled { version: UNSETTLED_VERSION, operation } => Ok(Some(operation)),
            _ => Err(cannot("read", &file, "a later version wrote it")),
        }
    }

    pub fn store_unsettled(&self, account: &str, operation: Option<Value>) -> Result<()> {
        let file = self.unsettled_file(account)?;
        let store = || -> io::Result<()> {
            if let Some(operation) = operation {
                let mut draft = NamedTempFile::new_in(&self.path)?;
                draft.write_all(&serde_json::to_vec(&Unsettled { version: UNSETTLED_VERSION, operation })?)?;
                draft.as_file().sync_all()?;
                draft.persist(&file)?;
            } else if file.try_exists()? {
                fs::remove_file(&file)?;
            }
            self.handle.sync_all()
        };
        store().map_err(|error| cannot("write", &file, error))
    }

    fn unsettled_file(&self, account: &str) -> Result<PathBuf> {
        is_plain_name(account)
            .then(|| self.path.join(format!("unsettled-{account}.json")))
            .ok_or_else(|| "That is not a username.".into())
    }
}

fn open_private(path: &Path) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o700))?;
    File::open(path)
}

fn run_sealane(folder: &Path, arguments: &[&str]) -> Result<()> {
    let mut command = sealane(folder);
    let output = command.args(arguments).output().map_err(|error| cannot("run", command.get_program(), error))?;
    if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output.stderr).trim().into()) }
}

fn cannot(verb: &str, path: impl AsRef<Path>, cause: impl Display) -> String {
    format!("Cannot {verb} {}: {cause}.", path.as_ref().display())
}
