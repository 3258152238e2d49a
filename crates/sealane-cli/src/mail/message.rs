//! `mail seal` and `mail open`.

use std::fs::File;
use std::io::{self, BufWriter};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use clap::{Args, ValueHint};
use sealane_mail::{Address, Draft, Input, OpenOptions, Protection, Sealing, Signature};
use tempfile::NamedTempFile;

use super::Home;
use super::settings::SealingArgs;
use crate::failure::{Context, Failure, Outcome};
use crate::{config, output};

/// A standard stream, without the standard library's lock and line buffer.
fn as_file(stream: impl AsFd) -> Outcome<File> {
    stream.as_fd().try_clone_to_owned().map(File::from).or_failed("a standard stream is closed")
}

#[derive(Args)]
pub struct Seal {
    /// Seal for this address, in place of those in To, Cc and Bcc; repeat it for several
    #[arg(long, value_name = "ADDRESS")]
    to: Vec<Address>,

    /// Write each Bcc recipient's own copy here, as ADDRESS.eml
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    bcc_dir: Option<PathBuf>,

    /// A TOML file of these options and of domain tables [default: seal.toml in the key store, if it is there]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    config: Option<PathBuf>,

    #[command(flatten)]
    home: Home,

    #[command(flatten)]
    sealing: SealingArgs,
}

impl Seal {
    pub fn run(self) -> Outcome {
        let file = self.config.or(Some(self.home.folder()?.join("seal.toml")).filter(|default| default.exists()));
        let (args, [domains]): (Self, _) = config::load(&["mail", "seal"], file.as_deref(), ["domain"])?;
        let (store, mut options) = (args.home.open()?, args.sealing.options(&domains)?);
        options.recipients = args.to;
        let warnings = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_writer(io::stderr);
        warnings.without_time().with_target(false).init();

        let stdin = as_file(io::stdin())?;
        // Only a message with several copies has to be read more than once.
        let input = args.bcc_dir.as_ref().map(|_| Input::from_file(&store, stdin.try_clone()?)).transpose();
        let input = input.or_failed("cannot read the message")?;
        let draft = input
            .as_ref()
            .map_or_else(|| Draft::read(&stdin), |input| Draft::read(input.reader()))
            .map_err(Failure::failed)?;
        let copies = draft.plan(&store, &options).map_err(Failure::failed)?;
        let (first, others) = copies.split_first().ok_or_else(|| Failure::failed("the message has no recipient"))?;
        if let Some((folder, input)) = args.bcc_dir.as_ref().zip(input.as_ref()) {
            copies.iter().filter(|copy| copy.is_hidden()).try_for_each(|copy| write_hidden(copy, input, folder))?;
        } else if first.is_hidden() && !others.is_empty() {
            return Err(Failure::usage(
                "each recipient is hidden and needs their own copy; give --bcc-dir DIR or one --to",
            ));
        } else if !others.is_empty() {
            let hidden: Vec<_> = others.iter().flat_map(Sealing::recipients).map(Address::as_str).collect();
            eprintln!(
                "sealane: this copy is not for {}, whom it would reveal; make theirs with --bcc-dir DIR or --to ADDRESS",
                hidden.join(", ")
            );
        }
        first.write(draft, &mut BufWriter::new(as_file(io::stdout())?)).map_err(Failure::failed)?;
        if first.protection() != Protection::Encrypted {
            eprintln!("sealane: {first}");
        }
        Ok(())
    }
}

fn write_hidden(copy: &Sealing, input: &Input<'_>, folder: &Path) -> Outcome {
    let address = &copy.recipients()[0];
    let path = folder.join(format!("{}.eml", address.as_str().replace('%', "%25").replace('/', "%2F")));
    let staged = std::fs::create_dir_all(folder).and_then(|()| NamedTempFile::new_in(folder));
    let staged = staged.or_failed(folder.display())?;
    copy.write(Draft::read(input.reader()).map_err(Failure::failed)?, &mut BufWriter::new(staged.as_file()))
        .map_err(Failure::failed)?;
    staged.persist_noclobber(&path).map_err(|failed| match failed.error.kind() {
        io::ErrorKind::AlreadyExists => output::already_exists(&path),
        _ => Failure::failed(format!("cannot write {}: {}", path.display(), failed.error)),
    })?;
    eprintln!("sealane: wrote {}: {copy}", path.display());
    Ok(())
}

#[derive(Args)]
#[command(after_help = "The message is always written, opened or as it came, under a Sealane-Result header. \
                        The exit code is 1 if it could not be opened or its signature is bad.")]
pub struct Open {
    /// Use only this user's keys [default: everyone's in the store]
    #[arg(long, value_name = "ADDRESS")]
    recipient: Option<Address>,

    /// Exit with 1 unless the signature is good
    #[arg(long)]
    strict: bool,

    #[command(flatten)]
    home: Home,
}

impl Open {
    pub fn run(self) -> Outcome {
        let (store, mut options) = (self.home.open()?, OpenOptions::default());
        options.recipient = self.recipient;
        let input = Input::from_file(&store, as_file(io::stdin())?).or_failed("cannot read the message")?;
        let opened = sealane_mail::open(&store, &input, &options).map_err(Failure::failed)?;
        opened.write(&mut as_file(io::stdout())?).or_failed("cannot write to standard output")?;

        let report = opened.report();
        if let (Some("key-changed"), Some(signer)) = (report.reason, &report.signer) {
            eprintln!(
                "sealane: this mail has a different key than the one known for {signer}, and it was not taken. \
                 If they confirm the fingerprints that `sealane mail list` shows as offered, use `sealane mail accept`."
            );
        }
        match (&report.not_opened, report.signature) {
            (Some(cause), _) => Err(Failure::failed(format!("the message is written as it came: {cause}"))),
            (_, Signature::Bad) => Err(Failure::failed("the signature is bad: the message may have been changed")),
            (_, signature) if self.strict && signature != Signature::Good => Err(Failure::failed(report)),
            _ => Ok(()),
        }
    }
}
