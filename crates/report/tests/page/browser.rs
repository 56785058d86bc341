//! Loads the page in headless Chromium and asks the browser what it made of it.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::sample;

const HOSTILE: &str = r#"</title></pre></svg>"'><img src=x onerror=alert(1)><script>alert(2)</script>&amp;=SUM(A1)"#;

/// The report forbids scripts, so a second page holds it in a frame and measures it from outside.
const PROBE: &str = r#"<!doctype html><pre id="out"></pre><script>
for (const width of [1280, 400]) {
  const frame = Object.assign(document.createElement("iframe"), {src: "report.html", width, height: 800});
  frame.onload = () => {
    const page = frame.contentDocument, all = selector => [...page.querySelectorAll(selector)];
    const drawn = shape => shape.getBoundingClientRect().width > 0;
    out.textContent += encodeURIComponent(JSON.stringify({
      title: page.title,
      heading: all("h1")[0].textContent,
      hottest: all(".ranking bdi")[0].textContent,
      foreign: all("img, script").length,
      overflow: page.documentElement.scrollWidth > width,
      jobs: all("main > section > div.card .job").filter(drawn).length,
      emptyCharts: all("main > section > .cards svg").filter(svg => ![...svg.querySelectorAll(".area, .line")].some(drawn)).length,
      charts: all("main > section > .cards svg").length,
    })) + " ";
  };
  document.body.append(frame);
}
</script>"#;

#[test]
fn chromium_draws_the_charts_and_keeps_guest_text_as_text() {
    let exists = |name: &&str| Command::new(name).arg("--version").output().is_ok_and(|output| output.status.success());
    let Some(chromium) = ["chromium", "google-chrome"].into_iter().find(exists) else {
        // Straight to the stream, because the test harness hides what a passing test prints.
        writeln!(std::io::stderr(), "SKIPPED: the report's browser test needs Chromium (apt install chromium)")
            .unwrap();
        return;
    };
    let dir = tempfile::Builder::new().prefix("report").tempdir().unwrap();
    let page = simuboost_report::html(&sample::document(12, HOSTILE)).unwrap();
    fs::write(dir.path().join("report.html"), page).unwrap();
    fs::write(dir.path().join("probe.html"), PROBE).unwrap();

    let output = Command::new("timeout")
        .args(["120", chromium, "--headless", "--disable-gpu", "--disable-dev-shm-usage", "--dump-dom"])
        .args(["--disable-background-networking", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"])
        .args(["--allow-file-access-from-files", "--user-data-dir=profile", "probe.html"])
        .args(rustix::process::geteuid().is_root().then_some("--no-sandbox"))
        .current_dir(dir.path())
        .stdin(Stdio::null())
        .output()
        .unwrap();
    let dom = String::from_utf8_lossy(&output.stdout);
    let answers = dom.split_once(r#"<pre id="out">"#).and_then(|(_, rest)| rest.split_once("</pre>"));
    let (answers, _) = answers.unwrap_or_else(|| panic!("{}", String::from_utf8_lossy(&output.stderr)));
    let answers: Vec<Value> = answers.split_whitespace().map(decode).collect();
    let expected = json!({
        "title": format!("{HOSTILE} · simuboost"), "heading": HOSTILE, "hottest": HOSTILE, "foreign": 0,
        "overflow": false, "jobs": 12, "emptyCharts": 0, "charts": 8,
    });
    assert_eq!(answers, [expected.clone(), expected]);
}

/// Undoes `encodeURIComponent` and `JSON.stringify`.
fn decode(text: &str) -> Value {
    let escaped = text.split('%').skip(1).flat_map(|part| {
        let (hex, plain) = part.split_at(2);
        [u8::from_str_radix(hex, 16).unwrap()].into_iter().chain(plain.bytes())
    });
    serde_json::from_slice(&escaped.collect::<Vec<_>>()).unwrap()
}
