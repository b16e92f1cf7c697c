//! The ratios as an SVG bar chart, on a logarithmic axis through 1.

use super::Row;
use super::report::number;

const WIDTH: f64 = 980.0;
const PLOT_LEFT: f64 = 500.0;
const PLOT_WIDTH: f64 = 420.0;
const TOP: f64 = 50.0;
const LINE: f64 = 18.0;
/// The axis spans these powers of two; ratios beyond it are drawn to its end.
const AXIS: (i32, i32) = (-3, 6);

fn x(ratio: f64) -> f64 {
    let (low, high) = (f64::from(AXIS.0), f64::from(AXIS.1));
    (PLOT_LEFT + (ratio.log2().clamp(low, high) - low) / (high - low) * PLOT_WIDTH).round()
}

pub(super) fn text(x: f64, y: f64, anchor: &str, content: &str) -> String {
    let content = content.replace('&', "&amp;").replace('<', "&lt;");
    format!(r#"<text x="{x}" y="{y}" text-anchor="{anchor}">{content}</text>"#)
}

pub(super) fn stroke(
    (x1, y1): (f64, f64),
    (x2, y2): (f64, f64),
    colour: &str,
    width: u8,
) -> String {
    format!(r#"<path d="M{x1} {y1}L{x2} {y2}" stroke="{colour}" stroke-width="{width}"/>"#)
}

pub(super) fn draw(rows: &[Row]) -> String {
    let bars: Vec<_> = rows
        .iter()
        .filter_map(|row| Some((row, row.peer.as_ref()?, row.ratio?)))
        .collect();
    let height = TOP + LINE * (bars.len() + 1) as f64;
    let legend = "Times as good as the peer. Thin line: spread. Upright mark: the bar.";
    let mut svg = vec![text(PLOT_LEFT + PLOT_WIDTH / 2.0, 18.0, "middle", legend)];
    for tick in (AXIS.0..=AXIS.1).map(|power| 2f64.powi(power)) {
        let colour = if tick == 1.0 { "#555" } else { "#ddd" };
        svg.push(stroke(
            (x(tick), TOP - 4.0),
            (x(tick), height - LINE / 2.0),
            colour,
            1,
        ));
        svg.push(text(x(tick), TOP - 10.0, "middle", &tick.to_string()));
    }
    for (index, (row, peer, ratio)) in bars.into_iter().enumerate() {
        let y = TOP + LINE * (index as f64 + 0.5);
        let label = format!(
            "{}, {}: {} / {}",
            row.comparison, row.figure, row.subject.name, peer.name
        );
        let colour = if ratio.median >= 1.0 {
            "#56b4e9"
        } else {
            "#e69f00"
        };
        svg.push(text(PLOT_LEFT - 10.0, y + 4.0, "end", &label));
        svg.push(stroke((x(1.0), y), (x(ratio.median), y), colour, 12));
        svg.push(stroke(
            (x(ratio.lowest), y),
            (x(ratio.highest), y),
            "#333",
            1,
        ));
        svg.extend(
            row.bar
                .map(|bar| stroke((x(bar), y - 7.0), (x(bar), y + 7.0), "black", 2)),
        );
        svg.push(text(WIDTH - 10.0, y + 4.0, "end", &number(ratio.median)));
    }
    image(WIDTH, height, &svg)
}

pub(super) fn image(width: f64, height: f64, elements: &[String]) -> String {
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="white"/>
{}
</svg>
"#,
        elements.join("\n")
    )
}
