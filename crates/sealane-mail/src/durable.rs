//! Files that are whole or absent after a crash, and private to their owner.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, fchown};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::error::{Error, Result, at};

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Gives a new file its folder's owner, so that what root adds to a relay's store stays readable by the relay.
fn inherit_owner(file: &File, folder: &Path) -> io::Result<()> {
    let folder = fs::metadata(folder)?;
    if file.metadata()?.uid() == 0 && folder.uid() != 0 {
        fchown(file, Some(folder.uid()), Some(folder.gid()))?;
    }
    Ok(())
}

pub(crate) fn make_folder(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    make_folder(folder_of(path))?;
    match DirBuilder::new().mode(0o700).create(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists && path.is_dir() => Ok(()),
        made => made.and_then(|()| inherit_owner(&File::open(path)?, folder_of(path))).and_then(|()| sync_name(path)),
    }
    .map_err(at(path))
}

/// Makes the fact that `path` exists, or no longer does, survive a power cut.
pub(crate) fn sync_name(path: &Path) -> io::Result<()> {
    File::open(folder_of(path))?.sync_all()
}

/// Gives a finished file its name.
pub(crate) fn commit(file: NamedTempFile, path: &Path) -> io::Result<()> {
    inherit_owner(file.as_file(), folder_of(path))?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    sync_name(path)
}

pub(crate) fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    make_folder(folder_of(path))?;
    let mut file = NamedTempFile::new_in(folder_of(path))?;
    file.write_all(bytes).and_then(|()| commit(file, path)).map_err(at(path))
}

pub(crate) fn read_if_there(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(at(path)),
    }
}

/// The files in `folder` with this extension, sorted. A missing folder has none.
pub(crate) fn files_in(folder: &Path, extension: &str) -> io::Result<Vec<PathBuf>> {
    let mut paths = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        entries => entries.and_then(|all| all.map(|entry| Ok(entry?.path())).collect()).map_err(at(folder))?,
    };
    paths.retain(|path| path.extension().is_some_and(|found| found == extension));
    paths.sort();
    Ok(paths)
}

/// The file that says what a folder is, and in which version of its format.
pub(crate) struct Format {
    pub name: &'static str,
    pub version: u32,
}

impl Format {
    /// Whether `folder` is marked as this format. Any other mark is an error.
    pub fn is_in(&self, folder: &Path) -> Result<bool> {
        let Some(mark) = read_if_there(&folder.join("FORMAT"))? else { return Ok(false) };
        let mark = sealane::internal::decode_text(&mark);
        match mark.strip_prefix(self.name).and_then(|version| version.trim().parse::<u32>().ok()) {
            Some(version) if version == self.version => Ok(true),
            Some(version) => Err(Error::Store(format!(
                "{} has format {version}, and this release reads format {}; upgrade Sealane",
                folder.display(),
                self.version
            ))),
            None => Err(Error::Store(format!("{} is not a {}", folder.display(), self.name))),
        }
    }

    pub fn ensure_in(&self, folder: &Path) -> Result<()> {
        if !self.is_in(folder)? {
            write(&folder.join("FORMAT"), format!("{} {}\n", self.name, self.version).as_bytes())?;
        }
        Ok(())
    }
}
