//! The results of two simulations side by side, in total and by function.

use crate::results::{AnalysisResult, Breakdown, ProfileResult};
use serde::Serialize;
use serde_json::{Map, Value};
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// One of the two things that are compared.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Side {
    /// The path that the user gave.
    pub name: String,
    /// Whether its results come from verified replays of all its intervals.
    pub exact: bool,
    /// By analysis.
    #[serde(skip)]
    pub results: Map<String, Value>,
}

/// One figure on both sides. A side lacks it if it has not measured it, or has not listed the function.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Change {
    /// Such as `l1d misses`.
    pub name: String,
    /// On the first side.
    pub before: Option<u64>,
    /// On the second.
    pub after: Option<u64>,
    /// The second over the first.
    pub ratio: Option<f64>,
}

/// The figures of one function.
#[derive(Clone, Debug, Serialize)]
pub struct FunctionChanges {
    /// Its symbol. Functions are matched by this and their privilege, since a program's path often changes with it.
    pub name: String,
    /// Whether it is the kernel's.
    pub kernel: bool,
    /// Its instructions, and its misses of each kind.
    pub figures: Vec<Change>,
}

/// One analysis that both sides have.
#[derive(Clone, Debug, Serialize)]
pub struct Compared {
    /// Its key in the results.
    pub analysis: String,
    /// Whether the two simulated other caches or predictors.
    pub models_differ: bool,
    /// Of the whole run.
    pub totals: Vec<Change>,
    /// Those that have changed most come first. It is empty unless both sides list functions.
    pub functions: Vec<FunctionChanges>,
}

/// What `simuboost compare` prints.
#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    /// The first side.
    pub before: Side,
    /// The second.
    pub after: Side,
    /// In the first side's order.
    pub analyses: Vec<Compared>,
}

type Figures = Vec<(String, u64)>;

/// What can be compared of one result.
#[derive(Default)]
struct Comparable {
    model: String,
    totals: Figures,
    /// By name and privilege.
    functions: BTreeMap<(String, bool), Figures>,
    /// Whether those are all that ran, so that any other has zeros.
    lists_all: bool,
}

impl Change {
    fn new(name: &str, before: Option<u64>, after: Option<u64>) -> Self {
        let ratio = before.filter(|&before| before > 0).zip(after).map(|(before, after)| after as f64 / before as f64);
        Self { name: name.into(), before, after, ratio }
    }

    /// How far the two are apart. An unknown figure counts as zero.
    pub fn distance(&self) -> u64 {
        self.before.unwrap_or(0).abs_diff(self.after.unwrap_or(0))
    }

    /// Such as `-12.5%`, or nothing if there is no ratio.
    pub fn percent(&self) -> String {
        self.ratio.map(|ratio| format!("{:+.1}%", 100.0 * (ratio - 1.0))).unwrap_or_default()
    }
}

impl Comparable {
    fn of(result: AnalysisResult) -> Self {
        let mut own = Self::default();
        let mut add = |name: &str, figure: u64| own.totals.push((name.into(), figure));
        match &result {
            AnalysisResult::Count(count) => {
                add("instructions", count.all.instructions);
                add("user instructions", count.user.instructions);
                add("loads", count.all.loads);
                add("stores", count.all.stores);
            }
            AnalysisResult::Cache(cache) => {
                add("instructions", cache.l1i.accesses);
                add("data accesses", cache.l1d.accesses);
                cache.levels().iter().for_each(|(name, level)| add(&format!("{name} misses"), level.misses));
                cache.llc.writebacks.into_iter().for_each(|count| add("write-backs", count));
                own.model = format!(
                    "{:?}",
                    (cache.line, cache.levels().map(|(_, it)| (it.size, it.entries, it.ways, &it.policy)))
                );
                own.add_functions(&cache.breakdown);
            }
            AnalysisResult::Branch(branch) => {
                for (name, branches) in branch.kinds() {
                    add(&format!("{name} branches"), branches.executed);
                    add(&format!("{name} misses"), branches.mispredicted);
                }
                own.model = format!("{:?}", branch.predictor);
                own.add_functions(&branch.breakdown);
            }
            AnalysisResult::Profile(profile) => {
                add("instructions", profile.split.instructions);
                add("user instructions", profile.split.user);
                own.add_profile(profile);
            }
            AnalysisResult::Reuse(reuse) => {
                let points = reuse.curve.iter().filter(|point| point.size.is_power_of_two());
                points.for_each(|point| {
                    add(&format!("misses at {}", simuboost_analysis::figures::capacity(point.size)), point.misses)
                });
            }
            AnalysisResult::WorkingSet(pages) => add("pages touched", pages.total.touched),
            AnalysisResult::Events(events) => add("system calls", events.syscall_events),
            AnalysisResult::Trace(_) | AnalysisResult::Bbv(_) => {}
        }
        own
    }

    fn add_functions(&mut self, breakdown: &Breakdown) {
        self.lists_all = breakdown.function_count == Some(breakdown.functions.len() as u64);
        for row in &breakdown.functions {
            let misses = row.columns().map(|(column, count)| (format!("{column} misses"), count));
            let figures = [("instructions".into(), row.instructions)].into_iter().chain(misses);
            self.add_function(&row.name, row.kernel == Some(true), figures.collect());
        }
    }

    fn add_profile(&mut self, profile: &ProfileResult) {
        self.lists_all = profile.function_count == profile.functions.len() as u64;
        for function in &profile.functions {
            self.add_function(&function.name, function.kernel, vec![("instructions".into(), function.instructions)]);
        }
    }

    /// Functions of several files may share a name, and then count as one.
    fn add_function(&mut self, name: &str, kernel: bool, figures: Figures) {
        let sums = self.functions.entry((name.into(), kernel)).or_default();
        if sums.is_empty() {
            *sums = figures;
        } else {
            sums.iter_mut().zip(figures).for_each(|((_, sum), (_, part))| *sum = sum.saturating_add(part));
        }
    }

    fn figure_of(&self, function: &(String, bool), name: &str) -> Option<u64> {
        self.functions.get(function).map_or(self.lists_all.then_some(0), |figures| find(figures, name))
    }
}

fn find(figures: &Figures, name: &str) -> Option<u64> {
    figures.iter().find(|(own, _)| own == name).map(|&(_, figure)| figure)
}

impl Compared {
    fn new(analysis: &str, before: &Comparable, after: &Comparable) -> Self {
        let total = |(name, figure): &(String, u64)| Change::new(name, Some(*figure), find(&after.totals, name));
        let have_functions = !before.functions.is_empty() && !after.functions.is_empty();
        let all: BTreeMap<_, _> = before.functions.iter().chain(&after.functions).filter(|_| have_functions).collect();
        let function = |(key, figures): (&(String, bool), &Figures)| {
            let change =
                |(name, _): &(String, u64)| Change::new(name, before.figure_of(key, name), after.figure_of(key, name));
            FunctionChanges { name: key.0.clone(), kernel: key.1, figures: figures.iter().map(change).collect() }
        };
        let mut functions: Vec<_> = all.into_iter().map(function).collect();
        functions.sort_by_key(|function| {
            let mut distances = function.figures.iter().map(Change::distance);
            let instructions = distances.next();
            Reverse((distances.fold(0, u64::saturating_add), instructions))
        });
        let totals = before.totals.iter().map(total).collect();
        Self { analysis: analysis.into(), models_differ: before.model != after.model, totals, functions }
    }
}

impl Comparison {
    /// Compares the analyses that both sides have under the same key.
    pub fn new(before: Side, after: Side) -> Self {
        let compare = |key: &String| {
            let of = |side: &Side| AnalysisResult::parse(key, side.results.get(key)?).map(Comparable::of);
            Some(Compared::new(key, &of(&before)?, &of(&after)?)).filter(|compared| !compared.totals.is_empty())
        };
        let analyses = before.results.keys().filter_map(compare).collect();
        Self { before, after, analyses }
    }
}

#[test]
fn a_function_that_a_shortened_list_lacks_is_unknown_and_not_zero() {
    let side = |functions: &[(&str, u64)], function_count: u64| {
        let functions: Vec<_> =
            functions.iter().map(|(name, count)| serde_json::json!({"name": name, "instructions": count})).collect();
        let profile =
            serde_json::json!({"instructions": 100, "function_count": function_count, "functions": functions});
        Side { results: Map::from_iter([("profile".into(), profile)]), ..Side::default() }
    };
    let comparison = Comparison::new(side(&[("kept", 60), ("gone", 40)], 2), side(&[("kept", 30), ("new", 5)], 9));
    let rows: Vec<_> = comparison.analyses[0]
        .functions
        .iter()
        .map(|it| (&*it.name, it.figures[0].before, it.figures[0].after))
        .collect();
    assert_eq!(rows, [("gone", Some(40), None), ("kept", Some(60), Some(30)), ("new", Some(0), Some(5))]);
}
