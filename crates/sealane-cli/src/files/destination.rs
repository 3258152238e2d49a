//! Where a command's output goes, and what it must never replace.

use std::fs::{self, File, Metadata};
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use sealane::internal::decode_text;
use sealane::{KeyError, KeyFile};

use super::input::{Input, is_same_file, named};
use super::staged::Staged;
use super::terminal::TextOnly;
use crate::failure::{Context, Failure, Outcome};
use crate::keys::reader::read_secret_bytes;
use crate::output::folder_of;

pub struct Destination {
    name: String,
    target: Target,
}

enum Target {
    /// Standard output, a pipe or a device: there is nothing to rename.
    Stream(File),
    File {
        path: PathBuf,
        replace: bool,
    },
}

impl Destination {
    pub fn choose(path: Option<&Path>, force: bool, input: &Input, key_files: &[&PathBuf]) -> Outcome<Self> {
        let name = named(path).map_or("standard output".into(), |path| path.display().to_string());
        let cannot_write = format!("cannot write to {name}");
        let Some(path) = named(path) else {
            let stdout = File::from(io::stdout().as_fd().try_clone_to_owned().or_failed(&cannot_write)?);
            protect(&name, &stdout.metadata().or_failed(&cannot_write)?, input, key_files)?;
            return Ok(Self { name, target: Target::Stream(stdout) });
        };
        let existing = fs::metadata(path).ok();
        if existing.as_ref().is_some_and(Metadata::is_dir) || path.as_os_str().as_bytes().ends_with(b"/") {
            return Err(Failure::failed(format!("{name} is a folder; give a file's name")));
        }
        if let Some(existing) = &existing {
            protect(&name, existing, input, key_files)?;
        }
        let target = match existing {
            // These name an open descriptor, whose file the shell has made and may be appending to.
            Some(file) if !holds_data(&file) || is_descriptor(path) => {
                Target::Stream(File::options().write(true).append(file.is_file()).open(path).or_failed(cannot_write)?)
            }
            Some(file) if holds_private_key(path, &file) => {
                return Err(never_overwritten(&name, "a private key file, or may be one"));
            }
            _ if !force && path.symlink_metadata().is_ok() => return Err(already_exists(&name)),
            Some(device) if !device.is_file() => {
                Target::Stream(File::options().write(true).open(path).or_failed(cannot_write)?)
            }
            // A link is followed, as the shell would, and stays a link.
            Some(_) => Target::File { path: fs::canonicalize(path).or_failed(cannot_write)?, replace: true },
            None if path.is_symlink() => {
                return Err(Failure::failed(format!("{name} is a link that leads to no file")));
            }
            None => Target::File { path: path.into(), replace: force },
        };
        Ok(Self { name, target })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn is_terminal(&self) -> bool {
        matches!(&self.target, Target::Stream(stream) if stream.is_terminal())
    }

    /// Runs `produce`. A file takes its name only if that succeeds.
    pub fn write(self, produce: impl FnOnce(&mut (dyn Write + Send)) -> Outcome<u64>) -> Outcome {
        let cannot_write = format!("cannot write to {}", self.name);
        super::staged::handle_signals().or_failed("cannot watch for Ctrl-C")?;
        match self.target {
            Target::Stream(terminal) if terminal.is_terminal() => {
                let mut text = TextOnly::new(terminal);
                produce(&mut text)?;
                text.finish().or_failed(cannot_write)
            }
            Target::Stream(mut stream) => produce(&mut stream).map(drop),
            Target::File { path, replace } => {
                let mut staged = Staged::beside(&path).or_failed(&cannot_write)?;
                produce(&mut staged)?;
                staged.commit(&path, replace).map_err(|error| match error.kind() {
                    io::ErrorKind::AlreadyExists => already_exists(&self.name),
                    _ => Failure::failed(format!("{cannot_write}: {error}")),
                })
            }
        }
    }
}

fn holds_data(file: &Metadata) -> bool {
    file.is_file() || file.file_type().is_block_device()
}

fn is_descriptor(path: &Path) -> bool {
    matches!(path.to_str(), Some("/dev/stdout" | "/dev/stderr"))
        || matches!(folder_of(path).to_str(), Some("/dev/fd" | "/proc/self/fd"))
}

/// Compares files and not names, so that no link or other spelling gets past it.
fn protect(name: &str, output: &Metadata, input: &Input, key_files: &[&PathBuf]) -> Outcome {
    if !holds_data(output) {
        return Ok(());
    }
    if is_same_file(output, &input.metadata) {
        return Err(never_overwritten(name, "the input"));
    }
    if key_files.iter().any(|file| fs::metadata(file).is_ok_and(|key| is_same_file(output, &key))) {
        return Err(never_overwritten(name, "a key or passphrase file of this command"));
    }
    Ok(())
}

/// A slip such as `-o bob.key --to bob.pub --force` would lose the only key that opens the result. A key that Sealane
/// cannot use or read is as precious as one that it can.
fn holds_private_key(path: &Path, file: &Metadata) -> bool {
    if !file.is_file() || !(1..=KeyFile::MAX_SIZE as u64).contains(&file.len()) {
        return false;
    }
    // With the dot, a file named `env:X` is still a file.
    let Ok(bytes) = read_secret_bytes(&Path::new(".").join(path)) else { return true };
    let text = decode_text(&bytes);
    let has = |mark: &str| text.contains(mark);
    path.extension().is_some_and(|ending| ending == "secret")
        || has("PRIVATE KEY-----")
        || has("AGE-SECRET-KEY-")
        || (has("\"kty\"") && ["\"d\"", "\"priv\"", "\"locked\""].into_iter().any(has))
        || matches!(KeyFile::parse(&bytes).and_then(|keys| keys.identity()), Ok(_) | Err(KeyError::Locked))
}

fn never_overwritten(name: &str, what: &str) -> Failure {
    Failure::failed(format!("{name} is {what}, and is never overwritten; choose another output"))
}

fn already_exists(name: &str) -> Failure {
    Failure::failed(format!("{name} already exists; give --force to replace it"))
}
