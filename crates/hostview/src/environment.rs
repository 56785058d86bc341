//! Which of the host's variables a command gets: all but those that name a secret, the desktop or the login.
//!
//! A run holds its guest's environment, and runs get shared.

use std::ffi::OsString;

/// A name that contains one of these is a secret's.
const SECRET_PARTS: [&str; 9] =
    ["SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "CREDENTIAL", "APIKEY", "COOKIE", "WEBHOOK", "AUTHORIZATION"];
/// So is a name of which one word ends like one of these. `TOKENIZERS_PARALLELISM` and `KEYBOARD` are not.
const SECRET_ENDINGS: [&str; 7] = ["TOKEN", "TOKENS", "KEY", "KEYS", "AUTH", "PASS", "JWT"];
/// And one with such a word.
const SECRET_WORDS: [&str; 6] = ["PAT", "PWD", "DSN", "PRIVATE", "SESSION", "CERT"];
const SESSION_PREFIXES: [&str; 22] = [
    "DBUS_",
    "DESKTOP_",
    "GDM",
    "GNOME_",
    "GPG_",
    "ITERM_",
    "KDE_",
    "KITTY_",
    "KONSOLE_",
    "KRB5",
    "PULSE_",
    "SSH_",
    "SUDO_",
    "SYSTEMD_",
    "TERM_",
    "TMUX",
    "VSCODE_",
    "VTE_",
    "WAYLAND_",
    "XDG_CURRENT_",
    "XDG_SEAT",
    "XDG_VTNR",
];
const SESSION_NAMES: [&str; 15] = [
    "COLORTERM",
    "DISPLAY",
    "ICEAUTHORITY",
    "INVOCATION_ID",
    "JOURNAL_STREAM",
    "LOGNAME",
    "MAIL",
    "OLDPWD",
    "STY",
    "TERM",
    "USER",
    "WINDOWID",
    "XAUTHORITY",
    "XDG_RUNTIME_DIR",
    "_",
];

/// The variables of `host` that the guest gets.
pub fn guest_environment(host: impl IntoIterator<Item = (OsString, OsString)>) -> Vec<(OsString, OsString)> {
    let is_passed = |(name, value): &(OsString, OsString)| {
        let name = name.to_string_lossy().to_uppercase();
        let value = value.to_string_lossy();
        // The descriptors of an outer make's job server are not open in the guest.
        !is_secret(&name) && !is_of_session(&name) && !holds_password(&value) && !value.contains("--jobserver-")
    };
    host.into_iter().filter(is_passed).collect()
}

fn is_secret(name: &str) -> bool {
    let is_secret_word =
        |word: &str| SECRET_WORDS.contains(&word) || SECRET_ENDINGS.iter().any(|ending| word.ends_with(ending));
    SECRET_PARTS.iter().any(|part| name.contains(part))
        || name != "PWD" && name.split(['_', '-', '.']).any(is_secret_word)
}

fn is_of_session(name: &str) -> bool {
    SESSION_NAMES.contains(&name) || SESSION_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

/// Whether it has a URL with a user's part, such as `https://name:password@host`.
fn holds_password(value: &str) -> bool {
    let mut authorities = value.split("://").skip(1).filter_map(|rest| rest.split(['/', ' ']).next());
    authorities.any(|authority| authority.contains('@'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_and_the_session_stay_on_the_host() {
        let passed = |name: &str, value: &str| !guest_environment([(name.into(), value.into())]).is_empty();
        for name in ["GITHUB_TOKEN", "AWS_ACCESS_KEY_ID", "PGPASSWORD", "npm_config__auth", "SSH_AUTH_SOCK", "DISPLAY"]
        {
            assert!(!passed(name, "x"), "{name}");
        }
        for name in ["PATH", "HOME", "PWD", "LANG", "CFLAGS", "OMP_NUM_THREADS", "TOKENIZERS_PARALLELISM"] {
            assert!(passed(name, "x"), "{name}");
        }
        assert!(!passed("DATABASE_URL", "postgres://me:hunter2@db/x") && passed("URL", "https://example.org/@me"));
    }
}
