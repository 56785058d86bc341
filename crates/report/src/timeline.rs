//! Which worker ran which interval, and when.

use std::collections::BTreeSet;

use maud::{Markup, html};
use simuboost_model::{IntervalReport, Simulation};

use crate::chart::Axis;
use crate::unit::{Unit, span_name};
use crate::widget::legend;

const WIDTH: f64 = 1100.0;
const LEFT: f64 = 72.0;
/// Lanes get thinner when they would need more than this.
const MAX_HEIGHT: f64 = 520.0;
const LANE: f64 = 30.0;

pub(crate) fn render(simulation: &Simulation) -> Markup {
    let intervals = || simulation.intervals.iter().filter(|interval| !interval.resumed);
    let workers: Vec<_> = BTreeSet::from_iter(intervals().map(|it| it.worker)).into_iter().collect();
    let lane = LANE.min(MAX_HEIGHT / workers.len().max(1) as f64);
    let height = lane * workers.len() as f64;
    let end = intervals().map(|interval| times(interval)[2]).fold(simulation.wall_seconds, f64::max);
    let x = Axis::horizontal(Unit::Seconds, [0.0, end], [LEFT, WIDTH - 20.0]);
    let keys = [("Load", "c1"), ("Simulate and verify", "c0"), ("Retried", "c3"), ("Failed", "failed")];
    html! {
        div.scroll { svg.timeline viewBox={ "0 0 " (WIDTH) " " (height + 22.0) } role="img" aria-label="Timeline" {
            @for (at, label) in x.ticks() {
                line.grid x1=(at) x2=(at) y1="0" y2=(height) {}
                text.middle x=(at) y=(height + 16.0) { (label) }
            }
            @for (position, worker) in workers.iter().enumerate().step_by(workers.len() / 40 + 1) {
                text.end x=(LEFT - 8.0) y=((position as f64 + 0.5) * lane + 4.0) { "Worker " (worker) }
            }
            @for interval in intervals() {
                @let position = workers.partition_point(|&worker| worker < interval.worker);
                (job(interval, &x, position as f64 * lane, lane))
            }
        } }
        div.caption { (legend(keys.map(|(name, class)| (name, class.to_owned())))) span.note { "host time" } }
    }
}

/// When the job started, when the guest did, and when both ended.
fn times(interval: &IntervalReport) -> [f64; 3] {
    let loaded = interval.start_seconds + interval.load_seconds;
    [interval.start_seconds, loaded, interval.finish_seconds()]
}

fn job(interval: &IntervalReport, x: &Axis, top: f64, lane: f64) -> Markup {
    let [start, loaded, end] = times(interval).map(|seconds| x.at(seconds));
    let (class, least) = match interval {
        _ if !interval.is_done() => ("failed", 4.0),
        IntervalReport { attempts: 2.., .. } => ("c3", 2.0),
        _ => ("c0", 0.1),
    };
    let bar = |class: &str, from: f64, width: f64| {
        let y = top + lane * 0.1;
        let height = lane * 0.8;
        html! { path class={ "area " (class) } d=(format!("M{from} {y:.1}h{width:.1}v{height:.1}H{from}Z")) {} }
    };
    html! { g.job {
        title {
            (span_name(interval.span())) "\nload: " (Unit::Seconds.format(interval.load_seconds))
            "\nsimulation: " (Unit::Seconds.format(interval.simulate_seconds))
        }
        (bar("c1", start, loaded - start))
        (bar(class, loaded, (end - loaded).max(least)))
        @if end - loaded > 26.0 && lane > 16.0 {
            text.middle.inside x=(f64::midpoint(loaded, end).round()) y=(top + lane / 2.0 + 4.0) { (interval.index) }
        }
    } }
}
