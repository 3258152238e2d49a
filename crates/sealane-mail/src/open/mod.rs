//! Decrypts and verifies. Everything is checked before anything is given out.

mod judge;
mod output;
mod peel;
mod report;

use std::io;
use std::time::SystemTime;

pub use output::Opened;
use peel::{Context, Layer, Peeled, Reading};
pub(crate) use report::RESULT_FIELD;
pub use report::{Report, Signature};

use crate::cms::decrypt::undecryptable;
use crate::error::{Result, is_malformed};
use crate::input::Start;
use crate::mime::{Header, Smime};
use crate::x509::authority::Credential;
use crate::{Address, Input, Store, clock};

/// How a message is opened.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct OpenOptions {
    /// Use only this user's keys, not those of everyone in the store.
    pub recipient: Option<Address>,
    /// The time, in place of the clock's.
    pub now: Option<SystemTime>,
}

/// Takes off a message's S/MIME layers, judges its signature, and learns its sender's certificate.
///
/// A message that is broken or cannot be decrypted is no error: the result then holds the original, and its report
/// says so. An error means that the input or the store could not be read or written.
pub fn open<'a>(store: &Store, input: &'a Input<'a>, options: &OpenOptions) -> Result<Opened<'a>> {
    let mut start = Start::read(input.reader())?;
    if !peel::is_smime(&mut start)? {
        return Ok(Opened::original(input, Report::default()));
    }
    let (keys, known) =
        (keys_of(store, options.recipient.as_ref())?, store.certificates_of(start.header.author().ok())?);
    let context = Context { input, keys: &keys, known: &known, folder: store.folder() };
    let peeled = match read(&context)? {
        Ok(peeled) => peeled,
        Err((is_encrypted, cause)) => {
            let is_encrypted = is_encrypted.unwrap_or_else(|| claims_encryption(&start.header));
            return Ok(Opened::original(input, Report::unopened(is_encrypted, &cause)));
        }
    };
    let trust = store.trust(options.now.map_or_else(clock::now, clock::seconds))?;
    let report = judge::judge(store, &trust, &peeled)?;
    Ok(Opened::content(start.mbox_line, peeled, report)?)
}

fn keys_of(store: &Store, recipient: Option<&Address>) -> Result<Vec<Credential>> {
    let users = match recipient {
        Some(address) => store.users_at(address)?,
        None => store.users()?,
    };
    Ok(users.into_iter().flat_map(|user| user.credentials).collect())
}

fn claims_encryption(header: &Header) -> bool {
    let content_type = header.content_type();
    content_type.smime() != Some(Smime::Detached) && content_type.word("smime-type") != "signed-data"
}

/// Whether the message is encrypted, if reading got far enough to tell, and why it stays closed.
type Failure = (Option<bool>, io::Error);

/// Reads the message, and again in another way if the first reading gives a reason to.
fn read(context: &Context<'_>) -> io::Result<Result<Peeled, Failure>> {
    let attempt = |reading: &mut Reading| match peel::peel(context, reading) {
        Err(error) if !is_malformed(&error) => Err(error),
        outcome => Ok(outcome),
    };
    let mut reading = Reading::default();
    let mut outcome = attempt(&mut reading)?;
    if outcome.is_err() && reading.has_attributes() {
        outcome = attempt(&mut reading)?;
    }
    let error = match outcome {
        Ok(peeled) if peeled.has_failed_signature() => {
            reading.exact = true;
            let exact = attempt(&mut reading)?.ok().filter(|exact| !exact.has_failed_signature());
            return Ok(Ok(exact.unwrap_or(peeled)));
        }
        Ok(peeled) => return Ok(Ok(peeled)),
        Err(error) => error,
    };
    let is_encrypted = (reading.is_encrypted || reading.is_signed).then_some(reading.is_encrypted);
    let Some(depth) = reading.deepest_plaintext else { return Ok(Err((is_encrypted, error))) };
    // The envelope may be sound, with a broken signature in it. Its recipient can still have what it holds.
    reading.stop_at = Some(depth);
    Ok(match attempt(&mut reading)? {
        Ok(mut peeled) if !claims_encryption(&peeled.header) => {
            peeled.layers.push(Layer::Signed(Default::default()));
            Ok(peeled)
        }
        _ => Err((is_encrypted, undecryptable())),
    })
}
