//! `sealane demo`: the whole path on loopback, a payment as each party sees it, and seven attacks on it.

mod parties;
mod rig;
mod scenarios;
mod view;

use clap::Args;

use self::parties::Shown;
use self::rig::Rig;
use crate::failure::{Failure, Outcome};
use crate::output::to_stdout;
use crate::serve::process::{Signals, runtime};

/// The card number is the networks' well-known test number.
const PAYMENT: &str = r#"{"card":"4111111111111111","amount":"10.10","currency":"EUR"}"#;
const TARGET: &str = "/payments?order=1042";
const API_KEY: (&str, &str) = ("x-api-key", "demo-7f3a9c");

#[derive(Args)]
pub struct Demo {
    /// The profile to show
    #[arg(long, value_enum, value_name = "NAME", default_value = "lane")]
    profile: Shown,

    /// Stay up afterwards, and print a curl line to try
    #[arg(long)]
    serve: bool,
}

impl Demo {
    pub fn run(self) -> Outcome {
        runtime(1)?.block_on(async {
            let signals = Signals::catch()?;
            tokio::select! {
                outcome = self.show() => outcome,
                () = signals.stopped() => Ok(()),
            }
        })
    }

    async fn show(&self) -> Outcome {
        let rig = Rig::start(self.profile).await?;
        to_stdout(view::map(&rig))?;
        let payment = rig.pay().await?;
        to_stdout(view::payment(&payment))?;
        let verdicts = scenarios::run(&rig, &payment).await?;
        to_stdout(view::verdicts(&verdicts))?;
        if verdicts.iter().any(|verdict| !verdict.is_right) {
            return Err(Failure::failed("a scenario did not end as it must"));
        }
        if self.serve {
            to_stdout(view::invitation(&rig))?;
            rig.watch(|crossing| to_stdout(view::crossing(&crossing))).await?;
        }
        Ok(())
    }
}
