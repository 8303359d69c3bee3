//! Passwords and tokens, kept out of everything that is printed.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

const HIDDEN: &str = "[hidden]";
const MAX_FILE_BYTES: u64 = 16 << 20;

/// Every secret still in use, for [`redact`].
static LIVE: Mutex<Vec<Weak<str>>> = Mutex::new(Vec::new());
/// Secrets of the configuration that nothing else holds as a [`Secret`].
static FOR_GOOD: Mutex<Vec<Secret>> = Mutex::new(Vec::new());
/// Each file's last two secrets. After a rotation, a server may still speak of the earlier one.
static OF_FILES: Mutex<BTreeMap<PathBuf, [Secret; 2]>> = Mutex::new(BTreeMap::new());

/// Text that neither `Debug` nor `Display` shows.
#[derive(Clone, PartialEq, Eq, Hash, derive_more::Debug, derive_more::Display)]
#[debug("{HIDDEN}")]
#[display("{HIDDEN}")]
pub struct Secret(Arc<str>);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        let text: Arc<str> = text.into().into();
        if is_distinctive(&text) {
            let mut live = LIVE.lock();
            live.retain(|secret| secret.strong_count() > 0);
            live.push(Arc::downgrade(&text));
        }
        Self(text)
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

pub fn hide_for_good(text: &str) {
    let mut kept = FOR_GOOD.lock();
    if kept.iter().all(|secret| secret.expose() != text) {
        kept.push(Secret::new(text));
    }
}

/// Hides the form that such a login has in an HTTP header.
pub fn hide_basic_login(user: &str, password: &Secret) {
    hide_for_good(&base64_simd::STANDARD.encode_to_string(format!("{user}:{}", password.expose())));
}

/// Blanking a password such as `kafka` wherever that word occurs would give it away.
pub fn is_distinctive(text: &str) -> bool {
    text.len() >= 12 || (text.len() >= 6 && !text.bytes().all(|byte| byte.is_ascii_lowercase()))
}

/// Blanks the secrets in text that others wrote: a server's reply, a library's log line, a panic.
pub fn redact(text: &str) -> Cow<'_, str> {
    let mut found: Vec<Arc<str>> =
        LIVE.lock().iter().filter_map(Weak::upgrade).filter(|s| text.contains(&**s)).collect();
    // One secret may hold another.
    found.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    found.iter().fold(Cow::Borrowed(text), |text, secret| text.replace(&**secret, HIDDEN).into())
}

/// A token or password in a file, less the white space around it and any byte order mark.
pub fn read_secret_file(path: &Path) -> Result<Secret, String> {
    let bytes = read_file(path)?;
    match str::from_utf8(&bytes).map(|text| text.trim_start_matches('\u{feff}').trim()) {
        Ok("") => Err(format!("{} is empty", path.display())),
        Ok(text) => {
            let (secret, mut files) = (Secret::new(text), OF_FILES.lock());
            let kept = files.entry(path.into()).or_insert_with(|| [secret.clone(), secret.clone()]);
            if kept[0] != secret {
                kept[1] = std::mem::replace(&mut kept[0], secret.clone());
            }
            Ok(secret)
        }
        Err(_) => Err(format!("{} is not text", path.display())),
    }
}

pub(super) fn read_file(path: &Path) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| match path.to_string_lossy() {
            text if looks_like_contents(&text) => {
                "a key, certificate or token is given where the path of its file belongs".into()
            }
            text => format!("cannot read {text}: {error}"),
        })?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(format!("{} is over 16 MiB, too large for a key or token", path.display()));
    }
    Ok(bytes)
}

/// PEM, or the base64 of a JSON object (as in a JWT), of DER or of PEM.
fn looks_like_contents(path: &str) -> bool {
    path.contains('\n')
        || path.contains("-----BEGIN")
        || ["eyJ", "MII", "LS0tLS1"].iter().any(|start| path.starts_with(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formatting_hides_it() {
        let secret = Secret::new("abc");
        assert_eq!(format!("{secret} {secret:?}"), "[hidden] [hidden]");
    }

    #[test]
    fn a_secret_that_holds_another_is_blanked_whole() {
        let _both = [Secret::new("inner-1"), Secret::new("the-inner-1-and-more")];
        assert_eq!(redact("a the-inner-1-and-more b inner-1"), "a [hidden] b [hidden]");
    }

    #[test]
    fn contents_in_place_of_a_path_are_not_repeated() {
        for text in
            ["-----BEGIN PRIVATE KEY----- hunter2", "a\nhunter2", "eyJhunter2", "MIIhunter2"]
        {
            assert!(!read_file(Path::new(text)).unwrap_err().contains("hunter2"), "{text}");
        }
        assert!(read_file(Path::new("/no/such.key")).unwrap_err().contains("/no/such.key"));
    }

    #[test]
    fn a_common_word_is_not_given_away() {
        let _secret = Secret::new("password");
        assert_eq!(redact("wrong password"), "wrong password");
    }
}
