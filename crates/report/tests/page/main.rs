//! The page, as text and as Chromium sees it.

mod browser;
mod sample;

use serde_json::{Value, json};
use simuboost_report::html;

#[test]
fn shows_every_part_of_a_run() {
    let page = html(&sample::document(12, "main")).unwrap();
    let expected = [
        "12 of 12 intervals ended with",
        "1,200,000,000",
        "32 KiB, 8-way lru",
        "Hot functions",
        "Distinct pages in windows of 10 M",
        "Simulation points",
        "Size of 1,000 records",
        "Worker 1",
        "Median pause",
        "Copies of disk blocks",
        "not a measurement",
        "Earlier simulations",
    ];
    for text in expected {
        assert!(page.contains(text), "{text}");
    }
    for text in ["NaN", "inf", "http:", "https:", "src=", "href=", "url(", "@import", "Partial"] {
        assert!(!page.contains(text), "{text}");
    }
}

#[test]
fn a_partial_result_is_never_shown_as_a_whole_one() {
    let changed = |change: fn(&mut Value)| {
        let mut document = sample::document(4, "main");
        document["simulations"].as_array_mut().unwrap().truncate(1);
        change(&mut document["simulations"][0]);
        let page = html(&document).unwrap();
        assert!(!page.contains("Verified."));
        page
    };
    let failed = changed(|simulation| {
        simulation["intervals"][2] = json!({"index": 2, "verified": false, "error": "3 pages of RAM differ"});
    });
    assert!(failed.contains("3 of 4 intervals verified, and 1 failed"));
    assert!(failed.contains("Interval 2 did not verify") && failed.contains("3 pages of RAM differ"));
    let ranged = changed(|simulation| simulation["intervals"].as_array_mut().unwrap().truncate(1));
    assert!(ranged.contains("They cover 1 of 4 intervals"));
    assert!(changed(|simulation| simulation["complete"] = json!(false)).contains("Partial results."));
    assert!(changed(|simulation| simulation["exact"] = json!(false)).contains("Estimates."));
}

#[test]
fn runs_without_results_still_have_a_page() {
    let mut document = sample::document(3, "main");
    document["simulations"] = json!([]);
    for checkpoints in [4, 1, 0] {
        document["checkpoints"].as_array_mut().unwrap().truncate(checkpoints);
        let page = html(&document).unwrap();
        assert!(page.contains("Not simulated.") && !page.contains("NaN"));
    }
    assert!(html(&json!({"name": "x"})).unwrap_err().to_string().contains("checkpoints"));
}

#[test]
fn absurd_figures_give_a_page_of_ordinary_size() {
    fn replace(value: &mut Value, number: f64) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| replace(item, number)),
            Value::Object(fields) => {
                let positions = ["index", "end", "worker", "attempts", "jobs", "command_status"];
                let figures = fields.iter_mut().filter(|(key, _)| !positions.contains(&key.as_str()));
                figures.for_each(|(_, field)| replace(field, number));
            }
            Value::Number(_) => *value = json!(number),
            _ => {}
        }
    }
    for number in [0.0, -1.0, 1e308, 5e-324] {
        let mut document = sample::document(8, "main");
        replace(&mut document, number);
        let page = html(&document).unwrap();
        assert!(page.len() < 1 << 20 && !page.contains("NaN"), "{number}");
    }
}

#[test]
fn a_thousand_intervals_stay_small() {
    let page = html(&sample::document(1000, "main")).unwrap();
    assert!(page.contains("1,000 of 1,000 intervals") && page.len() < 2 << 20, "{}", page.len());
}
