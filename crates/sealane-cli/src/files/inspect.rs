//! `inspect`.

use std::fmt::Write;
use std::path::PathBuf;

use clap::{Args, ValueHint};
use sealane::KeyKind;
use sealane::file::{self, Info, Recipient};

use super::explainer;
use super::input::Input;
use crate::failure::Outcome;
use crate::output;

#[derive(Args)]
pub struct Inspect {
    /// The sealed file; without it, or with -, standard input
    #[arg(value_hint = ValueHint::FilePath)]
    file: Option<PathBuf>,

    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,
}

impl Inspect {
    pub fn run(self) -> Outcome {
        let input = Input::open(self.file.as_deref())?;
        let explain = explainer(&input, "standard output");
        let info = file::inspect(input.start(false, false)).map_err(explain)?;
        output::to_stdout(if self.json { as_json(&info) } else { as_text(&info) })
    }
}

fn kind(recipient: &Recipient) -> String {
    recipient.kind().map_or("unknown".into(), |kind| kind.to_string())
}

fn is_post_quantum(info: &Info) -> bool {
    info.recipients.iter().all(|recipient| recipient.kind() == Some(KeyKind::MlKem768X25519))
}

fn as_text(info: &Info) -> String {
    let mut text = format!(
        "Format:        {}, {}\nCipher:        {}\nSigned:        {}\nPost-quantum:  {}\nRecipients:    {}\n",
        info.version,
        if info.armored { "armored" } else { "binary" },
        info.cipher,
        if info.signed { "yes; only a recipient can see by whom" } else { "no" },
        if is_post_quantum(info) { "yes" } else { "no" },
        info.recipients.len(),
    );
    for recipient in &info.recipients {
        let _ = writeln!(text, "  {}  {}", recipient.id(), kind(recipient));
    }
    text + "This is what the header says; only opening the file authenticates it.\n"
}

fn as_json(info: &Info) -> String {
    let describe =
        |recipient: &Recipient| serde_json::json!({ "id": recipient.id().to_string(), "type": kind(recipient) });
    let described = serde_json::json!({
        "format": info.version,
        "armored": info.armored,
        "cipher": info.cipher.name(),
        "signed": info.signed,
        "post_quantum": is_post_quantum(info),
        "recipients": info.recipients.iter().map(describe).collect::<Vec<_>>(),
    });
    format!("{described:#}\n")
}
