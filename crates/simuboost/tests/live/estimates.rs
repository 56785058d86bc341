//! Sampled simulation, against the exact result of the same program.

use crate::*;

const WORK: &str = "seq 200000 > f; gzip -c f | md5sum";

/// An estimate and its bounds.
fn estimated(simulation: &Value, pointer: &str) -> [f64; 3] {
    let bounds = simulation["estimate"]["confidence"].pointer(pointer).unwrap();
    [&bounds[0], simulation["results"].pointer(pointer).unwrap(), &bounds[1]].map(|figure| figure.as_f64().unwrap())
}

#[test]
fn windows_and_simulation_points_come_near_the_exact_result() {
    needs_x86_64!();
    let sandbox = Sandbox::new();
    let exact = sandbox.json(
        "run -a count -a bbv:window=5000000,clusters=6 --memory 128M --interval 300ms -o exact -- sh -c",
        &[WORK],
    );
    let truth = exact["results"]["count"]["loads"].as_f64().unwrap();
    let true_user = exact["results"]["count"]["user"]["instructions"].as_f64().unwrap();
    let near = |simulation: &Value| {
        let [low, value, high] = estimated(simulation, "/count/loads");
        assert!(simulation["exact"] == false && low < value && value < high, "{simulation}");
        assert!((value / truth - 1.0).abs() < 0.08, "{value} against {truth}");
        assert!(high - low < truth / 2.0, "{low} to {high} says little about {truth}");
        let [low, user, high] = estimated(simulation, "/count/user/instructions");
        assert!(low < high && (user / true_user - 1.0).abs() < 0.08, "{user} against {true_user}");
        let [low, _, high] = estimated(simulation, "/count/instructions");
        assert!(low < high, "an estimated figure has an interval of no width");
        let share = simulation["estimate"]["simulated_instructions"].as_f64().unwrap()
            / simulation["estimate"]["instructions"].as_f64().unwrap();
        assert!(share < 0.5, "{share}");
    };
    let points = format!("{}/bbv.simpoints", exact["output_dir"].as_str().unwrap());
    let by_points =
        sandbox.json("simulate exact -a count -a trace --window 5M --window-warmup 100K --simpoints", &[&points]);
    near(&by_points);
    assert_eq!(by_points["estimate"]["windows"], sandbox.read(&points).lines().count());
    assert_eq!(by_points["results"]["trace"]["instructions"], by_points["estimate"]["measured_instructions"]);
    sandbox.simuboost("simulate exact -a count --window 5G --simpoints", &[&points]).status(2).says(&["is outside"]);

    let words = "run -a count -a cache --mode fast --accel tcg --memory 128M --interval 100ms --window 1M --window-warmup 1M -o fast -- sh -c";
    let sampled = sandbox.json(words, &[WORK]);
    near(&sampled);
    let skips = |interval: &&Value| interval["windows"][0]["skipped"].as_u64() > Some(100_000);
    assert!(items(&sampled, "intervals").iter().filter(skips).count() >= 5, "the windows lie at the checkpoints");
    sandbox.simuboost("report fast -o page.html", &[]).status(0);
    assert!(sandbox.read("page.html").contains("95% confidence"));
    let text = sandbox.simuboost("simulate fast -a count --window 1M --pieces 1", &[]).status(0).says(&[
        "not exact",
        "95% confidence interval",
        "to unknown (useless",
    ]);
    assert!(!text.stdout.contains("repeated the recording"));
}
