pub mod cascade;
pub mod load;
pub mod mail;
pub mod modes;
mod papers;
mod picture;
pub mod rest;
mod unfit;

use crate::{Outcome, memory};

fn need_meter() -> Outcome {
    if memory::is_metered() { Ok(()) } else { Err("memory cannot be measured: the allocator is not `Metered`".into()) }
}

/// The one of `subjects` for which `cost` is lowest.
fn cheapest<'a>(subjects: &[&'a str], cost: impl Fn(&str) -> f64) -> &'a str {
    subjects.iter().min_by(|a, b| cost(a).total_cmp(&cost(b))).expect("there are subjects")
}

/// The smallest and the largest of a sorted list.
fn ends(list: &[usize]) -> (usize, usize) {
    (list[0], list[list.len() - 1])
}
