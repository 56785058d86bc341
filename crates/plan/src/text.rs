//! A plan as text for a terminal.

use std::fmt::{self, Display, Formatter};

use crate::Plan;

const BAR_WIDTH: f64 = 32.0;

fn duration(seconds: f64) -> String {
    match seconds {
        ..1.0 => format!("{:.1} ms", seconds * 1e3),
        ..100.0 => format!("{seconds:.2} s"),
        ..7200.0 => format!("{:.1} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}

impl Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.workers {
            Some(1) => writeln!(f, "Prediction for 1 worker")?,
            Some(workers) => writeln!(f, "Prediction for {workers} workers")?,
            None => writeln!(f, "Prediction for unlimited workers")?,
        }
        let parallel = duration(self.parallel_seconds);
        let serial = duration(self.serial_seconds);
        writeln!(f, "  best interval        {}", duration(self.interval_seconds))?;
        writeln!(f, "  speedup              {:.1}× ({parallel} with recording; serial {serial})", self.speedup)?;
        writeln!(f, "  workers worth using  {}", self.useful_workers)?;
        self.write_figures(f)?;
        self.write_curve(f)?;
        self.write_predictions(f)
    }
}

impl Plan {
    fn write_figures(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let figures = &self.figures;
        writeln!(f, "\nFigures")?;
        writeln!(f, "  workload             {}", duration(figures.workload_seconds))?;
        writeln!(f, "  logging slowdown     {:.3}×", figures.logging_slowdown)?;
        writeln!(f, "  simulation slowdown  {:.1}×", figures.simulation_slowdown)?;
        writeln!(f, "  pause                {}", duration(figures.pause_seconds))?;
        writeln!(f, "  load                 {}", duration(figures.load_seconds))?;
        writeln!(f, "  sequential merge     {:.2}% of the serial time", figures.merge_fraction * 100.0)?;
        let Some(fit) = self.logging else { return Ok(()) };
        writeln!(
            f,
            "  dirty logging        {:.2} µs a page, {:.2} µs a copy-on-write fault (fitted, error {:.0}%)",
            fit.microseconds_per_logged_page,
            fit.microseconds_per_cow_fault,
            fit.relative_error * 100.0
        )
    }

    fn write_curve(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "\nPredicted speedup, recording included\n  workers   interval  speedup")?;
        let best = self.curve.iter().map(|point| point.speedup).fold(0.0, f64::max);
        for point in &self.curve {
            #[expect(clippy::cast_possible_truncation, reason = "at most BAR_WIDTH")]
            let bar = "█".repeat((point.speedup / best * BAR_WIDTH).min(BAR_WIDTH).ceil() as usize);
            writeln!(
                f,
                "  {:>7} {:>10} {:>7.1}×  {bar}",
                point.workers,
                duration(point.interval_seconds),
                point.speedup
            )?;
        }
        Ok(())
    }

    fn write_predictions(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if !self.predictions.is_empty() {
            writeln!(f, "\nPredicted wall time with this run's intervals\n  workers   simulate        run")?;
        }
        self.predictions.iter().try_for_each(|row| {
            writeln!(f, "  {:>7} {:>10} {:>10}", row.workers, duration(row.simulate_seconds), duration(row.run_seconds))
        })
    }
}
