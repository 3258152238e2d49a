//! What to measure, and how much of it.

use std::time::Duration;

use sealane::internal::fill_random;

use crate::units::{self, KB, MB};
use crate::{Findings, Outcome, Progress, machine, studies};

pub const MAX_SIZE: usize = 1 << 30;

/// A study holds its input and several sealed and opened copies at once.
const COPIES: usize = 7;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Study {
    Rest,
    Load,
    Mail,
    Modes,
    Cascade,
}

impl Study {
    pub const ALL: [Self; 5] = [Self::Rest, Self::Load, Self::Mail, Self::Modes, Self::Cascade];

    pub fn name(self) -> &'static str {
        match self {
            Self::Rest => "rest",
            Self::Load => "load",
            Self::Mail => "mail",
            Self::Modes => "modes",
            Self::Cascade => "cascade",
        }
    }

    pub fn run(self, options: &Options, progress: Progress<'_>) -> Outcome<Findings> {
        match self {
            Self::Rest => studies::rest::run(options, progress),
            Self::Load => studies::load::run(options, progress),
            Self::Mail => studies::mail::run(options, progress),
            Self::Modes => studies::modes::run(options, progress),
            Self::Cascade => studies::cascade::run(options, progress),
        }
    }
}

/// A user's own file. It is not empty.
pub struct Input {
    pub name: String,
    pub content: Vec<u8>,
}

/// An empty list, or `None`, stands for the paper's choice, or for a smaller one if `quick`.
#[derive(Default)]
pub struct Options {
    pub quick: bool,
    pub sizes: Vec<usize>,
    pub repeats: Option<usize>,
    pub input: Option<Input>,
    pub users: Vec<usize>,
    pub requests: Vec<usize>,
    pub round: Option<Duration>,
}

fn given_or(given: &[usize], usual: &[usize]) -> Vec<usize> {
    let mut list = if given.is_empty() { usual } else { given }.to_vec();
    list.sort_unstable();
    list.dedup();
    list
}

impl Options {
    /// Refuses what would fail only after some of the measuring.
    pub fn check(&self, studies: &[Study]) -> Result<(), String> {
        if self.requests().len() < 3 {
            return Err("--requests needs three different counts or more, to fit a line to".into());
        }
        for study in studies.iter().filter(|study| **study != Study::Load) {
            let largest = self.sizes(*study).into_iter().max().unwrap_or(0);
            if let Some(free) = machine::free_memory().filter(|free| *free / COPIES < largest) {
                return Err(format!(
                    "{} at {} needs {} MB of memory, and {} MB are free; give smaller --sizes, or --quick",
                    study.name(),
                    units::size(largest),
                    largest / MB * COPIES,
                    free / MB
                ));
            }
        }
        Ok(())
    }

    pub(crate) fn sizes(&self, study: Study) -> Vec<usize> {
        let usual: &[usize] = match (study, &self.input) {
            (Study::Load, _) => return vec![KB],
            (_, Some(input)) => &[input.content.len()],
            (Study::Rest, _) => &[KB, 10 * KB, 100 * KB, MB],
            (Study::Modes, _) => &[KB, 10 * KB, 100 * KB, 1000 * KB],
            (Study::Mail, _) if self.quick => &[MB, 10 * MB],
            (Study::Mail, _) => &[10 * MB, 50 * MB, 100 * MB, 200 * MB, 500 * MB],
            (Study::Cascade, _) if self.quick => &[32 * KB, 64 * KB, 128 * KB],
            (Study::Cascade, _) => &[32 * KB, 64 * KB, 128 * KB, 256 * KB, 512 * KB, MB],
        };
        given_or(&self.sizes, usual)
    }

    pub(crate) fn repeats(&self, study: Study) -> usize {
        self.repeats.unwrap_or(match (study, self.quick) {
            (Study::Rest | Study::Modes, true) => 7,
            (Study::Rest | Study::Modes, false) => 50,
            (_, true) | (Study::Load, _) => 3,
            (_, false) => 5,
        })
    }

    pub fn users(&self) -> Vec<usize> {
        given_or(&self.users, &[100, 200, 500])
    }

    pub(crate) fn requests(&self) -> Vec<usize> {
        let usual =
            [10_000, 30_000, 60_000, 120_000, 240_000].map(|count| if self.quick { count / 100 } else { count });
        given_or(&self.requests, &usual)
    }

    pub(crate) fn round(&self) -> Duration {
        self.round.unwrap_or(Duration::from_millis(if self.quick { 200 } else { 3000 }))
    }

    /// The user's file, cut or repeated to `size`; or else random bytes.
    pub(crate) fn content(&self, size: usize) -> Vec<u8> {
        let mut content = vec![0; size];
        match &self.input {
            Some(Input { content: file, .. }) => {
                content.chunks_mut(file.len()).for_each(|part| part.copy_from_slice(&file[..part.len()]));
            }
            None => fill_random(&mut content),
        }
        content
    }
}

#[test]
fn a_file_is_cut_or_repeated() {
    let options = Options { input: Some(Input { name: "a".into(), content: b"abc".into() }), ..Options::default() };
    assert_eq!((options.content(2), options.content(7)), (b"ab".into(), b"abcabca".into()));
    assert_eq!(options.sizes(Study::Mail), [3]);
}
