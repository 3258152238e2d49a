//! Sealed files. All the work is done without the GIL.

use std::fs::File;
use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use sealane::file::{self, Error};

use crate::exceptions::SealedFileError;
use crate::invalid;
use crate::keys::{Identity, PublicIdentity, key_error};
use crate::message::Data;

fn failure(error: Error) -> PyErr {
    let code = match error {
        Error::Read(error) | Error::Write(error) => return error.into(),
        Error::Key(_) | Error::Recipients(_) => return key_error(error),
        Error::MixedRecipients => return key_error(format!("{error}; pass allow_mixed=True to accept that")),
        Error::NotSealed(_) => "not-sealed",
        Error::Unsupported(_) => "unsupported",
        Error::Truncated => "truncated",
        Error::NotARecipient(_) => "not-a-recipient",
        Error::NotSigned => "not-signed",
        Error::WrongSigner(_) => "wrong-signer",
        Error::BadSignature => "bad-signature",
        _ => "damaged",
    };
    SealedFileError::new_err((code, error.to_string()))
}

#[pyclass(frozen, module = "sealane._native")]
pub struct Sealer(file::Sealer);

#[pymethods]
impl Sealer {
    #[new]
    fn new(
        to: Vec<Bound<'_, PublicIdentity>>,
        sign: Option<&Identity>,
        cipher: &str,
        armor: bool,
        allow_mixed: bool,
    ) -> PyResult<Self> {
        let sealer = file::Sealer::new(to.iter().map(|keys| keys.get().0.public()));
        let sealer = sealer.cipher(cipher.parse().map_err(invalid)?).armor(armor).allow_mixed(allow_mixed);
        Ok(Self(sign.into_iter().fold(sealer, |sealer, sender| sealer.sign(&sender.identity))))
    }

    fn bytes(&self, py: Python<'_>, content: PyBackedBytes) -> PyResult<Data> {
        Ok(Data(py.detach(|| self.0.seal(&content)).map_err(failure)?.into()))
    }

    fn copy(&self, py: Python<'_>, source: PathBuf, destination: PathBuf) -> PyResult<u64> {
        py.detach(|| self.0.copy(File::open(source)?, File::create(destination)?).map_err(failure))
    }
}

#[pyclass(frozen, module = "sealane._native")]
pub struct Opener(file::Opener);

#[pymethods]
impl Opener {
    #[new]
    fn new(key: &Identity, senders: Vec<Bound<'_, PublicIdentity>>) -> Self {
        Self(senders.iter().fold(file::Opener::new(&key.identity), |opener, keys| opener.from(&keys.get().0.public())))
    }

    fn bytes(&self, py: Python<'_>, sealed: PyBackedBytes) -> PyResult<Data> {
        Ok(Data(py.detach(|| self.0.open(&sealed)).map_err(failure)?.into()))
    }

    fn copy(&self, py: Python<'_>, source: PathBuf, destination: PathBuf) -> PyResult<u64> {
        py.detach(|| {
            let reader = self.0.reader(File::open(source)?).map_err(failure)?;
            reader.copy_to(File::create(destination)?).map_err(failure)
        })
    }
}
