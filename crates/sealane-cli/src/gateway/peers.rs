//! The peers folder.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use sealane::internal::SharedSecret;
use sealane::{KeyFile, Peers, PublicIdentity};

use crate::failure::{Context, Failure, Outcome};
use crate::keys::reader::read_secret_bytes;
use crate::serve::reload::{Report, Stamp, stamp};

/// Anything else is left out, so that `alice.pub.bak` or `alice.pub.off` is no peer.
const KEY_ENDINGS: [&str; 10] = ["pub", "pem", "crt", "cer", "der", "json", "jwk", "jwks", "p7b", "p12"];

/// What one file says of its peer.
#[derive(Clone)]
enum Credential {
    Keys(PublicIdentity),
    Secret(SharedSecret),
}

#[derive(Default)]
struct PeerFile {
    stamp: Stamp,
    /// What it last said that could be read, and taken.
    taken: Option<Credential>,
    /// What it says now, if that has not been taken yet.
    offered: Option<Credential>,
}

/// Each file stands alone: a bad one keeps its own old state, and never holds up another peer's removal.
#[derive(Default)]
pub struct PeerFolder {
    files: BTreeMap<PathBuf, PeerFile>,
    pub peers: Peers,
}

impl PeerFolder {
    pub fn refresh(&mut self, folder: Option<&Path>, report: &mut Report) {
        let listed = match folder.map_or(Ok(BTreeMap::new()), list) {
            Ok(listed) => listed,
            Err(failure) => return report.failures.push(failure),
        };
        let before = self.files.len();
        self.files.retain(|path, _| listed.contains_key(path));
        let mut changed = self.files.len() != before;
        for (path, stamp) in listed {
            let file = self.files.entry(path.clone()).or_default();
            if std::mem::replace(&mut file.stamp, stamp) != stamp {
                // A secret is changed because it must no longer work, so not even a bad new one keeps it alive.
                changed |= file.taken.take_if(|taken| matches!(taken, Credential::Secret(_))).is_some();
                file.offered = read(&path).map_err(|failure| report.failures.push(failure)).ok().flatten();
                changed |= file.offered.is_some();
            }
        }
        if changed {
            self.rebuild(report);
        }
        report.changed |= changed;
    }

    /// Settled files go first, so that a new file cannot take a key, and with it an identity, from an old one.
    fn rebuild(&mut self, report: &mut Report) {
        let mut peers = Peers::default();
        let (mut settled, mut offering): (Vec<_>, Vec<_>) =
            self.files.iter_mut().partition(|(_, file)| file.offered.is_none());
        offering.sort_by_key(|(_, file)| file.taken.is_none());
        settled.append(&mut offering);
        for (path, file) in settled {
            match file.offered.as_ref().map(|offered| add(&mut peers, path, offered)) {
                Some(Ok(())) => {
                    file.taken = file.offered.take();
                    continue;
                }
                Some(Err(failure)) => report.failures.push(failure),
                None => {}
            }
            if let Some(Err(failure)) = file.taken.as_ref().map(|taken| add(&mut peers, path, taken)) {
                report.failures.push(failure);
            }
        }
        self.peers = peers;
    }

    pub fn len(&self) -> usize {
        let names = self.files.iter().filter(|(_, file)| file.taken.is_some()).map(|(path, _)| path.file_stem());
        names.collect::<std::collections::HashSet<_>>().len()
    }
}

fn list(folder: &Path) -> Outcome<BTreeMap<PathBuf, Stamp>> {
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let entries = entries.or_usage(format_args!("cannot read the peers folder {}", folder.display()))?;
    let visible = entries.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    Ok(visible.map(|entry| (entry.path(), stamp(&entry.path()))).filter(|(_, stamp)| stamp.is_some()).collect())
}

fn read(path: &Path) -> Outcome<Option<Credential>> {
    let ending = path.extension().and_then(OsStr::to_str).unwrap_or_default().to_ascii_lowercase();
    if ending == "secret" {
        return Ok(Some(Credential::Secret(SharedSecret::parse(&read_secret_bytes(path)?).or_usage(path.display())?)));
    }
    if !KEY_ENDINGS.contains(&ending.as_str()) {
        tracing::warn!(file = ?path, "not a peer: only public key files are read, such as NAME.pub, NAME.pem or NAME.crt, and NAME.secret");
        return Ok(None);
    }
    let file = KeyFile::parse(&read_secret_bytes(path)?).or_usage(path.display())?;
    if file.entries().any(|entry| entry.secret().is_some()) {
        tracing::warn!(file = ?path, "this holds a peer's private key; the gateway needs only the public one");
    }
    Ok(Some(Credential::Keys(file.public())))
}

fn add(peers: &mut Peers, path: &Path, credential: &Credential) -> Outcome {
    let name = path.file_stem().and_then(OsStr::to_str);
    let name = name.ok_or_else(|| Failure::usage(format!("{path:?}: a peer's name must be UTF-8")))?;
    match credential {
        Credential::Keys(keys) => peers.add(name, keys),
        Credential::Secret(secret) => peers.add_secret(name, secret),
    }
    .or_usage(path.display())
}
