//! A run as text for the terminal, and as files.

mod bars;
mod csv;
mod html;
mod lines;
mod table;
pub mod text;

use crate::{Outcome, Run, Study};

pub const JSON: &str = "results.json";
pub const PAGE: &str = "index.html";

/// The names of what [`files`] will give.
pub fn file_names(studies: &[Study]) -> Vec<String> {
    let tables = studies.iter().map(|study| format!("{}.csv", study.name()));
    [JSON.into()].into_iter().chain(tables).chain([PAGE.into()]).collect()
}

/// Each file's name and content.
pub fn files(run: &Run) -> Outcome<Vec<(String, String)>> {
    let tables = run.studies.iter().map(|study| (format!("{}.csv", study.name), csv::of(study, run.input.as_deref())));
    let json = (JSON.into(), serde_json::to_string_pretty(run)? + "\n");
    Ok([json].into_iter().chain(tables).chain([(PAGE.into(), html::page(run))]).collect())
}

/// Text for an HTML element, or for an attribute in double quotes.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// A chart that scales to its card. `WIDTH` is near a phone's, so that its text is near its natural size there.
fn svg(title: &str, height: f64, content: &str) -> String {
    format!(r#"<svg viewBox="0 0 {WIDTH} {height:.0}" role="img" aria-label="{}">{content}</svg>"#, escape(title))
}

const WIDTH: f64 = 360.0;
