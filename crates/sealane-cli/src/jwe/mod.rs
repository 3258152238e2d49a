//! The options of the JWE profiles.

mod fields;

use std::sync::Arc;

use clap::Args;
use sealane::PublicIdentity;
use sealane::internal::jwe::{Alg, Dialect, Enc, Recipient};
use sealane_http::internal::{BufferLimits, JweFormat};

pub use self::fields::FieldRules;
use crate::failure::{Context, Outcome};

/// What both a sender and a gateway can be told of how JWEs are written.
#[derive(Args, Clone, Default, PartialEq)]
pub struct FormatArgs {
    /// The `kid` of the JWEs that this side writes, if not the profile's own; jwe-visa needs it
    #[arg(long, value_name = "ID", value_parser = key_id, allow_hyphen_values = true, help_heading = "JWE")]
    key_id: Option<String>,

    /// The JSON member that holds a request's JWE [default: the profile's; jwe sends application/jose]
    #[arg(long, value_name = "NAME", help_heading = "JWE")]
    request_member: Option<String>,

    /// The JSON member that holds a response's JWE [default: the profile's, or else the request's]
    #[arg(long, value_name = "NAME", help_heading = "JWE")]
    response_member: Option<String>,
}

fn key_id(text: &str) -> Result<String, &'static str> {
    let is_fit = (1..=256).contains(&text.trim().len()) && text.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    if is_fit { Ok(text.trim().into()) } else { Err("expected 1 to 256 printable ASCII characters") }
}

impl FormatArgs {
    /// These options, and `defaults` where they are silent.
    pub fn or(&self, defaults: &Self) -> Self {
        Self {
            key_id: self.key_id.clone().or(defaults.key_id.clone()),
            request_member: self.request_member.clone().or(defaults.request_member.clone()),
            response_member: self.response_member.clone().or(defaults.response_member.clone()),
        }
    }

    pub fn format(&self, dialect: Dialect, rules: &FieldRules, limits: BufferLimits) -> Arc<JweFormat> {
        let usual = |index: usize| dialect.members().map(|members| members[index].to_owned());
        let request_member = self.request_member.clone().or(usual(0));
        let response_member = self.response_member.clone().or(usual(1)).or(request_member.clone());
        Arc::new(JweFormat { dialect, request_member, response_member, rules: rules.of(dialect), limits })
    }

    /// `option` is where `keys` came from.
    pub fn recipient(
        &self,
        dialect: Dialect,
        (option, keys): (&str, &PublicIdentity),
        algorithms: (Option<Alg>, Option<Enc>),
    ) -> Outcome<Recipient> {
        Recipient::new(dialect, keys, self.key_id.as_deref(), algorithms).or_usage(option)
    }
}
