//! Small outputs, written whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use tempfile::NamedTempFile;

use crate::failure::{Context, Failure, Outcome};

pub const PRIVATE: u32 = 0o600;
pub const PUBLIC: u32 = 0o644;

pub fn to_stdout(bytes: impl AsRef<[u8]>) -> Outcome {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes.as_ref()).and_then(|()| stdout.flush()).or_failed("cannot write to standard output")
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn stage(path: &Path, bytes: &[u8], mode: u32) -> io::Result<NamedTempFile> {
    // A missing folder is reported as that, not under a temporary name.
    fs::metadata(folder_of(path))?;
    let mut file = NamedTempFile::new_in(folder_of(path))?;
    file.write_all(bytes)?;
    file.as_file().set_permissions(Permissions::from_mode(mode))?;
    file.as_file().sync_all()?;
    Ok(file)
}

pub fn already_exists(path: &Path) -> Failure {
    Failure::failed(format!("{} already exists, and is never overwritten; choose another name", path.display()))
}

/// Makes a file that must not exist yet.
pub fn create(path: &Path, bytes: impl AsRef<[u8]>, mode: u32) -> Outcome {
    let write = || {
        stage(path, bytes.as_ref(), mode)?.persist_noclobber(path).map_err(|failed| failed.error)?;
        File::open(folder_of(path))?.sync_all()
    };
    write().map_err(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => already_exists(path),
        _ => Failure::failed(format!("cannot write {}: {error}", path.display())),
    })
}

/// Swaps a file's content in one step. Its owner, its mode and any link to it stay, so that a server can still read it.
pub fn replace(path: &Path, bytes: impl AsRef<[u8]>) -> Outcome {
    let write = || {
        let path = fs::canonicalize(path)?;
        let old = fs::metadata(&path)?;
        let staged = stage(&path, bytes.as_ref(), old.mode() & 0o777)?;
        std::os::unix::fs::fchown(staged.as_file(), Some(old.uid()), Some(old.gid()))?;
        staged.persist(&path).map_err(|failed| failed.error)?;
        File::open(folder_of(&path))?.sync_all()
    };
    write().or_failed(format_args!("cannot write {}", path.display()))
}
