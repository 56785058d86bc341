//! SimPoint's method: project the vectors onto a few random directions, run k-means for each number of clusters,
//! and keep the fewest clusters whose Bayesian information criterion comes close to the best.

use std::f64::consts::TAU;

/// Starts of k-means for each number of clusters; the tightest result counts.
const STARTS: usize = 5;
const LEAST_MEAN_SIZE: usize = 3;
const MOST_ITERATIONS: usize = 100;
/// The centres are fitted to at most this many windows, which bounds the time. Every window is then assigned.
const MOST_FITTED: usize = 4000;

/// How to cluster.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Settings {
    pub most_clusters: usize,
    pub dimensions: usize,
    /// The part of the range of scores that a clustering has to reach.
    pub threshold: f64,
    pub seed: u64,
}

/// A window that stands for a phase of the program.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct SimPoint {
    pub window: usize,
    /// The phase's share of all instructions.
    pub weight: f64,
}

/// The phases, numbered in order of first appearance.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Clustering {
    pub simpoints: Vec<SimPoint>,
    /// The phase of each window.
    pub labels: Vec<usize>,
}

/// SplitMix64. It is spelled out because results must not change with the version of a library.
struct Random(u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    /// Uniform in [0, 1).
    fn fraction(&mut self) -> f64 {
        (self.next() >> 11) as f64 / (1u64 << 53) as f64
    }

    /// An index, with a chance in proportion to its weight. `None` if all weights are zero.
    fn pick(&mut self, weights: &[f64]) -> Option<usize> {
        let mut left = self.fraction() * weights.iter().sum::<f64>();
        weights.iter().position(|weight| {
            left -= weight;
            left < 0.0
        })
    }
}

/// A window's projected vector.
pub(super) struct Point {
    position: Vec<f64>,
    instructions: f64,
}

impl Point {
    /// Projects a vector of (block, instructions), scaled to a sum of one.
    pub fn project(vector: &[(u32, u64)], settings: &Settings) -> Self {
        let instructions = vector.iter().map(|&(_, count)| count).sum::<u64>() as f64;
        let mut position = vec![0.0; settings.dimensions];
        for &(block, count) in vector {
            // A block's row of the projection matrix is a function of its number, so no matrix is stored.
            let mut row = Random(Random(settings.seed).next() ^ Random(block.into()).next());
            for coordinate in &mut position {
                *coordinate += count as f64 / instructions * (2.0 * row.fraction() - 1.0);
            }
        }
        Self { position, instructions }
    }

    fn squared_distance(&self, centre: &[f64]) -> f64 {
        self.position.iter().zip(centre).map(|(a, b)| (a - b) * (a - b)).sum()
    }

    fn nearest(&self, centres: &[Vec<f64>]) -> (usize, f64) {
        let distances = centres.iter().map(|centre| self.squared_distance(centre)).enumerate();
        distances.min_by(|a, b| a.1.total_cmp(&b.1)).expect("there is always a centre")
    }
}

struct Fit {
    centres: Vec<Vec<f64>>,
    /// Instructions in each cluster.
    sizes: Vec<f64>,
    /// The sum of squared distances to the centres, weighted by instructions.
    distortion: f64,
}

/// k-means++: each further centre is a point that is probably far from those chosen.
fn first_centres(points: &[&Point], clusters: usize, random: &mut Random) -> Vec<Vec<f64>> {
    let mut centres: Vec<Vec<f64>> = Vec::new();
    let mut chances: Vec<f64> = points.iter().map(|point| point.instructions).collect();
    while centres.len() < clusters
        && let Some(chosen) = random.pick(&chances)
    {
        let centre = points[chosen].position.clone();
        for (chance, point) in chances.iter_mut().zip(points) {
            let far = point.instructions * point.squared_distance(&centre);
            *chance = if centres.is_empty() { far } else { chance.min(far) };
        }
        centres.push(centre);
    }
    centres
}

fn k_means(points: &[&Point], clusters: usize, random: &mut Random) -> Fit {
    let mut fit = Fit { centres: first_centres(points, clusters, random), sizes: Vec::new(), distortion: f64::MAX };
    for _ in 0..MOST_ITERATIONS {
        let mut sums = vec![vec![0.0; fit.centres[0].len()]; fit.centres.len()];
        fit.sizes = vec![0.0; fit.centres.len()];
        let mut distortion = 0.0;
        for point in points {
            let (cluster, distance) = point.nearest(&fit.centres);
            distortion += point.instructions * distance;
            fit.sizes[cluster] += point.instructions;
            for (sum, coordinate) in sums[cluster].iter_mut().zip(&point.position) {
                *sum += point.instructions * coordinate;
            }
        }
        if std::mem::replace(&mut fit.distortion, distortion) <= distortion {
            break;
        }
        for ((centre, sum), &size) in fit.centres.iter_mut().zip(sums).zip(&fit.sizes) {
            if size > 0.0 {
                *centre = sum.into_iter().map(|coordinate| coordinate / size).collect();
            }
        }
    }
    fit
}

/// The log-likelihood of the points under spherical Gaussians of one variance, less a penalty per parameter.
fn information_criterion(fit: &Fit, points: usize) -> f64 {
    // Differences below this are rounding, and must not count as a better fit.
    const LEAST_VARIANCE: f64 = 1e-12;
    let (points, clusters, dimensions) = (points as f64, fit.centres.len() as f64, fit.centres[0].len() as f64);
    let total: f64 = fit.sizes.iter().sum();
    let freedom = (points - clusters).max(1.0);
    let variance = (fit.distortion / total * points / (dimensions * freedom)).max(LEAST_VARIANCE);
    let mixing: f64 = fit.sizes.iter().filter(|&&size| size > 0.0).map(|size| size / total * (size / total).ln()).sum();
    let likelihood = points * mixing - points * dimensions / 2.0 * (TAU * variance).ln() - dimensions * freedom / 2.0;
    likelihood - clusters * (dimensions + 1.0) / 2.0 * points.ln()
}

/// Finds the phases among `points`, each of which has at least one instruction.
pub(super) fn cluster(points: &[Point], settings: &Settings) -> Clustering {
    if points.is_empty() {
        return Clustering::default();
    }
    let mut random = Random(settings.seed);
    // A random sample, as every n-th window could fall in step with a periodic program.
    let share = MOST_FITTED as f64 / points.len() as f64;
    let fitted: Vec<&Point> = points.iter().filter(|_| random.fraction() < share).collect();

    // As clusters shrink towards single points the variance vanishes, and the criterion would always ask for more.
    let most = settings.most_clusters.min(fitted.len().div_ceil(LEAST_MEAN_SIZE));
    let fits: Vec<(Fit, f64)> = (1..=most)
        .filter_map(|clusters| {
            let starts = (0..STARTS).map(|_| k_means(&fitted, clusters, &mut random));
            let fit = starts.min_by(|a, b| a.distortion.total_cmp(&b.distortion))?;
            let score = information_criterion(&fit, fitted.len());
            Some((fit, score))
        })
        .collect();
    let (worst, best) = fits.iter().fold((f64::MAX, f64::MIN), |(low, high), fit| (low.min(fit.1), high.max(fit.1)));
    let enough = (worst + settings.threshold * (best - worst)).min(best);
    let (fit, _) = fits.iter().find(|fit| fit.1 >= enough).expect("the best fit is enough");
    choose_simpoints(points, &fit.centres)
}

fn choose_simpoints(points: &[Point], centres: &[Vec<f64>]) -> Clustering {
    let mut clustering = Clustering::default();
    let mut phases = vec![None; centres.len()];
    let mut least_distances = Vec::new();
    for (window, point) in points.iter().enumerate() {
        let (centre, distance) = point.nearest(centres);
        let phase = *phases[centre].get_or_insert_with(|| {
            clustering.simpoints.push(SimPoint { window, weight: 0.0 });
            least_distances.push(distance);
            least_distances.len() - 1
        });
        let simpoint = &mut clustering.simpoints[phase];
        simpoint.weight += point.instructions;
        // The last window is usually short, and then a poor sample of its phase.
        if distance < least_distances[phase] && point.instructions >= points[simpoint.window].instructions {
            (least_distances[phase], simpoint.window) = (distance, window);
        }
        clustering.labels.push(phase);
    }
    let total: f64 = points.iter().map(|point| point.instructions).sum();
    for simpoint in &mut clustering.simpoints {
        simpoint.weight /= total;
    }
    clustering
}

#[cfg(test)]
mod tests {
    use super::*;

    const SETTINGS: Settings = Settings { most_clusters: 10, dimensions: 15, threshold: 0.9, seed: 1 };

    /// Windows that each run the eight blocks of their phase, with 2% noise.
    fn windows(phases: &[u32]) -> Vec<Point> {
        let mut random = Random(7);
        let mut vector = |phase| (0..8).map(|block| (phase * 8 + block, 1000 + random.next() % 20)).collect::<Vec<_>>();
        phases.iter().map(|&phase| Point::project(&vector(phase), &SETTINGS)).collect()
    }

    #[test]
    fn planted_phases_are_found_with_their_weights() {
        let phases: Vec<u32> = (0..200).map(|window| [0, 0, 0, 0, 0, 1, 1, 1, 2, 3][window % 10]).collect();
        for seed in 0..5 {
            let clustering = cluster(&windows(&phases), &Settings { seed, ..SETTINGS });
            assert!(clustering.labels.iter().zip(&phases).all(|(&label, &phase)| label == phase as usize));
            for ((phase, simpoint), weight) in (0..).zip(&clustering.simpoints).zip([0.5, 0.3, 0.1, 0.1]) {
                assert_eq!(phases[simpoint.window], phase);
                assert!((simpoint.weight - weight).abs() < 0.01);
            }
        }
    }

    #[test]
    fn a_periodic_program_keeps_its_phases_when_only_a_sample_is_fitted() {
        let phases: Vec<u32> = (0..2).cycle().take(2 * MOST_FITTED).collect();
        assert_eq!(cluster(&windows(&phases), &Settings { most_clusters: 4, ..SETTINGS }).simpoints.len(), 2);
    }

    #[test]
    fn identical_windows_one_window_and_none() {
        for count in [1, 2, 30] {
            let points: Vec<_> = (0..count).map(|_| Point::project(&[(1, 10), (2, 30)], &SETTINGS)).collect();
            assert_eq!(cluster(&points, &SETTINGS).simpoints, [SimPoint { window: 0, weight: 1.0 }]);
        }
        assert_eq!(cluster(&[], &SETTINGS), Clustering::default());
    }
}
