//! Makes the profiles that a gateway has on.

use std::collections::BTreeSet;
use std::sync::Arc;

use sealane::internal::envelope::p256_key;
use sealane::internal::kem_key;
use sealane_http::internal::{EnvelopeKind, EnvelopeServer, LaneLimits, LaneServer, OwnKeys, ServerProfile};

use super::args::GatewayArgs;
use crate::failure::{Context, Outcome};
use crate::profile::Profile;

pub fn build(args: &GatewayArgs) -> Outcome<Vec<Arc<dyn ServerProfile>>> {
    let mut profiles: Vec<Arc<dyn ServerProfile>> = Vec::new();
    let limits = args.buffers.limits()?;
    for profile in args.profile.iter().copied().collect::<BTreeSet<_>>() {
        profiles.push(match profile {
            Profile::Lane => Arc::new(LaneServer::new(LaneLimits {
                cached: args.max_lanes as usize,
                new_per_second: args.max_new_lanes,
            })),
            Profile::AesEcc => Arc::new(EnvelopeServer { kind: EnvelopeKind::AesEcc, limits }),
            Profile::Ecies => Arc::new(EnvelopeServer { kind: EnvelopeKind::Ecies, limits }),
        });
    }
    Ok(profiles)
}

/// Whether each profile has a key to work with. A worker that is not up yet cannot be judged.
pub fn check_keys(args: &GatewayArgs, keys: &OwnKeys) -> Outcome {
    if keys.is_pending() {
        return Ok(());
    }
    let public = keys.identity.public();
    args.profile.iter().try_for_each(|profile| match profile {
        Profile::Lane => kem_key(&public).map(drop).or_usage("--key"),
        Profile::AesEcc | Profile::Ecies => {
            p256_key(&public).map(drop).or_usage(format_args!("--key, for {}", profile.name()))
        }
    })
}
