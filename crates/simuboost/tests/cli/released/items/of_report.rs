//! What `simuboost-report` exported.

use super::*;

variants!(report::Error { Document(value: serde_json::Error) });
implements!(report::Error: Send + Sync + Debug + std::error::Error + Display + From<serde_json::Error>);

function!(report::html(document: &Value) -> Result<String, report::Error>);
use report::plan as _;
