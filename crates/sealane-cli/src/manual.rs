//! Shell completions and man pages, made from the same definitions as `--help`.

use std::path::PathBuf;

use clap::Args;

use crate::failure::{Context, Outcome};
use crate::output;

#[derive(Args)]
pub struct Completions {
    /// The shell to complete for
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self) -> Outcome {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut crate::command(), "sealane", &mut script);
        output::to_stdout(script)
    }
}

#[derive(Args)]
pub struct Man {
    /// Write a page for each command into this folder; without it, sealane(1) goes to stdout
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

impl Man {
    pub fn run(self) -> Outcome {
        if let Some(folder) = &self.out {
            let written =
                std::fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(crate::command(), folder));
            return written.or_failed(folder.display());
        }
        let mut page = Vec::new();
        clap_mangen::Man::new(crate::command()).render(&mut page).or_failed("cannot make the page")?;
        output::to_stdout(page)
    }
}
