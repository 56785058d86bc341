//! Credentials, region and endpoint, from where the AWS tools keep them: the environment, then `~/.aws`.

use crate::error::{ClusterError, cannot};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use ureq::http::Uri;

/// The names in JSON are those that a `credential_process` prints.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Keys {
    #[serde(rename = "AccessKeyId")]
    pub id: String,
    #[serde(rename = "SecretAccessKey")]
    pub secret: String,
    #[serde(rename = "SessionToken")]
    pub token: Option<String>,
}

impl Keys {
    /// Runs the user's command, which may ask questions on the terminal.
    fn from_process(command: &str) -> io::Result<Self> {
        let attempt = || {
            let output = Command::new("sh").args(["-c", command]).stderr(Stdio::inherit()).output()?;
            if !output.status.success() {
                return Err(io::Error::other(output.status.to_string()));
            }
            serde_json::from_slice(&output.stdout).map_err(|_| io::Error::other("it printed no keys in JSON"))
        };
        attempt().map_err(cannot(format!("get S3 keys from the credential_process {command:?}")))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Account {
    pub keys: Keys,
    pub region: String,
    /// The server's URL, or `None` for Amazon's.
    pub endpoint: Option<String>,
    /// Certificates in PEM form, which take the place of the system's.
    pub authorities: Option<String>,
}

impl Account {
    pub fn of_user() -> io::Result<Self> {
        Self::find(&|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
    }

    fn find(variable: &dyn Fn(&str) -> Option<String>) -> io::Result<Self> {
        let profile = variable("AWS_PROFILE").unwrap_or_else(|| "default".into());
        let mut settings = HashMap::new();
        for (named_by, name) in [("AWS_CONFIG_FILE", "config"), ("AWS_SHARED_CREDENTIALS_FILE", "credentials")] {
            let usual = || Some(PathBuf::from(variable("HOME")?).join(".aws").join(name));
            let Some(path) = variable(named_by).map(PathBuf::from).or_else(usual).filter(|path| path.exists()) else {
                continue;
            };
            let text = std::fs::read_to_string(&path).map_err(cannot(format_args!("read {path:?}")))?;
            settings.extend(section(&text, &profile));
        }
        let setting = |variables: &[&str], key: &str| {
            variables.iter().find_map(|name| variable(name)).or_else(|| settings.get(key).cloned())
        };
        // A key never mixes with the secret or token of another.
        let names = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];
        let from_file = |name: &str| settings.get(&name.to_lowercase()).cloned();
        let credentials = if variable(names[0]).is_some() { names.map(variable) } else { names.map(from_file) };
        let keys = match (credentials, settings.get("credential_process")) {
            ([Some(id), Some(secret), token], _) => Keys { id, secret, token },
            (_, Some(command)) => Keys::from_process(command)?,
            _ => return Err(ClusterError::NoCredentials { profile }.into()),
        };
        let endpoint = setting(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"], "endpoint_url");
        let is_url = |uri: Uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.query().is_none();
        if let Some(wrong) = endpoint.as_ref().filter(|endpoint| !endpoint.parse().is_ok_and(is_url)) {
            return Err(ClusterError::BadEndpoint(wrong.clone()).into());
        }
        let read =
            |path: String| std::fs::read_to_string(&path).map_err(cannot(format!("read the CA bundle {path:?}")));
        let authorities = setting(&["AWS_CA_BUNDLE"], "ca_bundle").map(read).transpose()?;
        let region = setting(&["AWS_REGION", "AWS_DEFAULT_REGION"], "region").unwrap_or_else(|| "us-east-1".into());
        Ok(Self { keys, region, endpoint, authorities })
    }

    /// Whether requests leave this host in the clear.
    pub fn is_exposed(&self) -> bool {
        let Some(uri) = self.endpoint.as_ref().and_then(|endpoint| endpoint.parse::<Uri>().ok()) else { return false };
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let local = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
        uri.scheme_str() == Some("http") && !local
    }
}

/// The keys under `[PROFILE]` or `[profile PROFILE]`.
fn section(text: &str, profile: &str) -> Vec<(String, String)> {
    let mut found = Vec::new();
    let mut inside = false;
    for line in text.trim_start_matches('\u{feff}').lines().map(str::trim).filter(|line| !line.starts_with(['#', ';']))
    {
        if let Some((name, _)) = line.strip_prefix('[').and_then(|line| line.split_once(']')) {
            inside = name.strip_prefix("profile ").unwrap_or(name).trim() == profile;
        } else if let Some((key, value)) = line.split_once('=').filter(|_| inside) {
            found.push((key.trim().to_lowercase(), value.trim().to_owned()));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_environment_comes_before_the_profile() {
        let home = tempfile::tempdir().unwrap();
        let aws = home.path().join(".aws");
        std::fs::create_dir(&aws).unwrap();
        let credentials = "[default]\r\naws_access_key_id=A\r\n[lab]\r\n# old\r\naws_access_key_id = B\r\n\
                           aws_secret_access_key = s=/+\r\naws_session_token = t\r\n";
        std::fs::write(aws.join("credentials"), credentials).unwrap();
        std::fs::write(aws.join("config"), "[profile lab]\nregion = north\nendpoint_url = http://[::1]:9\n").unwrap();
        let find = |set: &[(&str, &str)]| {
            let all = [set, &[("HOME", home.path().to_str().unwrap())]].concat();
            Account::find(&|name| all.iter().find(|(key, _)| *key == name).map(|(_, value)| (*value).into()))
        };
        assert!(find(&[]).err().unwrap().to_string().contains("no S3 credentials"));
        let lab = find(&[("AWS_PROFILE", "lab")]).unwrap();
        assert_eq!([&lab.keys.id, &lab.keys.secret, &lab.region], ["B", "s=/+", "north"]);
        assert!(lab.keys.token.is_some() && !lab.is_exposed());
        let keys = [("AWS_PROFILE", "lab"), ("AWS_ACCESS_KEY_ID", "C"), ("AWS_SECRET_ACCESS_KEY", "c")];
        let with_endpoint = |url| find(&[&keys[..], &[("AWS_ENDPOINT_URL", url)]].concat());
        let own = with_endpoint("http://store.invalid").unwrap();
        assert!(own.keys.id == "C" && own.keys.token.is_none() && own.is_exposed());
        assert!(with_endpoint("store.invalid:9000").is_err());
    }
}
