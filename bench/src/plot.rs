//! A bar for each goal that is a ratio to a peer, as SVG.

use crate::report::Lead;

const WIDTH: f64 = 760.0;
const ROW: f64 = 44.0;
const MARGIN: f64 = 20.0;
/// Of a factor of ten.
const DECADE: f64 = 300.0;

pub fn draw(leads: &[Lead]) -> String {
    let x =
        |times: f64| (MARGIN + DECADE * times.log10()).clamp(MARGIN, WIDTH - 3.0 * MARGIN).round();
    let bottom = ROW * (leads.len() + 1) as f64;
    let mut marks = vec![
        format!("<rect width='{WIDTH}' height='{}' fill='white'/>", bottom + 2.0 * MARGIN),
        format!(
            "<text x='{MARGIN}' y='26' font-weight='bold'>How many times as fast Downbeat is; \
             a black tick is the goal</text>"
        ),
    ];
    for times in [1.0, 3.0, 10.0, 30.0, 100.0] {
        let (x, y) = (x(times), bottom + MARGIN);
        marks.push(format!("<path d='M{x} {ROW}V{}' stroke='#e4e4e4'/>", bottom + 4.0));
        marks.push(format!(
            "<text x='{x}' y='{y}' text-anchor='middle' fill='#555'>{times}×</text>"
        ));
    }
    for (row, Lead { measure, peer, times, goal }) in (1..).zip(leads) {
        let (top, end) = (ROW * f64::from(row), x(*times));
        let label = format!("{measure}, against {peer}").replace('`', "");
        let label = label.replace('&', "&amp;").replace('<', "&lt;");
        marks.extend([
            format!("<text x='{}' y='{}'>{label}</text>", MARGIN + 4.0, top + 14.0),
            format!(
                "<path d='M{MARGIN} {}H{end}' stroke='#2a78b8' stroke-width='14'/>",
                top + 28.0
            ),
            format!("<path d='M{} {}v22' stroke='black' stroke-width='2'/>", x(*goal), top + 17.0),
            format!(
                "<text x='{}' y='{}' fill='white'>{times:.1}×</text>",
                MARGIN + 4.0,
                top + 33.0
            ),
        ]);
    }
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{}' \
         font-family='sans-serif' font-size='13'>\n{}\n</svg>\n",
        bottom + 2.0 * MARGIN,
        marks.join("\n")
    )
}
