use std::io;

use crate::{KeyError, KeyId};

/// Why a file could not be sealed or opened.
///
/// The `Read` and `Write` streams carry it inside an [`io::Error`], from which [`io::Error::downcast`] takes it again.
/// A failure of the stream beneath them is passed on as it is.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The input could not be read.
    #[error("cannot read: {0}")]
    Read(io::Error),
    /// The output could not be written.
    #[error("cannot write: {0}")]
    Write(io::Error),
    /// The input is something else.
    #[error("it is not a sealed file{0}")]
    NotSealed(String),
    /// The file uses something that this release does not know.
    #[error("it uses {0}, which this release does not know: it needs a newer Sealane, or is damaged")]
    Unsupported(String),
    /// The file is not as it was written.
    #[error("it is damaged: {0}")]
    Damaged(String),
    /// The file ends too early.
    #[error("it is cut short: its end is missing")]
    Truncated,
    /// None of the given keys is among the file's recipients, which are listed.
    #[error("it is not sealed to any of the given keys, but to {}", some_of(.0))]
    NotARecipient(Vec<KeyId>),
    /// A sender was required, and the file has no signature.
    #[error("it is not signed, so anyone could have made it")]
    NotSigned,
    /// The file names this signing key, which is not the required sender's.
    #[error("it is not from the expected sender: it names the signing key {0}")]
    WrongSigner(KeyId),
    /// A signature does not match: someone who can open the file has changed it.
    #[error("its signature is not valid: the content or the recipients were changed after signing")]
    BadSignature,
    /// Some recipients are post-quantum and some are not; see [`Sealer::allow_mixed`](super::Sealer::allow_mixed).
    #[error("some recipients are post-quantum and some are not, and a file is only as safe as its weakest one")]
    MixedRecipients,
    /// The list of recipients is empty or too long, or one of them has no fit key.
    #[error("{0}")]
    Recipients(String),
    /// A signed file was to be resealed with no new signer; see
    /// [`Sealer::drop_signature`](super::Sealer::drop_signature).
    #[error("it is signed, and the signature covers the old recipients")]
    SignatureWouldBeLost,
    /// No [`Cipher`](super::Cipher) has this name.
    #[error("there is no cipher named {0:?}")]
    UnknownCipher(String),
    /// A key could not do its job.
    #[error(transparent)]
    Key(#[from] KeyError),
}

impl Error {
    pub(super) fn damaged(how: impl Into<String>) -> Self {
        Self::Damaged(how.into())
    }
}

fn some_of(ids: &[KeyId]) -> String {
    const SHOWN: usize = 3;
    let shown = ids.iter().take(SHOWN).map(KeyId::to_string).collect::<Vec<_>>().join(", ");
    if ids.len() > SHOWN { format!("{shown} and {} more", ids.len() - SHOWN) } else { shown }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Read(error) | Error::Write(error) => error,
            // Not `UnexpectedEof`, even for a cut file: many callers take that for a clean end.
            error => Self::new(io::ErrorKind::InvalidData, error),
        }
    }
}
