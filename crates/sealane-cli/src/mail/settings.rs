//! How to seal: the options that `mail seal` and `mail relay` share.

use clap::{Args, ValueEnum};
use sealane_mail::{Domains, Policy, SealOptions, Upgrade};

use crate::config::Document;
use crate::failure::{Context, Outcome};

#[derive(Clone, Copy, ValueEnum)]
enum Cipher {
    /// GCM if every recipient's mail has said that they read it, or else CBC
    Auto,
    /// AES-256-CBC, which every client reads
    Cbc,
    /// AES-256-GCM
    Gcm,
}

#[derive(Clone, Copy, ValueEnum)]
enum RsaPadding {
    /// OAEP for each recipient whose mail has said that they read it
    Auto,
    /// PKCS#1 v1.5, which every client reads
    Pkcs1,
    /// OAEP with SHA-256
    Oaep,
}

#[derive(Args)]
#[command(next_help_heading = "Sealing")]
pub struct SealingArgs {
    /// encrypt-or-sign, encrypt-or-refuse, sign-only or plain; a domain table of the config overrides it
    #[arg(long, value_name = "POLICY", default_value = "encrypt-or-sign")]
    policy: Policy,

    /// Ask this server for the domain's missing certificates; repeat it for several
    #[arg(long, value_name = "DOMAIN=URL", value_parser = lookup)]
    lookup: Vec<(String, String)>,

    /// The cipher of the content
    #[arg(long, value_enum, default_value = "auto")]
    cipher: Cipher,

    /// How its key is wrapped for an RSA recipient
    #[arg(long, value_enum, value_name = "PADDING", default_value = "auto")]
    rsa_padding: RsaPadding,

    /// Tell correspondents to use GCM; not for keys that are in Thunderbird too, which cannot read it
    #[arg(long)]
    advertise_gcm: bool,
}

fn lookup(text: &str) -> Result<(String, String), String> {
    let (domain, url) = text.split_once('=').ok_or("expected DOMAIN=URL")?;
    Domains::default().set_lookup(domain, url).map_err(|error| error.to_string())?;
    Ok((domain.into(), url.into()))
}

/// A `[[domain]]` table.
#[derive(Args)]
struct Domain {
    #[arg(long)]
    name: Vec<String>,

    #[arg(long)]
    policy: Option<Policy>,

    #[arg(long)]
    lookup: Option<String>,
}

impl SealingArgs {
    pub fn options(&self, tables: &[Document]) -> Outcome<SealOptions> {
        let mut options = SealOptions::default();
        options.domains = Domains::new(self.policy);
        let mut seen = std::collections::HashSet::new();
        for table in tables {
            let Domain { name: names, policy, lookup } = table.parse()?;
            if names.is_empty() || policy.is_none() && lookup.is_none() {
                return Err(table.error("a [[domain]] needs a `name`, and a `policy` or a `lookup`"));
            }
            for name in &names {
                if !seen.insert(name.to_lowercase()) {
                    return Err(table.error(format_args!("{name:?} is in an earlier [[domain]] too")));
                }
                let domains = &mut options.domains;
                policy.map_or(Ok(()), |policy| domains.set_policy(name, policy)).map_err(|error| table.error(error))?;
                lookup.iter().try_for_each(|url| domains.set_lookup(name, url)).map_err(|error| table.error(error))?;
            }
        }
        self.lookup
            .iter()
            .try_for_each(|(domain, url)| options.domains.set_lookup(domain, url))
            .or_usage("--lookup")?;
        options.advertise_gcm = self.advertise_gcm;
        options.gcm = match self.cipher {
            Cipher::Auto => Upgrade::Auto,
            Cipher::Cbc => Upgrade::Never,
            Cipher::Gcm => Upgrade::Always,
        };
        options.oaep = match self.rsa_padding {
            RsaPadding::Auto => Upgrade::Auto,
            RsaPadding::Pkcs1 => Upgrade::Never,
            RsaPadding::Oaep => Upgrade::Always,
        };
        Ok(options)
    }
}
