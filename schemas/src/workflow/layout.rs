//! Where steps stand in a drawing.

use super::graph::in_order;

/// The steps in rows, given what each waits for. A step stands in the first row below all of
/// those, and near their middle, so that few edges cross.
pub fn layers(before: &[Vec<usize>]) -> Vec<Vec<usize>> {
    let (mut rows, mut depths): (Vec<Vec<usize>>, _) = (vec![], vec![0; before.len()]);
    for step in in_order(before) {
        let depth = before[step].iter().filter_map(|it| Some(depths.get(*it)? + 1)).max();
        depths[step] = depth.unwrap_or(0);
        rows.resize(rows.len().max(depths[step] + 1), vec![]);
        rows[depths[step]].push(step);
    }
    // From 0 at the left edge to 1 at the right.
    let mut across = vec![0.0; before.len()];
    for row in &mut rows {
        for &step in row.iter() {
            let sum: f64 = before[step].iter().filter_map(|it| across.get(*it)).sum();
            across[step] = sum / before[step].len().max(1) as f64;
        }
        row.sort_by(|a, b| across[*a].total_cmp(&across[*b]).then(a.cmp(b)));
        for (place, &step) in row.iter().enumerate() {
            across[step] = (place as f64 + 0.5) / row.len() as f64;
        }
    }
    rows
}
