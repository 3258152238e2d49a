//! A metric as rows of text, for the terminal and for the page.

use crate::results::{Metric, Series};
use crate::units::number;

pub struct Row {
    pub is_papers: bool,
    /// The label, then one for each column.
    pub cells: Vec<String>,
}

fn ours(series: &Series, at: usize) -> String {
    let Some(value) = series.value(at) else { return "-".into() };
    number(value.median) + &value.spread().map_or(String::new(), |spread| format!(" ±{spread:.0}%"))
}

/// The heading, then each subject with the paper's figures for it beneath.
pub fn rows(metric: &Metric) -> Vec<Row> {
    let columns = metric.columns();
    let row = |is_papers, label: String, cell: &dyn Fn(usize) -> String| Row {
        is_papers,
        cells: [label].into_iter().chain(columns.iter().copied().map(cell)).collect(),
    };
    let mut rows = vec![row(false, metric.unit.into(), &|at| metric.axis.label(at))];
    for series in &metric.series {
        rows.push(row(false, series.subject.into(), &|at| ours(series, at)));
        if let Some(paper) = metric.paper.filter(|paper| paper.rows.iter().any(|(name, _)| *name == series.subject)) {
            let label = if paper.unit == metric.unit { "paper".into() } else { format!("paper, {}", paper.unit) };
            rows.push(row(true, label, &|at| paper.figure(series.subject, at).unwrap_or("-").into()));
        }
    }
    rows
}
