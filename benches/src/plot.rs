//! The ratios as an SVG picture: a bar for each, as long as it is better than its target.

use std::fmt::Write;

use crate::figures::Target;

const LINE: usize = 24;
/// Where a ratio that just meets its target lies, and how far right twice as good does.
const TARGET_X: f64 = 330.0;
const DOUBLING: f64 = 70.0;

pub fn draw(rows: &[(&str, Target, f64)]) -> String {
    let bottom = LINE * (rows.len() + 1);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='760' height='{}' font-family='sans-serif' \
         font-size='13'>\n<rect width='100%' height='100%' fill='white'/>\n",
        bottom + LINE
    );
    for (doublings, label) in (-1..).zip(["half as good", "target", "2x", "4x", "8x better"]) {
        let x = TARGET_X + DOUBLING * f64::from(doublings);
        let _ = writeln!(
            svg,
            "<path d='M{x} {LINE}V{bottom}' stroke='#ccc'/><text x='{x}' y='16' text-anchor='middle'>{label}</text>"
        );
    }
    for ((name, target, ratio), y) in rows.iter().zip((LINE..).step_by(LINE)) {
        let margin = match target {
            Target::AtLeast(least) => ratio / least,
            Target::AtMost(most) => most / ratio,
        };
        let length = DOUBLING * margin.log2().clamp(-2.0, 4.0);
        let colour = if target.is_met_by(*ratio) { "#2a7ab0" } else { "#d0602a" };
        let _ = writeln!(
            svg,
            "<g transform='translate(0 {y})'><text x='8' y='17'>{name}</text>\
             <path d='M{TARGET_X} 12h{length:.0}' stroke='{colour}' stroke-width='16'/>\
             <text x='752' y='17' text-anchor='end'>{ratio:.2} for {}</text></g>",
            target.to_string().replace("<=", "≤").replace(">=", "≥")
        );
    }
    svg + "</svg>\n"
}
