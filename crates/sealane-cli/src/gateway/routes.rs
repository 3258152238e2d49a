//! The `[[route]]` tables of a gateway's config.

use clap::Args;
use http::Method;
use sealane_http::internal::{Endpoint, Plain, Route, Upstream, UpstreamOptions, loose_segments};

use super::args::GatewayArgs;
use crate::config::{Document, required, values};
use crate::failure::{Failure, Outcome};
use crate::profile::Profile;

#[derive(Args, Default)]
struct RouteTable {
    #[arg(long, value_parser = values::path_prefix)]
    prefix: Option<String>,
    #[arg(long)]
    upstream: Option<Endpoint>,
    #[arg(long)]
    strip_prefix: bool,
    #[arg(long)]
    preserve_host: Option<bool>,
    #[arg(long)]
    peers: Option<Vec<String>>,
    #[arg(long, value_parser = values::method)]
    methods: Option<Vec<Method>>,
    #[arg(long, value_enum)]
    profiles: Option<Vec<Profile>>,
    #[arg(long)]
    allow_anonymous: Option<bool>,
    #[arg(long)]
    allow_plain: Option<bool>,
    #[arg(long)]
    unsealed: bool,
}

struct Builder<'a> {
    args: &'a GatewayArgs,
    options: UpstreamOptions,
    routes: Vec<Route>,
}

pub fn build(args: &GatewayArgs, tables: &[Document]) -> Outcome<Vec<Route>> {
    let options = args.upstream_tls.options(&args.own.reader, args.timeout)?;
    let mut builder = Builder { args, options, routes: Vec::new() };
    for table in tables {
        builder.add(table.parse()?).map_err(|why| table.error(why))?;
    }
    if tables.is_empty() {
        required(args.upstream.as_ref(), "upstream")?;
    }
    if args.upstream.is_some() && !builder.routes.iter().any(|route| route.prefix.is_empty()) {
        builder.add(RouteTable { prefix: Some(String::new()), ..RouteTable::default() }).map_err(Failure::usage)?;
    }
    Ok(builder.routes)
}

impl Builder<'_> {
    fn add(&mut self, table: RouteTable) -> Result<(), String> {
        let prefix = table.prefix.ok_or("this route needs a `prefix`")?;
        if self.routes.iter().any(|route| loose_segments(&route.prefix) == loose_segments(&prefix)) {
            return Err("an earlier route has the same prefix".into());
        }
        if let Some(off) = table.profiles.iter().flatten().find(|profile| !self.args.profile.contains(profile)) {
            return Err(format!(
                "this route names the profile {}, which the top-level `profile` does not turn on",
                off.name()
            ));
        }
        // A route that names its peers or profiles is not opened up by a gateway-wide switch.
        let is_restricted = table.peers.is_some() || table.profiles.is_some();
        if table.unsealed && is_restricted {
            return Err("an unsealed route is open to anyone, so it cannot have `peers` or `profiles`".into());
        }
        let endpoint = table.upstream.as_ref().or(self.args.upstream.as_ref());
        let route = Route {
            prefix: prefix.into(),
            upstream: Some(
                self.upstream(endpoint.ok_or("this route needs an `upstream`, since there is no top-level one")?)?,
            ),
            strip_prefix: table.strip_prefix,
            preserve_host: table.preserve_host.unwrap_or(self.args.preserve_host),
            anonymous: table.allow_anonymous.unwrap_or(self.args.allow_anonymous && table.peers.is_none()),
            plain: match table.allow_plain.unwrap_or(self.args.allow_plain && !is_restricted) {
                _ if table.unsealed => Plain::Intended,
                true => Plain::Migrating,
                false => Plain::Refused,
            },
            peers: table.peers,
            methods: table.methods,
            profiles: table.profiles.map(|profiles| profiles.into_iter().map(Profile::name).collect()),
        };
        self.routes.push(route);
        Ok(())
    }

    /// Routes to one endpoint share its connections.
    fn upstream(&self, endpoint: &Endpoint) -> Result<Upstream, String> {
        let known = self.routes.iter().flat_map(|route| &route.upstream).find(|known| known.endpoint() == endpoint);
        known.cloned().map_or_else(|| Upstream::new(endpoint.clone(), &self.options), Ok)
    }
}

/// One line for `--check`.
pub fn describe(route: &Route) -> String {
    let list = |items: Option<Vec<String>>, all: &str| items.map_or(all.into(), |items| items.join(" "));
    let mut who = list(route.peers.clone(), "any peer");
    who += if route.anonymous { ", anonymous" } else { "" };
    who += match route.plain {
        Plain::Refused => "",
        Plain::Migrating => ", PLAIN from anyone (migration)",
        Plain::Intended => ", PLAIN from anyone",
    };
    let methods = list(route.methods.as_ref().map(|all| all.iter().map(Method::to_string).collect()), "any method");
    let profiles =
        list(route.profiles.as_ref().map(|all| all.iter().map(ToString::to_string).collect()), "any profile");
    let upstream = route.upstream.iter().map(|upstream| upstream.endpoint().to_string()).collect::<String>();
    format!("{}/ -> {upstream}: {who}; {methods}; {profiles}", route.prefix)
}
