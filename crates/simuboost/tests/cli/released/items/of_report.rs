//! What `simuboost-report` exported.

use super::*;

use report::Error as _;
fn error_variants(it: &report::Error) {
    match it {
        report::Error::Document(field_0) => { let _: &serde_json::Error = field_0; }
    }
}
implements!(report::Error: Send + Sync + std::fmt::Debug + std::error::Error + std::fmt::Display + From<serde_json::Error>);

fn html(document: &serde_json::Value) { let _: Result<String, report::Error> = report::html(document); }
use report::plan as _;
