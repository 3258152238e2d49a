//! The options with which `proxy` and `call` seal, and the client that they make of them.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::{Args, ValueHint};
use sealane::lane::LaneOptions;
use sealane_http::Client;
use sealane_http::internal::{ClientProfile, Endpoint, LaneClient, OwnKeys, Upstream, UpstreamOptions};

use crate::config::values::{duration, positive_duration};
use crate::failure::{Failure, Outcome};
use crate::profile::Profile;
use crate::serve::own_keys::OwnKeyArgs;
use crate::serve::process::state_folder;
use crate::serve::tls::UpstreamTlsArgs;

#[derive(Args, Clone)]
pub struct SenderArgs {
    #[command(flatten)]
    pub own: OwnKeyArgs,

    /// The gateway's public key file
    #[arg(long, value_name = "KEY", value_hint = ValueHint::FilePath, display_order = 3)]
    to: Option<PathBuf>,

    /// How messages are sealed; the gateway must have the same one on
    #[arg(long, value_enum, value_name = "NAME", default_value = "lane")]
    profile: Profile,

    /// A name that the gateway is given too; it keeps services apart that share a key
    #[arg(long, value_name = "NAME", default_value = "", hide_default_value = true)]
    service: String,

    /// Send your public key along, for a gateway that does not know you and has --allow-anonymous
    #[arg(long)]
    anonymous: bool,

    /// How long one key agreement is used; 0 makes one for each request
    #[arg(long, value_name = "TIME", default_value = "120s", value_parser = lane_lifetime)]
    lane_lifetime: Duration,

    /// How long the gateway may take to answer
    #[arg(long, value_name = "TIME", default_value = "75s", value_parser = positive_duration)]
    timeout: Duration,

    /// Where the gateway's latest key document is kept [default: $XDG_STATE_HOME/sealane]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    state_dir: Option<PathBuf>,

    #[command(flatten)]
    tls: UpstreamTlsArgs,
}

fn lane_lifetime(text: &str) -> Result<Duration, String> {
    let max = LaneOptions::MAX_LIFETIME;
    Some(duration(text)?).filter(|time| *time <= max).ok_or_else(|| format!("gateways take {max:?} at most"))
}

impl SenderArgs {
    /// The files that `client` reads.
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.to.iter().chain(self.tls.files())
    }

    pub fn client(&self, base: &Endpoint, keys: &OwnKeys) -> Outcome<Client> {
        let reader = &self.own.reader;
        let to =
            reader.public(self.to.as_ref().ok_or(Failure::usage("--to is needed: the gateway's public key file"))?)?;
        let options =
            UpstreamOptions { tls: self.tls.load(reader)?, http2: self.tls.upstream_http2, timeout: self.timeout };
        if options.tls.is_some() && !base.is_tls() {
            return Err(Failure::usage(format!("certificates are given for the upstream, but {base} is not https")));
        }
        let gateway = Upstream::new(base.clone(), &options).map_err(Failure::usage)?;
        if !self.own.is_given() {
            return Err(Failure::usage("--key is needed: your private key file, as `sealane keygen` makes"));
        }
        let profile: Arc<dyn ClientProfile> = match self.profile {
            Profile::Lane => {
                let mut lane = LaneOptions::default();
                (lane.service, lane.lifetime, lane.anonymous) =
                    (self.service.clone(), self.lane_lifetime, self.anonymous);
                let state = state_folder(self.state_dir.as_ref())?.join("discovery");
                Arc::new(LaneClient::new(keys.clone(), to, lane, &gateway, Some(&state)).map_err(Failure::usage)?)
            }
        };
        Ok(Client::with_profile(profile, gateway))
    }
}
