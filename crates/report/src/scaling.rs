//! What more workers would do for this run.

use maud::{Markup, html};
use simuboost_plan::Plan;

use crate::chart::{Axis, HEIGHT, LEFT, RIGHT, WIDTH};
use crate::unit::{Unit, grouped};
use crate::widget::{card, legend, table};

pub(crate) fn render(plan: &Plan) -> Markup {
    let rows = plan.predictions.iter().map(|row| {
        vec![
            grouped(u64::from(row.workers)),
            Unit::Seconds.format(row.simulate_seconds),
            Unit::Seconds.format(row.run_seconds),
        ]
    });
    let times = html! {
        (table(&["Workers", "Simulate again", "Record and simulate"], rows))
        p.note {
            "A new recording is best cut every " (Unit::Seconds.format(plan.interval_seconds))
            " and keeps " (plan.useful_workers) " workers busy, each with a core of its own."
        }
    };
    html! { section {
        h2 { "More workers" span.note { "a prediction from this run's figures, not a measurement" } }
        div.cards { (card("Predicted speedup over serial simulation", curve(plan))) (card("Predicted wall time", times)) }
    } }
}

fn curve(plan: &Plan) -> Markup {
    let y = Axis::vertical(Unit::Times, plan.curve.iter().map(|point| point.speedup).fold(0.0, f64::max));
    let x = Axis::horizontal(Unit::Index, [0.0, plan.curve.len() as f64 - 1.0], [LEFT, RIGHT]);
    let points =
        || plan.curve.iter().enumerate().map(|(number, point)| (x.at(number as f64), y.at(point.speedup), point));
    html! {
        svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } role="img" aria-label="Predicted speedup" {
            (y.grid())
            polyline.line.dashed.c0 points=(points().map(|(x, y, _)| format!("{x},{y} ")).collect::<String>()) {}
            @for (x, y, point) in points() {
                text.middle x=(x) y=(HEIGHT - 5.0) { (point.workers) }
                circle.area.c0 cx=(x) cy=(y) r="3.5" {
                    title { (Unit::Times.format(point.speedup)) " with intervals of " (Unit::Seconds.format(point.interval_seconds)) }
                }
            }
        }
        div.caption { (legend([("Record and simulate", "c0".to_owned())])) span.note { "workers" } }
    }
}
