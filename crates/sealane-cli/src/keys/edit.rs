//! The commands that change a private key file in place.

use std::fs::File;
use std::path::PathBuf;

use clap::Args;
use sealane::internal::decode_text;
use sealane::{KeyEntry, KeyFile, KeyId, KeyKind, KeyUse};

use super::generate::{EncryptionKind, SigningKind, generate, jobs};
use super::reader::{KeyReader, Passphrase, new_passphrase, read_secret_bytes};
use super::show::as_table;
use crate::failure::{Context, Failure, Outcome};
use crate::output;

#[derive(Args)]
struct Target {
    /// The private key file; NAME.pub beside it is brought up to date too
    #[arg(value_name = "KEY")]
    key: PathBuf,

    #[command(flatten)]
    reader: KeyReader,
}

/// A file being changed. Holding it keeps a second editor out, whose write would lose a key.
struct Edit {
    path: PathBuf,
    entries: Vec<KeyEntry>,
    passphrase: Option<Passphrase>,
    public_twin: Option<PathBuf>,
    _folder_lock: File,
}

impl Target {
    fn edit(&self) -> Outcome<Edit> {
        let name = self.key.display();
        let folder_lock = File::open(output::folder_of(&self.key)).or_usage(format_args!("cannot read {name}"))?;
        folder_lock.lock().or_failed(format_args!("cannot lock the folder of {name}"))?;
        let file = self.reader.unlocked(&self.key)?;
        file.identity().or_usage(&name)?;
        let is_json = decode_text(&read_secret_bytes(&self.key)?).trim_start().starts_with('{');
        if !is_json || !file.skipped().is_empty() {
            return Err(Failure::usage(format!(
                "rewriting {name} would lose its form or some of its keys; \
                 make a copy to work on with `sealane key export --private {name} -o NAME.key`"
            )));
        }
        // Someone else's file of the same name is left alone.
        let is_ours =
            |twin: &KeyFile| twin.entries().any(|a| file.entries().any(|b| a.public().id() == b.public().id()));
        let twin = self.key.with_extension("pub");
        let twin_keys = read_secret_bytes(&twin).ok().and_then(|bytes| KeyFile::parse(&bytes).ok());
        Ok(Edit {
            path: self.key.clone(),
            entries: file.entries().cloned().collect(),
            passphrase: self.reader.passphrase_of(&self.key),
            public_twin: (twin != self.key && twin_keys.as_ref().is_some_and(is_ours)).then_some(twin),
            _folder_lock: folder_lock,
        })
    }
}

impl Edit {
    fn position(&self, id: KeyId) -> Outcome<usize> {
        let position = self.entries.iter().position(|entry| entry.public().id() == id);
        position
            .ok_or_else(|| Failure::usage(format!("{} has no key {id}; see `sealane key show`", self.path.display())))
    }

    fn first_for(&self, usage: KeyUse) -> Option<usize> {
        self.entries.iter().position(|entry| entry.public().is_for(usage))
    }

    /// Where a key goes to be preferred: before the others of its kind, so that kinds keep their order. A new kind
    /// of signing key, or the post-quantum one, goes first, and any other new kind last.
    fn preferred_place(&self, entry: &KeyEntry) -> usize {
        let leads = job(entry).1 == KeyUse::Sign || job(entry).0 == KeyKind::MlKem768X25519;
        let before =
            if leads { self.first_for(job(entry).1) } else { self.entries.iter().position(|e| job(e) == job(entry)) };
        before.unwrap_or(self.entries.len())
    }

    fn private_text(&self, keys: &KeyFile) -> zeroize::Zeroizing<String> {
        keys.to_private_jwks(self.passphrase.as_deref().map(String::as_str))
    }

    fn save(self) -> Outcome {
        let keys: KeyFile = self.entries.iter().cloned().collect();
        output::replace(&self.path, self.private_text(&keys))?;
        if let Some(twin) = &self.public_twin {
            output::replace(twin, keys.to_public_jwks())?;
        }
        output::to_stdout(as_table(&keys))
    }
}

fn job(entry: &KeyEntry) -> (KeyKind, KeyUse) {
    let key = entry.public();
    (key.kind(), if key.is_for(KeyUse::Encrypt) { KeyUse::Encrypt } else { KeyUse::Sign })
}

#[derive(Args)]
pub struct Rotate {
    #[command(flatten)]
    target: Target,

    /// The kind of encryption key to add [default: one of each kind that the file has]
    #[arg(long, value_enum, value_delimiter = ',')]
    kind: Vec<EncryptionKind>,

    /// Add a signing key of this kind. The other side must then be given the new NAME.pub
    #[arg(long, value_enum, value_name = "KIND")]
    sign_with: Option<SigningKind>,

    /// Add the keys last, so that they are accepted but not yet used; `key promote` finishes the job
    #[arg(long)]
    stage: bool,
}

impl Rotate {
    pub fn run(self) -> Outcome {
        let mut edit = self.target.edit()?;
        let mut wanted = jobs(self.sign_with, &self.kind);
        if wanted.is_empty() {
            for held in edit.entries.iter().map(job).filter(|(_, usage)| *usage == KeyUse::Encrypt) {
                if !wanted.contains(&held) {
                    wanted.push(held);
                }
            }
        }
        if wanted.is_empty() {
            return Err(Failure::usage("the file has no encryption key to rotate; give --kind or --sign-with"));
        }
        for entry in generate(&wanted)?.entries() {
            let place = if self.stage { edit.entries.len() } else { edit.preferred_place(entry) };
            edit.entries.insert(place, entry.clone());
        }
        edit.save()
    }
}

#[derive(Args)]
pub struct Promote {
    #[command(flatten)]
    target: Target,

    /// The key's id, as `key show` prints it
    #[arg(allow_hyphen_values = true)]
    id: KeyId,
}

impl Promote {
    pub fn run(self) -> Outcome {
        let mut edit = self.target.edit()?;
        let entry = edit.entries.remove(edit.position(self.id)?);
        edit.entries.insert(edit.preferred_place(&entry), entry);
        edit.save()
    }
}

#[derive(Args)]
pub struct Retire {
    #[command(flatten)]
    target: Target,

    /// The key's id, as `key show` prints it
    #[arg(allow_hyphen_values = true, required_unless_present = "old")]
    id: Option<KeyId>,

    /// Every key that comes after another of the same kind and job
    #[arg(long, conflicts_with = "id")]
    old: bool,

    /// Keep no copy. Files and recorded traffic that were sealed to the key can then never be opened
    #[arg(long)]
    destroy: bool,
}

impl Retire {
    pub fn run(self) -> Outcome {
        let mut edit = self.target.edit()?;
        let is_old = |index: &usize| edit.entries[..*index].iter().any(|e| job(e) == job(&edit.entries[*index]));
        let leaving: Vec<usize> = match self.id {
            Some(id) => vec![edit.position(id)?],
            None => (0..edit.entries.len()).filter(is_old).collect(),
        };
        if [KeyUse::Sign, KeyUse::Encrypt]
            .iter()
            .filter_map(|usage| edit.first_for(*usage))
            .any(|i| leaving.contains(&i))
        {
            return Err(Failure::failed("that is the preferred key for its job; run `sealane key rotate` first"));
        }
        let retired: KeyFile = leaving.iter().rev().map(|index| edit.entries.remove(*index)).collect();
        let Some(first) = retired.entries().next() else {
            eprintln!("There is no old key to retire.");
            return Ok(());
        };
        if !self.destroy {
            let copy = edit.path.with_extension(format!("retired-{:.8}.key", first.public().id()));
            output::create(&copy, edit.private_text(&retired), output::PRIVATE)?;
            eprintln!("Kept in {}. Delete that once nothing sealed to it is needed.", copy.display());
        }
        edit.save()
    }
}

#[derive(Args)]
pub struct Lock {
    #[command(flatten)]
    target: Target,

    /// A file with the new passphrase. For a key that is not locked yet, --passphrase-file does the same
    #[arg(long, value_name = "FILE")]
    new_passphrase_file: Option<PathBuf>,
}

impl Lock {
    pub fn run(self) -> Outcome {
        let edit = self.target.edit()?;
        let first_time = self.target.reader.passphrase_file.filter(|_| edit.passphrase.is_none());
        let passphrase = new_passphrase(self.new_passphrase_file.or(first_time).as_deref())?;
        Edit { passphrase: Some(passphrase), ..edit }.save()
    }
}

#[derive(Args)]
pub struct Unlock {
    #[command(flatten)]
    target: Target,
}

impl Unlock {
    pub fn run(self) -> Outcome {
        Edit { passphrase: None, ..self.target.edit()? }.save()
    }
}
