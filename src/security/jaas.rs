//! The text of `sasl.jaas.config`.

use std::collections::BTreeMap;

/// One login module and its options.
#[derive(Clone, derive_more::Debug)]
pub struct Jaas {
    pub module: String,
    #[debug(skip)]
    options: BTreeMap<String, String>,
}

#[derive(PartialEq)]
enum Token {
    Word(String),
    Equals,
    End,
}

impl Jaas {
    /// Errors quote nothing: any word of broken text may be the password.
    pub fn parse(text: &str) -> Result<Self, String> {
        let invalid = |why: &str| {
            format!("not JAAS text: {why}. Write MODULE required name=\"value\" name=\"value\";")
        };
        let tokens = tokenize(text).map_err(invalid)?;
        let [Token::Word(module), Token::Word(flag), rest @ ..] = &tokens[..] else {
            return Err(invalid("it must start with a login module and its flag"));
        };
        if !["required", "requisite", "sufficient", "optional"].contains(&&*flag.to_lowercase()) {
            return Err(invalid("the flag after the login module is missing or unknown"));
        }
        let mut options = BTreeMap::new();
        let mut rest = rest;
        loop {
            match rest {
                [Token::End] => return Ok(Self { module: module.clone(), options }),
                [Token::End, ..] => return Err(invalid("there is more after the semicolon")),
                [] => return Err(invalid("the closing semicolon is missing")),
                [Token::Word(name), Token::Equals, Token::Word(value), later @ ..] => {
                    options.insert(name.clone(), value.clone());
                    rest = later;
                }
                _ => return Err(invalid(&format!("option {} has no value", options.len() + 1))),
            }
        }
    }

    /// The module's class without its package, which shaded clients change.
    pub fn class(&self) -> &str {
        self.module.rsplit('.').next().unwrap_or_default()
    }

    pub fn option(&self, name: &str) -> Option<&str> {
        self.options.get(name).map(String::as_str)
    }

    pub fn options(&self) -> impl Iterator<Item = (&str, &str)> {
        self.options.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }
}

/// Follows `java.io.StreamTokenizer`, which Kafka reads this text with.
fn tokenize(text: &str) -> Result<Vec<Token>, &'static str> {
    let mut tokens = Vec::new();
    let mut rest = text.trim_start();
    while let Some(first) = rest.chars().next() {
        let after = &rest[first.len_utf8()..];
        let (token, later) = match first {
            '/' if after.starts_with('/') => (None, after.split_once('\n').map_or("", |s| s.1)),
            '/' if after.starts_with('*') => {
                (None, after[1..].split_once("*/").ok_or("a comment is not closed")?.1)
            }
            '=' => (Some(Token::Equals), after),
            ';' => (Some(Token::End), after),
            '"' | '\'' => {
                let (word, later) = quoted(after, first).ok_or("a quote is not closed")?;
                (Some(Token::Word(word)), later)
            }
            _ => {
                let end = rest.find(|c: char| c.is_whitespace() || "=;\"'".contains(c));
                let (word, later) = rest.split_at(end.unwrap_or(rest.len()));
                (Some(Token::Word(word.into())), later)
            }
        };
        tokens.extend(token);
        rest = later.trim_start();
    }
    Ok(tokens)
}

fn quoted(text: &str, quote: char) -> Option<(String, &str)> {
    let mut word = String::new();
    let mut chars = text.char_indices().peekable();
    loop {
        match chars.next()? {
            (at, c) if c == quote => return Some((word, &text[at + 1..])),
            (_, '\\') => word.push(match chars.next()?.1 {
                'a' => '\x07',
                'b' => '\x08',
                'f' => '\x0c',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'v' => '\x0b',
                first @ '0'..='7' => {
                    let mut code = first as u8 - b'0';
                    for _ in 0..if first <= '3' { 2 } else { 1 } {
                        if let Some((_, digit)) = chars.next_if(|(_, c)| c.is_digit(8)) {
                            code = code * 8 + (digit as u8 - b'0');
                        }
                    }
                    char::from(code)
                }
                other => other,
            }),
            (_, c) => word.push(c),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_java_users_write() {
        let text = "a.b.PlainLoginModule REQUIRED // who\n username = alice /* x */\r\n \
                    password='p\\'=;\\\\\\101\"é' empty=\"\" ;\n";
        let jaas = Jaas::parse(text).unwrap();
        assert_eq!(jaas.class(), "PlainLoginModule");
        assert_eq!(
            jaas.options().collect::<Vec<_>>(),
            [("empty", ""), ("password", "p'=;\\A\"é"), ("username", "alice")]
        );
    }

    #[test]
    fn errors_quote_nothing() {
        for text in [
            "hunter2",
            "M hunter2;",
            "M required password=\"hunter2;",
            "M required password=hunter2",
            "M required password hunter2;",
            "M required; hunter2 required;",
        ] {
            assert!(!Jaas::parse(text).unwrap_err().contains("hunter2"), "{text}");
        }
    }

    #[test]
    fn any_quoted_password_survives() {
        let mut random = fastrand::Rng::with_seed(1);
        let letters: Vec<char> = "a7 \"'\\;=/*é😀".chars().collect();
        for _ in 0..2000 {
            let password: String =
                (0..random.usize(..12)).map(|_| letters[random.usize(..letters.len())]).collect();
            let escaped = password.replace('\\', "\\\\").replace('"', "\\\"");
            let jaas = Jaas::parse(&format!("M required password=\"{escaped}\";")).unwrap();
            assert_eq!(jaas.option("password"), Some(&*password));
        }
    }
}
